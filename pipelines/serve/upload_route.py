"""The lifecycle of a request that uploads a file: reading, timeout, cancellation and the response."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Generic

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from east_core.detection.rows import make_error_row, serialize_row
from east_core.errors import ErrorCode, FileError
from pipelines.serve.errors import RequestError
from pipelines.serve.media_types import JSON_LINES_TYPE, choose_media_type
from pipelines.serve.metrics import RequestMetrics
from pipelines.serve.uploads import OptionsT, Upload, UploadReader


class RowStream:
    """A JSON Lines response that is sent row by row."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.is_started = False
        self._uri: str | None = None

    async def start(self, headers: dict[str, str], uri: str | None) -> None:
        """Send status 200 and `headers`. `uri` labels the error row that `finish` may add."""
        self.is_started, self._uri = True, uri
        headers = headers | {"Content-Type": JSON_LINES_TYPE, "X-Accel-Buffering": "no"}  # nginx buffers by default
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": HTTPStatus.OK.value, "headers": raw_headers})

    async def write_row(self, row_json: bytes) -> None:
        """Send one serialized row."""
        await self._send({"type": "http.response.body", "body": row_json + b"\n", "more_body": True})

    async def finish(self, error: RequestError | None = None) -> None:
        """End the response. The status has been sent, so `error` becomes a last row, for the rest of the file."""
        if error:
            row = make_error_row(FileError(ErrorCode.UNREADABLE, error.message), self._uri)
            row["error_code"] = error.code  # may be a code that only the endpoint has
            await self.write_row(serialize_row(row).encode())
        await self._send({"type": "http.response.body"})


class UploadRoute(Generic[OptionsT]):
    """An ASGI application for one route. It bypasses FastAPI's request handling, which costs CPU time per request.

    Args:
        handler: Returns the response to an upload, or None if it has written to the stream instead. The stream is None
            unless the client accepts JSON Lines. It is canceled on a timeout or a disconnect.
        defaults: The default options, whose type determines the accepted parameters.
        reader: The gateway's upload reader.
        timeout_s: The timeout of a request, including its upload.
        metrics: Where requests are counted.
    """

    def __init__(
        self,
        handler: Callable[[Upload[OptionsT], RowStream | None], Awaitable[Response | None]],
        defaults: OptionsT,
        reader: UploadReader,
        timeout_s: float,
        metrics: RequestMetrics,
    ) -> None:
        self._handler, self._defaults, self._reader = handler, defaults, reader
        self._timeout_s, self._metrics = timeout_s, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, start_time = Request(scope, receive), time.perf_counter()
        media_type = choose_media_type(request.headers.get("accept", ""))
        stream = RowStream(send) if media_type == JSON_LINES_TYPE else None
        error = None
        self._metrics.ongoing_count += 1
        try:
            response = await self._handle_upload(request, media_type, stream)
            self._metrics.record_success(time.perf_counter() - start_time)
        except RequestError as request_error:
            self._metrics.record_error(request_error.status, request_error.code)
            error = request_error.copy()
            response = error.to_response()
        except Exception:
            self._metrics.record_error(HTTPStatus.INTERNAL_SERVER_ERROR, "internal_server_error")
            raise
        finally:
            self._metrics.ongoing_count -= 1
        if stream and stream.is_started:
            await stream.finish(error)
        elif response:
            await response(scope, receive, send)

    async def _handle_upload(self, request: Request, media_type: str, stream: RowStream | None) -> Response | None:
        async with (
            enforce_timeout(self._timeout_s),
            self._reader.receive(request, self._defaults) as upload,
            _cancel_on_disconnect(request.receive),
        ):
            return await self._handler(upload._replace(accepted_type=media_type), stream)


@asynccontextmanager
async def enforce_timeout(timeout_s: float) -> AsyncIterator[None]:
    """Cancel the body of the context after `timeout_s`, and raise `RequestError`."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        message = f"no result within the limit of {timeout_s:g} s (timeout_s); send fewer or smaller pages"
        raise RequestError(ErrorCode.TIMEOUT, message) from None


@asynccontextmanager
async def _cancel_on_disconnect(receive: Receive) -> AsyncIterator[None]:
    """Cancel the body of the context if the client disconnects. The request body must have been read."""

    async def wait_for_disconnect() -> None:
        await receive()
        cancel_scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as cancel_scope:
            watcher = asyncio.create_task(wait_for_disconnect())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        raise RequestError("invalid_request", "the client disconnected before the response") from None
