"""Embedded Ray: a single node that listens on loopback only, contacts no other host, and removes its files on exit."""

import logging
import math
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import ray

from east_core.devices import has_gpu
from east_core.errors import EastError
from pipelines.ray_runtime import private_api
from pipelines.ray_runtime.log_capture import should_show_ray_logs, silence_native_logs

MAX_START_ATTEMPTS = 3  # Ray's agents have a fixed start timeout of 15 s, which a loaded machine can exceed

_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",  # other users of this machine can connect to loopback too
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise Ray writes a token into the home directory
    "RAY_enable_metrics_collection": "0",  # without a dashboard, metrics and task events have no consumer
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process starves the workers
    "GLOO_SOCKET_IFNAME": "lo0" if psutil.MACOS else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def run_embedded_ray(logical_cpus: float) -> Iterator[None]:
    """Run Ray with `logical_cpus` CPUs, rounded up, for the duration of the block.

    Ray's log files are kept only if the block raises an exception other than `EastError`.
    """
    # Not TMPDIR, which may be long: Ray's socket paths add 65 characters to this one, and the limit is 107.
    session_root = Path(tempfile.mkdtemp(prefix="east-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
    keep_logs = False
    try:
        with _capture_driver_logs(session_root / "driver.log"):
            try:
                _start_ray(session_root, math.ceil(logical_cpus))
                yield
            finally:
                _stop_ray(session_root)
    except Exception as error:
        keep_logs = not isinstance(error, EastError)
        if keep_logs:
            error.add_note(f"Ray's logs are in {session_root}")
        raise
    finally:
        if not keep_logs:
            shutil.rmtree(session_root, ignore_errors=True)


@contextmanager
def _capture_driver_logs(log_file: Path) -> Iterator[None]:
    """Write to `log_file` what Ray would print in this process, unless EAST_RAY_LOGS is set."""
    if should_show_ray_logs():
        yield
        return
    with closing(logging.FileHandler(log_file)) as handler, private_api.redirect_driver_logs(handler):
        yield


def _start_ray(session_root: Path, cpu_count: int) -> None:
    os.environ.update(_ENVIRONMENT)
    private_api.reload_auth_token()
    use_gpus = has_gpu()  # Ray also counts GPUs that torch has no kernels for
    for _ in range(MAX_START_ATTEMPTS):
        try:
            with private_api.wrap_driver_connect(silence_native_logs):
                private_api.init_minimal_node(
                    str(session_root), cpu_count, forward_worker_logs=should_show_ray_logs(), use_gpus=use_gpus
                )
            return
        except Exception as error:  # Ray has no exception class for this timeout
            if "timed out during startup" not in str(error):
                raise
            _stop_ray(session_root)
    raise EastError(
        f"Ray timed out during startup {MAX_START_ATTEMPTS} times; try again when this machine has an idle CPU"
    )


def _stop_ray(session_root: Path) -> None:
    """Shut Ray down, then kill the processes that would outlive it: its agents, and workers that are running a task."""
    processes = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(str(session_root) in argument for argument in child.cmdline()):
                processes += [child, *child.children(recursive=True)]
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
