"""Runs detection for a replica on a thread pool, scheduling the pages of concurrent requests round-robin."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from east_core import Detector, ErrorCode, FileError, build_document
from east_core.detection.crop_budget import CropBudget
from east_core.detection.rows import make_error_row
from east_core.imaging.decoding import Document, open_document
from east_core.process import release_free_memory
from east_core.recognition.loading import load_recognizer
from pipelines.serve.config import ServeConfig
from pipelines.serve.errors import RequestError
from pipelines.serve.media_types import DOCUMENT_FORMATS
from pipelines.serve.page_images import encode_full_page, encode_preview
from pipelines.serve.responses import PageRow, SerializedRow
from pipelines.serve.uploads import RenderOptions, RequestOptions, Upload
from pipelines.tracking.model_resolution import resolve_model

T = TypeVar("T")

_MIN_LARGE_TASK_DURATION_S = 1  # such a page may have left hundreds of megabytes of free memory in the heap


@dataclass
class _Request:
    """The state that the pages of one request share."""

    upload: Upload[RequestOptions]
    document: Document
    crop_budget: CropBudget
    response_bytes: int = 0


class PageExecutor:
    """Owns the detectors and their thread pool. The constructor loads and warms up the model."""

    def __init__(self, config: ServeConfig) -> None:
        self._limits = config.limits
        cpus, model = config.scaling.cpus or 1, resolve_model(config.model)
        # On a CPU, a single page is fastest on all cores and concurrent pages on one core each. An ONNX session has a
        # fixed thread count, so there is one detector for each case. The torch engine batches concurrent calls instead.
        thread_counts = {cpus} if config.engine == "torch" else {cpus, 1}
        recognizer = load_recognizer(config.recognizer, cpus, config.device) if config.recognizer else None
        if recognizer is not None and not getattr(recognizer, "thread_safe", False):
            thread_counts = {cpus}  # a detector serializes only its own calls to the recognizer
        self.detectors = [
            Detector(
                model,
                engine=config.engine,
                device=config.device,
                threads=count,
                limits=config.limits,
                recognizer=recognizer,
            )
            for count in sorted(thread_counts)
        ]
        for detector in self.detectors:
            detector.warm_up()
        self._throughput_detector, self._latency_detector = self.detectors[0], self.detectors[-1]
        # At least two threads, so that one large page does not block all other requests.
        self._pool = ThreadPoolExecutor(
            self._latency_detector.engine.concurrency if config.engine == "torch" else max(2, cpus)
        )
        self._task_start_times: dict[int, float] = {}  # by thread ID
        self._request_count = 0

    @property
    def longest_task_duration_s(self) -> float:
        """Seconds since the oldest running page was started; 0 if none is running."""
        now = time.monotonic()
        return now - min(list(self._task_start_times.values()), default=now)

    async def iter_rows(self, upload: Upload[RequestOptions]) -> AsyncGenerator[SerializedRow, None]:
        """Yield one row for each page of `upload`, or one error row if the file is unreadable.

        A request has one page in the pool's queue at a time, so a long PDF does not delay other requests.

        Raises:
            RequestError: The rows exceed `max_response_bytes`.
        """
        self._request_count += 1
        try:
            request, first_row = await self._run_in_executor(self._start_request, upload)
            yield first_row
            for page_index in range(1, request.document.page_count):
                yield await self._run_in_executor(self._detect_page, request, page_index)
        except FileError as error:
            yield SerializedRow.from_row(make_error_row(error, upload.name))
        finally:
            self._request_count -= 1

    async def encode_response(self, upload: Upload[RequestOptions], rows: list[SerializedRow]) -> bytes:
        """Return `rows` in the type that the client accepts. Raises RequestError if the file cannot become that."""
        if upload.accepted_type not in DOCUMENT_FORMATS:
            return b'{"pages":[%s]}' % b",".join(row.json for row in rows)
        try:
            document = await self._run_in_executor(self._build_document, upload, rows)
        except FileError as error:
            raise RequestError(error.code, error.message) from None
        self._check_response_size(len(document), len(rows) - 1)
        return document

    async def render_page(self, upload: Upload[RenderOptions]) -> bytes:
        """Return the requested page as a JPEG. Raises RequestError if it does not exist or cannot be decoded."""
        try:
            return await self._run_in_executor(self._render_page, upload)
        except FileError as error:
            raise RequestError(error.code, error.message) from None

    async def _run_in_executor(self, function: Callable[..., T], *args: Any) -> T:
        """Run `function` in the pool, timed for `longest_task_duration_s`, and trim the heap after a slow call."""

        def run_timed() -> T:
            self._task_start_times[threading.get_ident()] = start_time = time.monotonic()
            try:
                return function(*args)
            finally:
                del self._task_start_times[threading.get_ident()]
                if time.monotonic() - start_time > _MIN_LARGE_TASK_DURATION_S:
                    release_free_memory()

        return await asyncio.get_running_loop().run_in_executor(self._pool, run_timed)

    def _start_request(self, upload: Upload[RequestOptions]) -> tuple[_Request, SerializedRow]:
        """Open the file and detect its first page, so that a single image is queued only once."""
        document = self._latency_detector.open_document(upload.data, upload.options)
        request = _Request(upload, document, CropBudget(self._limits))
        return request, self._detect_page(request, 0)

    def _detect_page(self, request: _Request, page_index: int) -> SerializedRow:
        row = self._compute_row(request, page_index)
        # Checked first on the crops alone, because serializing makes several copies of them.
        crop_bytes = sum(len(detection.get("crop", b"")) for detection in row["detections"])
        self._check_response_size(request.response_bytes + crop_bytes, page_index)
        serialized_row = SerializedRow.from_row(row, request.document.page_count)
        request.response_bytes += len(serialized_row.json)
        self._check_response_size(request.response_bytes, page_index)
        return serialized_row

    def _compute_row(self, request: _Request, page_index: int) -> PageRow:
        detector = self._throughput_detector if self._request_count > 1 else self._latency_detector
        page = detector.detect_page(request.document, page_index, request.upload.options)
        row = PageRow(**page.row(request.upload.name, None, request.crop_budget))
        if request.upload.options.previews and not row["error"]:
            row["preview"] = encode_preview(page.pixels, request.document.page_count)
        return row

    def _check_response_size(self, byte_count: int, page_index: int) -> None:
        if byte_count > self._limits.max_response_bytes:
            raise RequestError(
                ErrorCode.TOO_MANY_BYTES,
                f"at page index {page_index}, the response is over the limit of {self._limits.max_response_bytes:,} "
                "bytes (max_response_bytes); send fewer pages, or request smaller crops or none",
            )

    def _build_document(self, upload: Upload[RequestOptions], rows: list[SerializedRow]) -> bytes:
        document_format, parsed_rows = DOCUMENT_FORMATS[upload.accepted_type], [json.loads(row.json) for row in rows]
        upright = upload.options.upright
        return build_document(parsed_rows, document_format, upload.data, upright=upright, limits=self._limits)

    def _render_page(self, upload: Upload[RenderOptions]) -> bytes:
        document = open_document(upload.data, upload.options.dpi, self._limits)
        if upload.options.page >= document.page_count:
            raise RequestError("invalid_options", f"page: expected 0 to {document.page_count - 1}")
        return encode_full_page(document.decode(upload.options.page))
