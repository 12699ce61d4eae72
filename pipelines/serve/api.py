"""The FastAPI application without its API routes: authentication, JSON errors and the web page."""

from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from pipelines.serve.auth import AccessPolicy, AuthMiddleware
from pipelines.serve.errors import RequestError

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"


def create_api(access: AccessPolicy) -> FastAPI:
    """Create the application with its middleware, exception handlers and static files, but no API routes."""
    api = FastAPIOffline(
        title="east",
        summary="Finds the text in images and PDFs.",
        version=version("east-ray"),
        redoc_url=None,
        favicon_url="page/icon.svg",
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            RequestError: _handle_request_error,
            HTTPException: _handle_http_exception,
            Exception: _handle_unexpected_error,
        },
    )
    api.add_middleware(AuthMiddleware, access=access)
    api.mount("/page", StaticFiles(directory=_STATIC_DIRECTORY))
    api.add_route("/", _get_index_page, include_in_schema=False)
    return api


async def _get_index_page(request: Request) -> Response:
    return FileResponse(_STATIC_DIRECTORY / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})


async def _handle_request_error(request: Request, error: RequestError) -> Response:
    return error.to_response()


async def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    body = _make_error_body(error.status_code, f"{error.detail}; the API is described at /docs")
    return JSONResponse(body, error.status_code, error.headers)


async def _handle_unexpected_error(request: Request, error: Exception) -> Response:
    return JSONResponse(_make_error_body(500, "internal error; see the server's log"), 500)


def _make_error_body(status: int, message: str) -> dict[str, str]:
    return {"error": message, "error_code": HTTPStatus(status).name.lower()}
