"""The class of the detector deployment."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from pathlib import Path

from prometheus_client import Counter, Info, Metric
from prometheus_client.core import CounterMetricFamily
from ray import serve

from east_core.model.directory import Model
from east_core.process import configure_process
from pipelines.ray_runtime.loopback import restrict_replica_to_loopback
from pipelines.serve.config import ServeConfig
from pipelines.serve.errors import RequestError
from pipelines.serve.metrics import ProcessMetrics
from pipelines.serve.responses import DetectionResponse, ModelInfo, SerializedRow
from pipelines.serve.uploads import RenderOptions, RequestOptions, Upload

_MIN_HANG_TIMEOUT_S = 60


class DetectorReplica:
    """Serves the requests of gateways. Serve routes to it only after the constructor has warmed it up.

    The methods return a `RequestError` instead of raising it, because Serve logs an exception as a crash.
    """

    def __init__(self, config: ServeConfig) -> None:
        # Imported lazily, so that the process that deploys this class loads neither OpenCV nor numba.
        from pipelines.serve.page_executor import PageExecutor

        restrict_replica_to_loopback()
        configure_process()
        self._device = config.device
        self._executor = PageExecutor(config)
        self._info = _describe_model(self._executor.detectors[0].model, config)
        self._metrics = registry = ProcessMetrics("detector", serve.get_replica_context().replica_id.unique_id)
        self._pages = Counter("east_pages", "Pages that were processed.", registry=registry)
        self._boxes = Counter("east_boxes", "Boxes that were detected.", registry=registry)
        model = Info("east_model", "One series for each detector replica that is running.", registry=registry)
        model.info(self._info.model_dump(include={"name", "digest", "engine"}))
        registry.register(self)

    async def detect(self, upload: Upload[RequestOptions]) -> DetectionResponse | RequestError:
        """Return the rows of all pages as JSON, or as the document that the client accepts."""
        try:
            rows = [self._count_row(row) async for row in self._executor.iter_rows(upload)]
            failed_page_count = sum(row.error_row is not None for row in rows)
            if failed_page_count == len(rows):
                return _make_file_error(rows)
            body = await self._executor.encode_response(upload, rows)
        except RequestError as error:
            return error.copy()
        return DetectionResponse(body, self._info.digest, len(rows), failed_page_count)

    async def stream_rows(self, upload: Upload[RequestOptions]) -> AsyncIterator[DetectionResponse | RequestError]:
        """Yield the row of each page as soon as it is ready. An error is the last item."""
        try:
            async with aclosing(self._executor.iter_rows(upload)) as rows:
                async for row in rows:
                    if row.error_row and row.page_count == 1:
                        yield _make_file_error([row])
                    else:
                        yield DetectionResponse(self._count_row(row).json, self._info.digest, row.page_count)
        except RequestError as error:
            yield error.copy()

    async def render_page(self, upload: Upload[RenderOptions]) -> bytes | RequestError:
        """Return the requested page as a JPEG."""
        try:
            return await self._executor.render_page(upload)
        except RequestError as error:
            return error.copy()

    async def get_model_info(self) -> ModelInfo:
        """Return the model, default options and limits of this replica."""
        return self._info

    async def get_metrics(self) -> list[Metric]:
        """Return this replica's metrics."""
        return self._metrics.take_snapshot()

    async def check_health(self) -> None:
        """Raise RuntimeError if a page hangs or the CUDA context has failed. Only a new process repairs either."""
        if self._device == "gpu":
            await asyncio.to_thread(_check_cuda_context)
        hang_timeout_s = max(_MIN_HANG_TIMEOUT_S, self._info.limits.timeout_s)
        if (elapsed_s := self._executor.longest_task_duration_s) > hang_timeout_s:
            raise RuntimeError(
                f"health check failed: a page has been processing for {elapsed_s:.0f} s (limit: {hang_timeout_s:g} s)"
            )

    def collect(self) -> Iterator[Metric]:
        """Yield the engines' counters; called by the Prometheus registry."""
        engines = [detector.engine for detector in self._executor.detectors]
        calls, batches = sum(engine.calls for engine in engines), sum(engine.batches for engine in engines)
        yield CounterMetricFamily("east_engine_calls", "Images and tiles passed to the network.", calls)
        yield CounterMetricFamily("east_engine_batches", "Forward passes of the network.", batches)

    def _count_row(self, row: SerializedRow) -> SerializedRow:
        self._pages.inc(row.error_row is None)
        self._boxes.inc(row.box_count)
        return row


def _check_cuda_context() -> None:
    """After an illegal memory access or a hardware error, every CUDA call of the process raises RuntimeError."""
    import torch

    torch.cuda.mem_get_info()  # does not wait for the running batches


def _make_file_error(rows: list[SerializedRow]) -> RequestError:
    """Return the error of a file whose `rows` are all error rows."""
    error_rows = [row.error_row for row in rows if row.error_row]
    return RequestError(str(error_rows[0]["error_code"]), str(error_rows[0]["error"]), error_rows)


def _describe_model(model: Model, config: ServeConfig) -> ModelInfo:
    unset_options = [name for name in ("threshold", "cell_threshold") if getattr(config.options, name) is None]
    return ModelInfo(
        name=config.model if config.model.startswith("models:/") else Path(config.model).name,  # no path or bucket
        digest=model.digest,
        engine=config.engine,
        recognizer=config.recognizer,
        backbone=model.config.network.backbone,
        geometry=model.config.network.geometry,
        unit=model.config.unit,
        options=config.options.model_copy(update={name: getattr(model.config, name) for name in unset_options}),
        limits=config.limits,
    )
