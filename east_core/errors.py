"""Errors that the user can fix. Any other exception is a bug."""

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class EastError(Exception):
    """An error in the user's input or environment. Its message is one line: the file, the cause and a hint."""


class ErrorCode(StrEnum):
    """Why a file or a page has no result. The values are stable: programs may branch on them."""

    NOT_FOUND = "not_found"
    FORBIDDEN = "forbidden"
    UNREADABLE = "unreadable"
    EMPTY = "empty"
    UNSUPPORTED_FORMAT = "unsupported_format"
    CORRUPT = "corrupt"
    ENCRYPTED = "encrypted"
    TOO_MANY_BYTES = "too_many_bytes"
    TOO_MANY_PIXELS = "too_many_pixels"
    TOO_MANY_PAGES = "too_many_pages"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    RECOGNIZER_FAILED = "recognizer_failed"


class WarningCode(StrEnum):
    """Why the text of a page that has a result is unreliable. The values are stable: programs may branch on them."""

    UNSUPPORTED_SCRIPT = "unsupported_script"
    LOW_TEXT_SCORE = "low_text_score"


class FileError(EastError):
    """One file or page cannot be processed. `code` classifies the cause; other files are not affected."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)  # unpickling calls the constructor with `args`
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


def format_validation_error(error: "ValidationError") -> str:
    """Return all of pydantic's errors on one line, as "field: cause; field: cause"."""
    messages = []
    for details in error.errors():
        field = ".".join(map(str, details["loc"]))
        cause = "no such setting" if details["type"] == "extra_forbidden" else details["msg"]
        cause = cause.removeprefix("Value error, ")
        messages.append(f"{field}: {cause}" if field else cause)
    return "; ".join(messages)


def check_format_version(source_name: str, stored_version: int, supported_version: int) -> None:
    """Raise `EastError` if the file or directory `source_name` was written in a newer format than is supported."""
    if stored_version > supported_version:
        raise EastError(
            f"{source_name} has format version {stored_version}, "
            f"and this east reads up to {supported_version}: upgrade east"
        )
