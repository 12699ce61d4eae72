"""The result row: one per page, with the same fields in JSON Lines, Parquet and HTTP responses."""

import base64
import json
from typing import NotRequired

from typing_extensions import TypedDict  # pydantic rejects typing.TypedDict on Python 3.11

from east_core.errors import FileError


class Detection(TypedDict):
    """One box of a result row."""

    quad: list[list[float]]
    score: float
    line: int
    crop: NotRequired[bytes]
    text: NotRequired[str]
    text_score: NotRequired[float]
    block: int
    angle: float


class Row(TypedDict):
    """The result of one page, or the error of one file or page."""

    uri: str | None
    member: str | None
    page: int | None
    width: int | None
    height: int | None
    dpi: float | None
    detections: list[Detection]
    error: str | None
    error_code: str | None
    rotation: int | None
    script: str | None
    text: NotRequired[str]
    text_score: NotRequired[float | None]
    text_source: NotRequired[str | None]
    text_area: float | None
    warning_code: str | None


def make_error_row(error: FileError, uri: str | None = None, member: str | None = None, page: int | None = None) -> Row:
    """Return the row of an unreadable file or, if `page` is given, of one unreadable page."""
    return Row(
        uri=uri,
        member=member,
        page=page,
        width=None,
        height=None,
        dpi=None,
        detections=[],
        error=error.message,
        error_code=error.code.value,
        rotation=None,
        script=None,
        text_area=None,
        warning_code=None,
    )


def serialize_row(row: Row) -> str:
    """Return `row` as one line of ASCII JSON, with crops in base64."""
    return json.dumps(row, separators=(",", ":"), default=lambda crop: base64.b64encode(crop).decode())
