"""Run a `Detector` in a child process, so that a crash or hang fails only the file that caused it.

Files are pipelined over one socket from a single thread; `detector_process` describes the messages.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from tempfile import SpooledTemporaryFile
from typing import Any

import psutil

from east_core.detection.rows import make_error_row
from east_core.errors import EastError, ErrorCode, FileError
from pipelines.batch.workers.fetching import FetchedFile
from pipelines.batch.workers.memory_limit import DETECTOR_MODULE, MemoryLimit

_MAX_START_ATTEMPTS = 3
_MAX_IN_FLIGHT_BYTES, _MAX_IN_MEMORY_ROW_BYTES = 256 << 20, 8 << 20
_SOCKET_BUFFER_BYTES = 4 << 20  # a typical file is then sent without blocking; the kernel may grant less
_MEMORY_POLL_INTERVAL_S = 0.25


class RowBuffer:
    """Pickled rows, which are spooled to a temporary file if they are large, as the crops of a long PDF are."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_IN_MEMORY_ROW_BYTES)  # noqa: SIM115 - closed by `close`
        self.close = self._file.close
        self.clear()

    def clear(self) -> None:
        self._file.seek(0)
        self._rows: list[tuple[int, str | None]] = []  # the size and the error of each
        self.byte_count = self.page_count = 0
        self.error: str | None = None  # the first one

    def append(self, pickled_row: bytes, error: str | None) -> None:
        self._file.write(pickled_row)
        self._rows.append((len(pickled_row), error))
        self.byte_count += len(pickled_row)
        self.page_count += error is None
        self.error = self.error or error

    def __iter__(self) -> Iterator[tuple[bytes, str | None]]:
        self._file.seek(0)
        for size, error in self._rows:
            yield self._file.read(size), error


class _Request:
    def __init__(self, file: FetchedFile) -> None:
        self.file, self.rows = file, RowBuffer()
        self.key = file.request.entry.row_uri, file.member
        self.size = len(file.content) if isinstance(file.content, bytes) else 0
        self.process: _DetectorProcess | None = None  # the one that has the file, until the rows are complete

    def set_error(self, error: FileError) -> None:
        self.rows.clear()
        self.rows.append(pickle.dumps(make_error_row(error, *self.key)), error.message)


class IsolatedDetector:
    """A proxy for a `Detector` in a child process, which is started on demand and replaced after a failure.

    Args:
        create_detector: Pickled, and called in the child process.
        max_threads: The maximum number of files that the detector processes concurrently.
    """

    def __init__(
        self, create_detector: Callable[[], Any], page_timeout_s: float, max_threads: int, memory_limit: MemoryLimit
    ) -> None:
        self._start_process = partial(_DetectorProcess, create_detector, page_timeout_s, max_threads, memory_limit)
        self.max_threads = max_threads
        self.startup_s = 0.0  # the total time spent loading the model
        self._main_process: _DetectorProcess | None = None
        self._retry_process: _DetectorProcess | None = None

    def detect_files(self, files: Iterable[FetchedFile]) -> Iterator[tuple[FetchedFile, RowBuffer]]:
        """Yield each file in order with its rows, which are valid until the next file is requested.

        A skipped file has no rows. A file that could not be fetched, or that crashes the detector or exceeds the
        timeout or the memory limit, has one error row.

        Raises:
            EastError: If the model cannot be loaded.
        """
        requests: deque[_Request] = deque()
        in_flight_bytes = 0
        try:
            for file in files:
                requests.append(self._submit_file(file))
                in_flight_bytes += requests[-1].size
                max_request_count = 2 * self._main_process.thread_count if self._main_process else 0
                while len(requests) > max_request_count or in_flight_bytes > _MAX_IN_FLIGHT_BYTES:
                    in_flight_bytes -= requests[0].size
                    yield from self._yield_result(requests.popleft())
            while requests:
                yield from self._yield_result(requests.popleft())
        finally:
            if self._retry_process:  # release its memory
                self._retry_process.close()

    def close(self) -> None:
        for process in filter(None, [self._main_process, self._retry_process]):
            process.close()

    def _submit_file(self, file: FetchedFile) -> _Request:
        request = _Request(file)
        if isinstance(file.content, FileError):
            request.set_error(file.content)
        elif file.content is not None:
            self._main_process = self._ensure_running(self._main_process)
            self._main_process.submit(request)
        return request

    def _yield_result(self, request: _Request) -> Iterator[tuple[FetchedFile, RowBuffer]]:
        try:
            if request.process:
                request.process.wait(request)
        except FileError:
            self._retry_alone(request)
        with closing(request.rows):
            yield request.file, request.rows

    def _retry_alone(self, request: _Request) -> None:
        """Another file or a signal may have terminated the main process, so only a second failure is this file's."""
        request.rows.clear()
        self._retry_process = self._ensure_running(self._retry_process)
        self._retry_process.submit(request)
        try:
            self._retry_process.wait(request)
        except FileError as error:
            request.set_error(error)

    def _ensure_running(self, process: "_DetectorProcess | None") -> "_DetectorProcess":
        """Return `process` if it is running, otherwise a new process with the model loaded."""
        if process and not process.termination_error:
            return process
        if process:
            process.close()
        for _ in range(_MAX_START_ATTEMPTS):
            start_time = time.monotonic()
            process = self._start_process()
            self.startup_s += time.monotonic() - start_time
            if not (error := process.termination_error):
                return process
        raise EastError(f"the model cannot be loaded on {socket.gethostname()}: {error}")


