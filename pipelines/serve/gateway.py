"""The HTTP routes. A gateway reads uploads and calls a replica; it loads no model, so it runs at zero replicas."""

import time
from collections.abc import Iterator
from contextlib import aclosing
from typing import TypeVar

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from ray.serve.handle import DeploymentHandle
from starlette.routing import Route

from pipelines.serve.api import create_api
from pipelines.serve.auth import AccessPolicy
from pipelines.serve.config import ServeConfig
from pipelines.serve.deployment_client import DeploymentClient
from pipelines.serve.errors import RequestError
from pipelines.serve.media_types import DOCUMENT_FORMATS
from pipelines.serve.metrics import ProcessMetrics, RequestMetrics, format_metrics
from pipelines.serve.openapi import describe_errors, describe_security, describe_upload_routes
from pipelines.serve.responses import FAILED_PAGES_HEADER, MODEL_HEADER, PAGE_COUNT_HEADER, ModelInfo
from pipelines.serve.upload_route import RowStream, UploadRoute, enforce_timeout
from pipelines.serve.uploads import RenderOptions, RequestOptions, Upload, UploadReader

T = TypeVar("T")

_READINESS_CACHE_S = 1  # probes are unauthenticated, so limit the broadcasts that they cause


class Gateway:
    """The route handlers and their metrics.

    Args:
        config: The resolved settings.
        access: Which clients are served.
        detectors: The handle of the detector deployment.
        name: The `replica` label of this gateway's metrics.
        gateways: The gateway deployment, if this gateway is one of its replicas. `/metrics` covers them all.
    """

    def __init__(
        self,
        config: ServeConfig,
        access: AccessPolicy,
        detectors: DeploymentHandle,
        name: str = "only",
        gateways: DeploymentClient | None = None,
    ) -> None:
        self._config, self._access = config, access
        self._detectors, self._gateways = DeploymentClient(detectors), gateways
        self._ready_until = 0.0
        self.metrics = ProcessMetrics("gateway", name)
        self._request_metrics = RequestMetrics(self.metrics)
        self.metrics.register(self)

    def create_app(self) -> FastAPI:
        """Create the ASGI application. A route's `name` is its operation ID in the OpenAPI document."""
        api, options, limits = create_api(self._access), self._config.options, self._config.limits
        detect_defaults, render_defaults = RequestOptions(**dict(options)), RenderOptions(dpi=options.dpi)
        shared = UploadReader(limits), limits.timeout_s, self._request_metrics
        api.router.routes[:0] = [  # first, so that they take precedence over their OpenAPI descriptions
            Route("/v1/detect", UploadRoute(self._detect, detect_defaults, *shared), methods=["POST"]),
            Route("/v1/render", UploadRoute(self._render, render_defaults, *shared), methods=["POST"]),
        ]
        protected = APIRouter(dependencies=describe_security(self._access), responses=describe_errors(401, 403, 503))
        describe_upload_routes(protected, detect_defaults, render_defaults)
        protected.add_api_route(
            "/v1/model", self.get_model_info, name="model", summary="Describe the model", responses=describe_errors(504)
        )
        protected.add_api_route(
            "/metrics", self.get_metrics, name="scrape", summary="Metrics", response_class=PlainTextResponse
        )
        api.include_router(protected)
        api.add_api_route("/healthz", self.check_liveness, name="health", summary="Liveness")
        api.add_api_route(
            "/readyz", self.check_readiness, name="readiness", summary="Readiness", responses=describe_errors(503)
        )
        return api

    async def get_model_info(self) -> ModelInfo:
        """Queries a replica, which starts one if none is running."""
        async with enforce_timeout(self._config.limits.timeout_s):
            return await self._detectors.call("get_model_info")

    async def check_liveness(self) -> dict[str, str]:
        """200 while the server runs."""
        return {"status": "ok"}

    async def check_readiness(self) -> dict[str, str]:
        """200 once a replica is ready, or if the server may scale to zero."""
        if self._config.scaling.min_replicas and time.monotonic() > self._ready_until:
            if not await self._detectors.broadcast("get_model_info"):
                raise RequestError("unavailable", "no replica is ready yet")
            self._ready_until = time.monotonic() + _READINESS_CACHE_S
        return {"status": "ready"}

    async def get_metrics(self) -> Response:
        """The metrics of all gateways and replicas, in Prometheus's text format."""
        snapshots = await self._gateways.broadcast("get_metrics") if self._gateways else [self.metrics.take_snapshot()]
        snapshots += await self._detectors.broadcast("get_metrics")
        return Response(format_metrics(snapshots), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        """Yield the request gauges and counters; called by the Prometheus registry."""
        ongoing_count = self._request_metrics.ongoing_count
        yield GaugeMetricFamily("east_ongoing_requests", "Requests queued or in progress.", ongoing_count)
        yield CounterMetricFamily("east_retries", "Requests whose replica died.", self._detectors.retry_count)

    async def _detect(self, upload: Upload[RequestOptions], stream: RowStream | None) -> Response | None:
        document_format = DOCUMENT_FORMATS.get(upload.accepted_type)
        if document_format and document_format.needs_text and not self._config.recognizer:
            raise RequestError("not_acceptable", f"{upload.accepted_type} needs a server with --recognizer")
        if stream is None:
            result = _raise_if_error(await self._detectors.call("detect", upload))
            headers = {MODEL_HEADER: result.model_digest, FAILED_PAGES_HEADER: str(result.failed_page_count)}
            return Response(result.body, media_type=upload.accepted_type, headers=headers)
        async with aclosing(self._detectors.stream("stream_rows", upload)) as results:
            async for result in results:
                _raise_if_error(result)
                if not stream.is_started:
                    headers = {MODEL_HEADER: result.model_digest, PAGE_COUNT_HEADER: str(result.page_count)}
                    await stream.start(headers, upload.name)
                await stream.write_row(result.body)
        return None

    async def _render(self, upload: Upload[RenderOptions], stream: RowStream | None) -> Response:
        return Response(_raise_if_error(await self._detectors.call("render_page", upload)), media_type="image/jpeg")


def _raise_if_error(result: T | RequestError) -> T:
    if isinstance(result, RequestError):
        raise result
    return result
