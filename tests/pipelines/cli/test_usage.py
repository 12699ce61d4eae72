import subprocess
import sys

import pytest

from pipelines.cli import COMMANDS


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_an_example(east, command):
    result = east(*command.split(), "--help")
    assert result.exit_code == 0
    assert f"Example: east {command}" in result.stdout


def test_help_imports_no_slow_library():
    code = "import sys; from pipelines.cli import *; [main([c, '-h']) for c in COMMANDS]; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "ray", "mlflow", "numba", "onnxruntime"} & set(output.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("detcet a.jpg", "Did you mean 'detect'?"),
        ("detect", "Missing argument"),
        ("detect a.jpg", "a.jpg: No such file"),
        ("detect .", "no images or PDFs"),
        ("detect s3://bucket/a.jpg", "east batch"),
        ("detect a.jpg --model tiny", "tiny: no such model"),
        ("detect a.jpg --treshold 0.5", "--threshold"),
        ("detect a.jpg --threshold 80", "--threshold"),
        ("detect a.jpg --scale big", "expected auto"),
        ("detect a.jpg -o .", "directory"),
        ("detect a.jpg --engine gpu", "'--engine': 'gpu' is not one of"),
        ("prepare", "Choose from: icdar, coco-text"),
        ("batch scans -o scans", "both an input and the output"),
    ],
)
def test_usage_error_is_one_line(east, arguments, expected_message):
    result = east(*arguments.split())
    [line] = result.stderr.splitlines()
    assert result.exit_code in (1, 2)
    assert expected_message in line
