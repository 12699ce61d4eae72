"""`east detect` at its defaults on the two collections of difficult files, scored by their own checkers."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("collection", "case_count", "known_failures"),
    [("cases", 72, set()), ("reported_cases", 45, {"script_urdu.png", "no_text_textures.jpg"})],
)
def test_cases_hold(east, shared_directory, collection, case_count, known_failures):
    east("detect", shared_directory / collection, "--engine", "onnx", "-o", "rows.jsonl")
    checker = shared_directory / "tools" / f"check_{collection}.py"
    command = [sys.executable, checker, shared_directory / collection, "rows.jsonl"]
    *failures, summary = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [failure for failure in failures if failure.partition(":")[0] not in known_failures] == []
    assert summary.startswith(f"{case_count - len(failures)} of {case_count} ")