class _DetectorProcess:
    """One child process. After any failure it is killed, and `termination_error` has the first cause."""

    def __init__(
        self, create_detector: Callable[[], Any], timeout_s: float, max_threads: int, memory_limit: MemoryLimit
    ) -> None:
        self.termination_error: FileError | None = None
        self.thread_count = 0
        self._timeout_s = timeout_s
        self._requests: dict[int, _Request] = {}
        self._request_ids = count()
        self._socket, child_socket = socket.socketpair()  # the child exits when the parent's end closes
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self._responses = self._socket.makefile("rb")
        with child_socket:
            self._process = subprocess.Popen(
                # -P: do not import from the working directory
                [sys.executable, "-P", "-m", DETECTOR_MODULE, str(child_socket.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # as Ray has set it for this job
            )
        threading.Thread(target=self._monitor_memory, args=[memory_limit], daemon=True).start()
        with self._terminate_on_failure():
            self._socket.sendall(pickle.dumps((create_detector, max_threads)))
            self.thread_count = self._receive_response()
            self._socket.settimeout(self._timeout_s)

    def submit(self, request: _Request) -> None:
        """Send the request's file. A failure is raised by `wait`."""
        request_id = next(self._request_ids)
        self._requests[request_id], request.process = request, self
        with self._terminate_on_failure():
            self._socket.sendall(pickle.dumps((request_id, request.file.content, *request.key)))

    def wait(self, request: _Request) -> None:
        """Receive the request's rows. Raises FileError if the process terminates before the last one."""
        with self._terminate_on_failure():
            while request.process and not self.termination_error:
                request_id, pickled_row, error = self._receive_response()
                if pickled_row is None:
                    self._requests.pop(request_id).process = None
                else:
                    self._requests[request_id].rows.append(pickled_row, error)
        if request.process and self.termination_error:
            raise self.termination_error

    def close(self, cause: FileError | None = None) -> None:
        self._kill(cause or FileError(ErrorCode.CRASHED, "the detector was closed"))
        self._process.wait()
        self._responses.close()
        self._socket.close()
        self._requests.clear()

    def _kill(self, cause: FileError) -> None:
        self.termination_error = self.termination_error or cause
        self._process.kill()

    def _receive_response(self) -> Any:
        response = pickle.load(self._responses)
        if isinstance(response, FileError):
            raise response
        return response

    @contextmanager
    def _terminate_on_failure(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:  # an exception in the child, such as a CUDA error, may leave it unusable
            self.close(error)
        except TimeoutError:
            self.close(FileError(ErrorCode.TIMEOUT, f"a page took longer than {self._timeout_s:g} s (page_timeout_s)"))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process.kill()
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self.close(FileError(ErrorCode.CRASHED, f"the detector crashed: {cause}"))

    def _monitor_memory(self, memory_limit: MemoryLimit) -> None:
        """Preempt Ray's memory monitor, which would kill the worker and retry the same part indefinitely."""
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            while not self.termination_error:
                if used_bytes := memory_limit.find_excess(process):
                    message = f"the detector used {used_bytes / 1e9:.1f} GB of memory, which exceeds its limit"
                    self._kill(FileError(ErrorCode.CRASHED, f"{message}; decrease --workers or add memory"))
                time.sleep(_MEMORY_POLL_INTERVAL_S)
