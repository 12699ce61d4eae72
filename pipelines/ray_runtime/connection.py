"""The only entry point that starts or joins Ray."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import ray

from east_core.concurrency import get_available_cpu_count
from east_core.errors import EastError
from pipelines.ray_runtime.embedded import run_embedded_ray
from pipelines.ray_runtime.log_capture import should_show_ray_logs, silence_native_logs
from pipelines.ray_runtime.resources import Cluster

_CONNECT_TIMEOUT_S = 10.0

_current_cluster: Cluster | None = None


@contextmanager
def connect_to_ray(*, spare_cpus: float = 0) -> Iterator[Cluster]:
    """Join the cluster that RAY_ADDRESS names, as it does inside a job, or else start embedded Ray on this machine.

    An existing connection is reused, and stays open after the block.

    Args:
        spare_cpus: Logical CPUs that embedded Ray declares beyond the physical ones, for long-lived actors.

    Raises:
        EastError: RAY_ADDRESS is invalid or unreachable, or embedded Ray does not start.
    """
    global _current_cluster
    if ray.is_initialized():
        yield _current_cluster or Cluster(embedded=False)
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        if address == "local":
            stack.enter_context(run_embedded_ray(get_available_cpu_count() + spare_cpus))
        else:
            stack.enter_context(_join_cluster(address))
        if threading.current_thread() is threading.main_thread():  # Ray's handler prints a stack trace and aborts
            signal.signal(signal.SIGTERM, sigterm_handler if callable(sigterm_handler) else _raise_system_exit)
        _current_cluster = Cluster(embedded=address == "local")
        try:
            yield _current_cluster
        finally:
            _current_cluster = None


def _raise_system_exit(signal_number: int, frame: FrameType | None) -> None:
    """Signal handler that unwinds the stack, so that cleanup code runs, and exits with the shell's code."""
    raise SystemExit(128 + signal_number)


@contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    """Stay connected to the cluster at `address` (HOST:PORT or "auto") for the duration of the block."""
    if "://" in address:
        raise EastError(
            f"RAY_ADDRESS is {address}, which only accepts job submissions; run this through `east submit`, or unset it"
        )
    if not should_show_ray_logs():
        logging.disable(logging.WARNING)  # errors and Ray's notices of lost nodes still reach the job's log
    try:
        if address != "auto":  # Ray would retry an unreachable address for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_TIMEOUT_S).close()
        with silence_native_logs():
            ray.init(address=address, log_to_driver=should_show_ray_logs())
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise EastError(f"cannot join Ray at {address} ({cause}); check RAY_ADDRESS, or unset it") from error
    try:
        yield
    finally:
        ray.shutdown()
