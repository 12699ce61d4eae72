"""The interface between `Location` and a store."""

import io
import re
import uuid
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

from east_core.errors import ErrorCode, FileError

if TYPE_CHECKING:
    import pyarrow.fs

PathType = Literal["file", "directory"]

MAX_PAGE_ENTRIES = 1000  # the limit of S3 and GCS
COPY_CHUNK_BYTES = 16 << 20


class ListingPage(NamedTuple):
    """Part of the listing of a directory."""

    files: list[tuple[str, int, str]]
    """The path, size and version of each file. A flat store includes the files of all subdirectories."""
    subdirectories: list[str]
    """The paths of directories that must be listed separately."""
    next_token: Any
    """The `token` that gives the next page; None on the last page."""


class StorageBackend(ABC):
    """Operations on paths of the form `Location.path`. They raise OSError, which `Location` retries and translates."""

    @property
    @abstractmethod
    def fs(self) -> "pyarrow.fs.FileSystem":
        """The Arrow file system of the store."""

    @abstractmethod
    def get_type(self, path: str) -> PathType | None:
        """Return the type of `path`, or None if it does not exist."""

    @abstractmethod
    def stat(self, path: str) -> tuple[int, str]:
        """Return the size and the version of a file, equal to those in its listing."""

    @abstractmethod
    def list_page(self, directory: str, token: Any) -> ListingPage:
        """Return one page of the listing of `directory`; the first if `token` is None."""

    @abstractmethod
    def open(self, path: str, uri: str) -> io.RawIOBase:
        """Open a file as a seekable, unbuffered stream, whose errors name it as `uri`."""

    @abstractmethod
    def read(self, path: str, uri: str, max_bytes: int | None) -> bytes:
        """Return the contents of a file, after `check_size`."""

    @abstractmethod
    def write(self, path: str, source: BinaryIO) -> None:
        """Create or replace a file with the entire seekable `source`. A failure leaves the old contents intact."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file, or a directory recursively, if it exists."""


def check_size(uri: str, size: int, max_bytes: int | None) -> None:
    """Raise FileError if the file at `uri` has more than `max_bytes`."""
    if max_bytes is not None and size > max_bytes:
        raise FileError(ErrorCode.TOO_MANY_BYTES, f"{uri}: {size:,} bytes is over the limit of {max_bytes:,}")


def make_temporary_name() -> str:
    """Return a unique name for a file that is being written. Parquet readers skip names that start with a dot."""
    return f".{uuid.uuid4().hex}.tmp"


def is_temporary_name(name: str) -> bool:
    """Return whether `name` comes from `make_temporary_name`, as the file of an interrupted write does."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.tmp", name) is not None
