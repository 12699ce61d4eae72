"""`east detect` at its defaults on the collections of difficult files, scored by their own checkers."""

import subprocess
import sys

import pytest

from tests.support import EAST, require_executable


def assert_only_known_failures(checker_arguments, case_count, known_failures):
    """A known failure that passes fails the test too, so that it is removed from the list."""
    output = subprocess.run([sys.executable, *checker_arguments], capture_output=True, text=True).stdout
    *failures, summary = output.splitlines()
    assert {failure.partition(":")[0] for failure in failures} == known_failures, output
    assert summary.startswith(f"{case_count - len(known_failures)} of {case_count} ")


@pytest.mark.parametrize(
    ("collection", "case_count", "known_failures"),
    [("cases", 72, set()), ("reported_cases", 45, {"dot_matrix_large.jpg", "letter_spacing_wide.png"})],
)
def test_cases_hold(east, shared_directory, collection, case_count, known_failures):
    east("detect", shared_directory / collection, "--engine", "onnx", "-o", "rows.jsonl")
    checker = shared_directory / "tools" / f"check_{collection}.py"
    assert_only_known_failures([checker, shared_directory / collection, "rows.jsonl"], case_count, known_failures)


def test_archive_cases_hold(shared_directory):
    require_executable("tesseract")
    arguments = [shared_directory / "tools/check_archive_cases.py", shared_directory / "archive_cases", "--east", EAST]
    assert_only_known_failures(arguments, 28, {"receipt_with_rules.png"})
