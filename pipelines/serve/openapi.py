"""The parts of the OpenAPI document that FastAPI cannot infer."""

from typing import Any, NotRequired

from fastapi import APIRouter, Response, Security
from fastapi.security import HTTPBearer
from typing_extensions import TypedDict

from east_core.settings import Settings
from pipelines.serve.auth import AccessPolicy
from pipelines.serve.media_types import DOCUMENT_FORMATS, JSON_LINES_TYPE
from pipelines.serve.responses import FAILED_PAGES_HEADER, MODEL_HEADER, PAGE_COUNT_HEADER, PageRow

_STATUS_DESCRIPTIONS = {
    401: "The API key is missing or wrong.",
    403: "The client is a web page of another origin, or is on another machine while the server has no API key.",
    406: "A PDF or text was requested from a server without a recognizer.",
    408: "The upload stalled.",
    413: "Over a limit on bytes, pixels or pages.",
    415: "Not an image or a PDF.",
    422: "An invalid option or form, or an empty, corrupt or encrypted file.",
    500: "The recognizer failed on every page.",
    503: "Overloaded, or no replica is ready. Retry after `Retry-After` seconds.",
    504: "The request timed out.",
}
_BINARY_SCHEMA = {"type": "string", "format": "binary"}


class DetectionResult(TypedDict):
    """One row for each page."""

    pages: list[PageRow]


class ErrorResponse(TypedDict):
    """`pages` has the error rows, if the file was read and all its pages failed."""

    error: str
    error_code: str
    pages: NotRequired[list[PageRow]]


def describe_security(access: AccessPolicy) -> list[Any]:
    """Return the route `dependencies` that declare the API key in the OpenAPI document. `AuthMiddleware` checks it."""
    return [Security(HTTPBearer(scheme_name="key", auto_error=False))] if access.key_digest else []


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a route for the HTTP error codes in `statuses`."""
    return {status: {"model": ErrorResponse, "description": _STATUS_DESCRIPTIONS[status]} for status in statuses}


def describe_upload_routes(router: APIRouter, detect_defaults: Settings, render_defaults: Settings) -> None:
    """Add `/v1/detect` and `/v1/render` to `router`, for the OpenAPI document only: `UploadRoute` handles them."""
    errors = describe_errors(408, 413, 415, 422, 504)
    headers = {
        MODEL_HEADER: {"description": "The digest of the model that was used.", "schema": {"type": "string"}},
        PAGE_COUNT_HEADER: {"description": "With JSON Lines: the file's page count.", "schema": {"type": "integer"}},
        FAILED_PAGES_HEADER: {"description": "Otherwise: the pages without a result.", "schema": {"type": "integer"}},
    }
    content: dict[str, Any] = {media_type: {} for media_type in (JSON_LINES_TYPE, *DOCUMENT_FORMATS)}
    rows = {"model": DetectionResult, "description": "The rows, or a document.", "headers": headers, "content": content}
    router.post(
        "/v1/detect",
        name="detect",
        summary="Find the text",
        description="Send one file, as the body or in a multipart form. The result has one row for each page, failed "
        f"or not. With `Accept: {JSON_LINES_TYPE}`, each row is sent as a line as soon as it is ready. "
        f"With {', '.join(DOCUMENT_FORMATS)}, the result is a searchable PDF, the text, hOCR or ALTO.",
        responses={200: rows, **errors, **describe_errors(406, 500)},
        openapi_extra=_describe_upload(detect_defaults),
    )(lambda: None)
    router.post(
        "/v1/render",
        name="render",
        summary="Render a page",
        description="Returns one page of the file as a JPEG, with the size and orientation that its quads refer to.",
        response_class=Response,
        responses={200: {"description": "The page.", "content": {"image/jpeg": {"schema": _BINARY_SCHEMA}}}, **errors},
        openapi_extra=_describe_upload(render_defaults),
    )(lambda: None)


def _describe_upload(defaults: Settings) -> dict[str, Any]:
    """Return the `requestBody` of an upload, and the query `parameters` for the fields of `defaults`."""
    values, parameters = defaults.model_dump(exclude_none=True), []
    for name, field in defaults.model_json_schema()["properties"].items():
        [schema, *_] = field.get("anyOf", [field])  # a query parameter cannot be null
        schema = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
        if (default := values.get(name)) is not None:
            schema["default"] = ",".join(map(str, default)) if isinstance(default, tuple) else default
        parameters.append({"name": name, "in": "query", "description": field["description"], "schema": schema})
    form = {"type": "object", "properties": {"file": _BINARY_SCHEMA}, "required": ["file"]}
    content = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": _BINARY_SCHEMA}}
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}
