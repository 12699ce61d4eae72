"""Error responses: a stable error code, its HTTP status and a JSON body."""

from http import HTTPStatus

from starlette.responses import JSONResponse

from east_core.detection.rows import Row
from east_core.errors import ErrorCode

RETRY_AFTER_S = 1

_STATUS_BY_CODE = {
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "not_local": HTTPStatus.FORBIDDEN,
    "cross_origin": HTTPStatus.FORBIDDEN,
    "not_acceptable": HTTPStatus.NOT_ACCEPTABLE,
    "upload_stalled": HTTPStatus.REQUEST_TIMEOUT,
    "overloaded": HTTPStatus.SERVICE_UNAVAILABLE,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
    ErrorCode.TOO_MANY_BYTES: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    ErrorCode.TOO_MANY_PIXELS: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    ErrorCode.TOO_MANY_PAGES: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    ErrorCode.UNSUPPORTED_FORMAT: HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    ErrorCode.RECOGNIZER_FAILED: HTTPStatus.INTERNAL_SERVER_ERROR,
    ErrorCode.TIMEOUT: HTTPStatus.GATEWAY_TIMEOUT,
}
_HEADERS_BY_STATUS = {
    # Basic, so that a browser asks for the key and the page works.
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="east", charset="UTF-8"'},
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": str(RETRY_AFTER_S)},
}


class RequestError(Exception):
    """A rejected or failed request.

    Args:
        code: The `error_code` of the response, which determines the HTTP status.
        message: The `error` of the response.
        rows: The error rows, if the file was read and all its pages failed.
    """

    def __init__(self, code: str, message: str, rows: list[Row] | None = None) -> None:
        super().__init__(code, message, rows)
        self.code, self.message, self.rows = code, message, rows
        self.status = _STATUS_BY_CODE.get(code, HTTPStatus.UNPROCESSABLE_ENTITY)

    def copy(self) -> "RequestError":
        """Return the error without its traceback, whose frames keep uploads and pixels in memory."""
        return RequestError(self.code, self.message, self.rows)

    def to_response(self) -> JSONResponse:
        """Return the HTTP response for this error."""
        body = {"error": self.message, "error_code": self.code} | ({"pages": self.rows} if self.rows else {})
        return JSONResponse(body, self.status, _HEADERS_BY_STATUS.get(self.status))
