"""The interface between `Location` and a store."""

import io
import re
import uuid
from collections.abc import Callable
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol, TypeVar

from east_core.errors import EastError, ErrorCode, FileError

T = TypeVar("T")
PathType = Literal["file", "directory"]

MAX_PAGE_ENTRIES = 1000  # the limit of S3 and GCS
COPY_CHUNK_BYTES = 16 << 20
ABSENT = ""  # the expected version of a file that must not exist


class StorageError(EastError):
    """The disk or the object store failed for a reason that is not specific to the requested file."""


class VersionConflictError(StorageError):
    """A file did not have the expected version: another process has created or replaced it."""


class ListingPage(NamedTuple):
    files: list[tuple[str, int, str]]  # path, size and version; an object store includes those of all subdirectories
    subdirectories: list[str]  # to be listed separately
    next_token: Any  # gives the next page; None on the last


class StorageBackend(Protocol):
    """The operations behind the methods of `Location`, on its `path`. Each must be invoked through `call`."""

    def call(self, operation: Callable[[], T], uri: str) -> T:
        """Return the result of `operation`, and raise its errors as FileError or StorageError that name `uri`."""

    def get_type(self, path: str) -> PathType | None: ...

    def stat(self, path: str) -> tuple[int, str]:
        """Return the size and the version of a file, equal to those in its listing."""

    def list_page(self, directory: str, token: Any) -> ListingPage: ...

    def open(self, path: str, uri: str) -> tuple[io.RawIOBase, int, str]:
        """Return a seekable stream that raises the errors of `call`, and the file's size and version."""

    def read(self, path: str, uri: str, max_bytes: int | None) -> tuple[bytes, str]:
        """Return the contents and the version of a file, after `check_size`."""

    def write(self, path: str, source: BinaryIO, expected_version: str | None) -> None:
        """Write the entire `source` atomically, if the file has `expected_version` or that is None."""

    def delete(self, path: str) -> None: ...


def check_size(uri: str, size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise FileError(ErrorCode.TOO_MANY_BYTES, f"{uri}: {size:,} bytes is over the limit of {max_bytes:,}")


def make_temporary_name() -> str:
    """Return a unique name for a file that is being written. Parquet readers skip names that start with a dot."""
    return f".{uuid.uuid4().hex}.tmp"


def is_temporary_name(name: str) -> bool:
    """Return whether `name` comes from `make_temporary_name`, as the file of an interrupted write does."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.tmp", name) is not None
