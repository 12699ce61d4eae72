"""Fixtures for all tests. Tests use loopback only, and never the user's own cluster, bucket or MLflow store."""

import contextlib
import errno
import io
import math
import os
import subprocess
import uuid
from typing import NamedTuple
from unittest import mock

import pytest

from tests.support import EAST, ROOT, find_free_port
from tests.support.object_stores import BUCKET, AzureServer, GcsServer, S3Server

# These fixtures start Ray, an object store, a server or a browser, or they read the public datasets.
SLOW_FIXTURES = {"ray_cluster", "east_process", "start_object_store", "endpoint", "browser", "shared_directory"}


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def pytest_configure():
    """Unset the variables for the user's cluster, bucket and MLflow server before a library reads them."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "MLFLOW_", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "EAST_API_KEY")):
            del os.environ[name]
    import pipelines  # noqa: F401  (sets the variables that Ray and MLflow read at import)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects the tests
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if SLOW_FIXTURES & set(item.fixturenames) or parameters.get("scheme") in ("s3", "gs", "az"):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _fail_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def _session_environment(tmp_path_factory):
    """The object stores' addresses and one MLflow store, set before any Ray starts so that its workers inherit them."""
    servers = {kind.scheme: kind(tmp_path_factory.mktemp(kind.scheme)) for kind in (S3Server, GcsServer, AzureServer)}
    with pytest.MonkeyPatch.context() as patch:
        for server in servers.values():
            for name, value in server.environment.items():
                patch.setenv(name, value)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db")
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield servers
    for server in servers.values():
        server.stop()


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public datasets and edge-case files next to the checkout."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip(f"needs {directory}")
    return directory


@pytest.fixture(scope="session")
def ray_cluster(_session_environment):
    """One embedded Ray for the whole session, which `connect_to_ray` reuses. Its workers can import the tests."""
    from pipelines.ray_runtime.connection import connect_to_ray

    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        cluster = stack.enter_context(connect_to_ray(spare_cpus=6))
        patch.undo()
        yield cluster


@pytest.fixture(scope="session")
def start_object_store(_session_environment):
    """Return the running server for a URI scheme: "s3", "gs" or "az"."""

    def start_server(scheme):
        _session_environment[scheme].start()
        return _session_environment[scheme]

    return start_server


@pytest.fixture(params=["s3", "gs", "az"])
def object_store_uri(request, start_object_store):
    """The URI of an empty prefix in each of the object stores."""
    return f"{start_object_store(request.param).scheme}://{BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3_server(start_object_store):
    """The running S3 server, to `stop()` and `start()`."""
    return start_object_store("s3")


@pytest.fixture
def s3(s3_server):
    """The URI of an empty prefix."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def free_port():
    return find_free_port()


@pytest.fixture(scope="session")
def east():
    """Run a command in this process. One that needs Ray uses `ray_cluster`, if the test also requests that fixture."""
    from pipelines.cli import main

    def run_command(*args):
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            mock.patch(
                "pipelines.progress.LOG_INTERVAL_S", math.inf
            ),  # otherwise the messages would depend on the clock
        ):
            exit_code = main([str(argument) for argument in args])
        return CommandResult(exit_code, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())

    return run_command


@pytest.fixture(scope="session")
def east_process():
    """Run a command in a subprocess, which starts its own embedded Ray. `env` adds to the environment."""

    def run_command(*args, env=None, cwd=None, timeout=600):
        process = subprocess.run(
            [EAST, *map(str, args)],
            env=os.environ | (env or {}),
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture
def deny_listing(monkeypatch):
    """Make directories of a given name unreadable in this process. File modes do not restrict root, who runs CI."""

    def deny_name(name):
        scandir = os.scandir

        def scan_unless_denied(path="."):
            if str(path).endswith(f"/{name}"):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            return scandir(path)

        monkeypatch.setattr(os, "scandir", scan_unless_denied)

    return deny_name
