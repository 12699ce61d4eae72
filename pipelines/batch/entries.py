"""The record of one input file, from its listing to the footer of the part that has its rows."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

from east_core.errors import ErrorCode, FileError
from pipelines.storage import FileEntry, Location, StorageError

# Where a lookup or a read fails, the error code takes the place of the version, so it never equals a real one.
READ_ERRORS = (ErrorCode.NOT_FOUND, ErrorCode.FORBIDDEN, ErrorCode.UNREADABLE)

# Weight is estimated cost: 1 per file, plus 1 per BYTES_PER_WEIGHT. A 720p JPEG has a weight of about 2.
BYTES_PER_WEIGHT = 256 << 10
_PDF_WEIGHT, _PDF_BYTES_PER_WEIGHT, _DEFAULT_PDF_BYTES = 8, 32 << 10, 1 << 20


class EntryKind(StrEnum):
    NAMED = "named"  # named by an input or a manifest: gets a row whatever its content
    FOUND = "found"  # found in a directory: skipped unless it is an image or a shard
    DIRECTORY = "unreadable_directory"  # gets an error row


class Entry(NamedTuple):
    """One file, or one whole shard. The fields are stored in this order in Parquet footers."""

    uri: str
    kind: str
    source: str  # the URI of the directory, manifest or file through which it was listed
    weight: float = 1
    version: str | None = None  # as listed, or as read for the rows; None if not known
    model_hash: str | None = None
    page_count: int = 0
    error_count: int = 0
    skipped_count: int = 0  # files or members that are not images
    progress: dict[str, int] | None = None  # of a sampled shard: the count of processed images by `ShardMember.section`

    @property
    def row_uri(self) -> str:
        """The URI as valid UTF-8, which Arrow requires: other bytes of a local file name are escaped."""
        return self.uri.encode(errors="surrogateescape").decode(errors="backslashreplace")

    @property
    def has_results(self) -> bool:
        """Whether the file has rows that came from its contents."""
        return bool(self.page_count or (self.error_count and self.version not in READ_ERRORS))


def compute_version(file: FileEntry) -> str:
    """Return a 64-bit hash of the file's size and its modification time or ETag, in hexadecimal."""
    return hashlib.blake2b(f"{file.size} {file.version}".encode(), digest_size=8).hexdigest()


def look_up_file(location: Location) -> tuple[str, int | None]:
    """Return the file's version and size, or one of READ_ERRORS and None. Raises StorageError if a store is down."""
    try:
        file = location.stat()
    except FileError as error:
        return error.code, None
    except StorageError:
        if not location.is_local:
            raise
        return ErrorCode.UNREADABLE, None
    return compute_version(file), file.size


def estimate_weight(name: str, size: int | None) -> float:
    """Return the weight of the file `name`, whose `size` in bytes may be unknown."""
    if name.lower().endswith(".pdf"):
        return _PDF_WEIGHT + (_DEFAULT_PDF_BYTES if size is None else size) / _PDF_BYTES_PER_WEIGHT
    return 1 + (size or 0) / BYTES_PER_WEIGHT
