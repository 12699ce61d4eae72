"""The client side of `east submit`. test_two_nodes.py tests it against a cluster."""

import os
import shlex

import pytest

from pipelines.cli import COMMANDS
from pipelines.ray_runtime.private_api import reload_auth_token
from pipelines.submit import build_entrypoint, build_runtime_env
from tests.support import ROOT


def test_east_commands_run_the_uploaded_code_and_other_commands_are_unchanged():
    arguments = ["batch", "s3://bucket/a b/*.jpg", "--set=token_file=x", "s3://bucket/token=1/$x"]
    assert build_entrypoint(arguments, COMMANDS) == build_entrypoint(["east", *arguments], COMMANDS)
    assert shlex.split(build_entrypoint(arguments, COMMANDS)) == ["python", "-P", "-m", "pipelines.cli", *arguments]
    assert build_entrypoint(["nvidia-smi", "-L"], COMMANDS) == "nvidia-smi -L"


def test_runtime_env_merges_the_packages_with_user_settings(tmp_path):
    assert "working_dir" not in build_runtime_env(None, None, [])
    file = tmp_path / "env.yaml"
    file.write_bytes("\ufeffpip: [six]\r\nexcludes:\r\nenv_vars: {A: 1, B: file}\r\n".encode())
    merged = build_runtime_env(file, tmp_path, ["B=flag=1"])
    assert merged["py_modules"] == [str(ROOT / "east_core"), str(ROOT / "pipelines")]
    assert (merged["pip"], merged["working_dir"]) == (["six"], str(tmp_path))
    assert merged["env_vars"].items() >= {"A": "1", "B": "flag=1"}.items()
    assert build_runtime_env(ROOT / "runtime_env.yaml", None, [])["py_modules"] == merged["py_modules"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--env", "AWS_SECRET_ACCESS_KEY=hunter2", "--", "true"], "AWS_SECRET_ACCESS_KEY contains a secret"),
        (
            ["--env", "MLFLOW_TRACKING_URI=https://me:hunter2@host", "--", "true"],
            "MLFLOW_TRACKING_URI contains a secret",
        ),
        (["--env", "hunter2", "--", "true"], "NAME=VALUE"),
        (["--", "batch", "s3://key:hunter2@bucket"], "contains a secret"),
        (["--", "tool", "--api-key", "hunter2"], "contains a secret"),
        (["--", "env", "HF_TOKEN=hunter2", "true"], "contains a secret"),
        (["--runtime-env", "broken.yaml", "--", "true"], "broken.yaml, line 2: not valid YAML"),
        (["--", "true"], "no Ray dashboard responds"),
    ],
)
def test_errors_are_one_line_and_omit_the_secret(east, free_port, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.environ.get("RAY_AUTH_TOKEN", "token"))  # a running Ray keeps its own
    reload_auth_token()
    (tmp_path / "broken.yaml").write_text("env_vars:\n  A: hunter2: b\n")
    result = east("submit", "--address", f"127.0.0.1:{free_port}", *arguments)
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert cause in line
    assert "hunter2" not in line
