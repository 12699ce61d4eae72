"""Keeps Ray's logs off the terminal, unless EAST_RAY_LOGS=1 is set."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def should_show_ray_logs() -> bool:
    """Return whether the user set EAST_RAY_LOGS."""
    return os.environ.get("EAST_RAY_LOGS", "0") not in ("", "0")


@contextmanager
def silence_native_logs() -> Iterator[None]:
    """Make a driver that connects to Ray inside the block omit the non-fatal messages of its C++ code.

    Ray daemons must not start inside the block: they would inherit the log level and write empty log files.
    """
    if should_show_ray_logs():
        yield
        return
    os.environ["RAY_BACKEND_LOG_LEVEL"] = "fatal"
    try:
        with _discard_stderr():  # Ray prints a notice about the log level
            yield
    finally:
        del os.environ["RAY_BACKEND_LOG_LEVEL"]


@contextmanager
def _discard_stderr() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device for the duration of the block."""
    saved_descriptor, null_descriptor = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
        os.close(null_descriptor)
