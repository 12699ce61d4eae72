"""Reads a file and its options from an HTTP request, within the gateway's memory budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from pydantic import Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from east_core.detection.options import Options
from east_core.errors import ErrorCode, format_validation_error
from east_core.settings import Settings
from pipelines.serve.config import RequestLimits
from pipelines.serve.errors import RequestError
from pipelines.serve.media_types import JSON_TYPE

OptionsT = TypeVar("OptionsT", bound=Settings)


class RequestOptions(Options):
    """The options of `/v1/detect`, set as query parameters or form fields."""

    previews: bool = False
    """Add a `preview` to each page: a JPEG of it, downscaled for display, in base64."""
    upright: bool = False
    """With `Accept: application/pdf`: rotate each page so that its text is upright."""


class RenderOptions(Settings):
    """The options of `/v1/render`."""

    page: int = Field(0, ge=0)
    """The zero-based page index."""
    dpi: float | None = Options.model_fields["dpi"]  # type: ignore[assignment]


class Upload(NamedTuple, Generic[OptionsT]):
    """An uploaded file: its content, its name in the form (None for a raw body) and the request's options."""

    data: bytes
    name: str | None
    options: OptionsT
    accepted_type: str = JSON_TYPE
    """The media type that the client prefers for the response."""


@dataclass(eq=False)
class _Transfer:
    """The body of one request."""

    idle_timeout: asyncio.Timeout
    byte_count: int = 0
    """The bytes that it holds of the budget."""
    is_evicted: bool = False


class UploadReader:
    """Reads uploads, limiting the size of each and the total size of all.

    When the total is exceeded, the incomplete upload that has been idle longest is dropped, so stalled clients cannot
    lock out others.
    """

    def __init__(self, limits: RequestLimits) -> None:
        self._limits = limits
        self._free_bytes = max(limits.max_buffered_bytes, 2 * limits.max_bytes)
        self._incomplete: set[_Transfer] = set()

    @asynccontextmanager
    async def receive(self, request: Request, defaults: OptionsT) -> AsyncIterator[Upload[OptionsT]]:
        """Read the upload of `request`, which counts against the budget until the context exits.

        Args:
            request: A request with a raw body or a multipart form.
            defaults: The options that the query and the form override.

        Raises:
            RequestError: The body is too large, stalled or malformed, an option is invalid, or the budget is exhausted.
        """
        self._check_size(int(request.headers.get("content-length", 0)))
        transfer = _Transfer(asyncio.timeout(self._limits.upload_idle_timeout_s))
        try:
            yield await self._read_metered(request, defaults, transfer)
        finally:
            self._free_bytes += transfer.byte_count

    async def _read_metered(self, request: Request, defaults: OptionsT, transfer: _Transfer) -> Upload[OptionsT]:
        async def receive_metered() -> Message:
            message = await request.receive()
            self._add_bytes(transfer, len(message.get("body", b"")))
            return message

        try:
            async with transfer.idle_timeout:
                self._incomplete.add(transfer)
                upload = await _parse_request(Request(request.scope, receive_metered), defaults)
            if not transfer.is_evicted:
                return upload
        except ClientDisconnect:
            raise RequestError("invalid_request", "the client disconnected during the upload") from None
        except TimeoutError:
            if not transfer.is_evicted:
                timeout_s = self._limits.upload_idle_timeout_s
                message = f"the upload made no progress for {timeout_s:g} s (upload_idle_timeout_s)"
                raise RequestError("upload_stalled", message) from None
        finally:
            self._incomplete.discard(transfer)
        raise RequestError("overloaded", "the server holds too many large uploads (max_buffered_bytes); retry shortly")

    def _add_bytes(self, transfer: _Transfer, byte_count: int) -> None:
        """Charge `byte_count` to `transfer`, and evict incomplete uploads until the budget holds."""
        if transfer.is_evicted:
            return
        transfer.byte_count += byte_count
        self._free_bytes -= byte_count
        self._check_size(transfer.byte_count)
        transfer.idle_timeout.reschedule(asyncio.get_running_loop().time() + self._limits.upload_idle_timeout_s)
        while self._free_bytes < 0:
            others = [other for other in self._incomplete if other.byte_count and other is not transfer]
            self._evict(min(others, key=lambda other: other.idle_timeout.when() or 0, default=transfer))

    def _evict(self, transfer: _Transfer) -> None:
        self._free_bytes += transfer.byte_count
        transfer.byte_count, transfer.is_evicted = 0, True
        if not transfer.idle_timeout.expired():
            transfer.idle_timeout.reschedule(0)  # cancels its read

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._limits.max_bytes:
            message = f"the request body is over the limit of {self._limits.max_bytes:,} bytes (max_bytes)"
            raise RequestError(ErrorCode.TOO_MANY_BYTES, message)


async def _parse_request(request: Request, defaults: OptionsT) -> Upload[OptionsT]:
    query = request.query_params.multi_items()
    # Any other type is a raw body, including the form encoding that curl declares for --data-binary.
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Upload(options=_parse_options(query, defaults), data=await request.body(), name=None)
    try:
        async with request.form(max_files=1) as form:
            files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
            if not files:
                raise RequestError("invalid_request", "the form has no file; send one as in curl -F file=@page.png")
            fields = [(name, part) for name, part in form.multi_items() if isinstance(part, str)]
            return Upload(await files[0].read(), files[0].filename or None, _parse_options(query + fields, defaults))
    except HTTPException as error:
        raise RequestError("invalid_request", f"the form cannot be read: {error.detail}") from None


def _parse_options(pairs: list[tuple[str, str]], defaults: OptionsT) -> OptionsT:
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise RequestError("invalid_options", f"{name}: given twice, with different values")
    try:
        return defaults.model_validate(dict(defaults) | values) if values else defaults
    except ValidationError as error:
        raise RequestError("invalid_options", format_validation_error(error)) from None
