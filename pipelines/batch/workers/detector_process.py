"""The child process of `IsolatedDetector`, which holds the `Detector`. It imports neither Ray nor Arrow.

All messages are pickles on one socket:

    parent -> child:  (create_detector, max_threads) once, then (request_id, data, uri, member) for each file
    child -> parent:  the thread count once, then (request_id, pickled row, its error) for each row and
                      (request_id, None, None) at the end of a file; or a FileError at any time, which is fatal
"""

import os
import pickle
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from east_core import Detector, EastError, ErrorCode, FileError
from east_core.process import configure_process
from pipelines.tracking.model_resolution import resolve_model


def load_detector(model: str, digest: str, **arguments: Any) -> Detector:
    """Return a warm, single-threaded detector. Raises EastError if `model` does not have `digest`."""
    detector = Detector(resolve_model(model), threads=1, **arguments)
    if detector.model.digest != digest:
        raise EastError(f"model {model} changed during the job: expected digest {digest}, got {detector.model.digest}")
    detector.warm_up()
    return detector


def _serve_requests(connection: socket.socket) -> None:
    """Process files on a thread pool until the parent closes `connection`."""
    requests, send_lock = connection.makefile("rb"), threading.Lock()

    def send_response(response: object) -> None:
        message = pickle.dumps(response)
        with send_lock:
            connection.sendall(message)

    @contextmanager
    def report_failure() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, EastError) else f"the detector failed: {error!r}"
            send_response(FileError(ErrorCode.CRASHED, cause))

    def detect_file(request_id: int, data: bytes, uri: str, member: str | None) -> None:
        with report_failure():
            for row in detector.rows(data, uri, member):
                send_response((request_id, pickle.dumps(row), row["error"]))
            send_response((request_id, None, None))

    with suppress(OSError), report_failure():
        create_detector, max_threads = pickle.load(requests)
        detector = create_detector()
        thread_count = min(detector.engine.concurrency, max_threads)
        executor = ThreadPoolExecutor(thread_count)
        send_response(thread_count)
        while requests.peek(1):
            executor.submit(detect_file, *pickle.load(requests))


if __name__ == "__main__":
    configure_process()
    parent_socket = socket.socket(fileno=int(sys.argv[1]))
    parent_socket.set_inheritable(False)
    _serve_requests(parent_socket)
    os._exit(0)  # without waiting for the files in progress
