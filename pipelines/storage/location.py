"""One path type for the local disk and for object stores."""

import io
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from east_core.errors import EastError, ErrorCode, FileError
from pipelines.storage.backends import get_backend
from pipelines.storage.backends.base import ABSENT, COPY_CHUNK_BYTES, PathType, StorageBackend, T
from pipelines.storage.uris import SUPPORTED_URIS, parse_object_uri

ListingErrorHandler = Callable[["Location", FileError], None]

_URI_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)


class FileEntry(NamedTuple):
    """A file and its metadata. `walk` and `stat` give equal entries for a file that has not changed."""

    location: "Location"
    size: int
    """In bytes."""
    version: str
    """An opaque value that changes when the file is replaced. Empty for a broken symlink."""


@dataclass(frozen=True, order=True)
class Location:
    """The address of a file or directory. Paths are literal: no globs, query strings or percent-encoding.

    Methods that perform I/O retry transient errors. They raise FileError if the file is missing, is archived or access
    is denied, and StorageError for other I/O errors.
    """

    scheme: str  # empty for the local disk
    path: str  # absolute on the local disk, otherwise bucket/key
    account_host: str = ""  # the host of the Azure storage account, if the URI names it

    @classmethod
    def parse(cls, path_or_uri: "str | os.PathLike[str] | Location") -> "Location":
        """Parse a local path or a URI, without I/O.

        Raises:
            EastError: `path_or_uri` is empty, has an unsupported scheme or an invalid bucket, or contains credentials.
        """
        if isinstance(path_or_uri, Location):
            return path_or_uri
        text = os.fspath(path_or_uri)
        if not text:
            raise EastError(f"a path is empty; specify a file, a directory or {SUPPORTED_URIS}")
        match = _URI_PATTERN.fullmatch(text)
        if not match or match[1].lower() == "file":
            return cls("", os.path.abspath(os.path.expanduser(match[2] if match else text)))  # noqa: PTH100, PTH111
        return cls(*parse_object_uri(match[1].lower(), match[2]))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def uri(self) -> str:
        if self.is_local:
            return self.path
        if self.account_host:
            container, separator, key = self.path.partition("/")
            return f"{self.scheme}://{container}@{self.account_host}{separator}{key}"
        return f"{self.scheme}://{self.path}"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return self.with_path(posixpath.dirname(self.path) or self.path)

    @property
    def _backend(self) -> StorageBackend:
        return get_backend(self.scheme, self.account_host)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return self.with_path(f"{self.path.rstrip('/')}/{name}")

    def with_path(self, path: str) -> "Location":
        """Return the location of `path` in the same store."""
        return Location(self.scheme, path, self.account_host)

    def relative_to(self, directory: "Location") -> str:
        """Return the path relative to `directory`, which must be this location or one of its ancestors."""
        return self.path.removeprefix(directory.path).removeprefix("/")

    def resolve(self) -> "Location":
        """Return this location with symlinks resolved. It need not exist."""
        return self.with_path(self.call_with_retry(lambda: os.path.realpath(self.path))) if self.is_local else self

    def call_with_retry(self, operation: Callable[[], T]) -> T:
        """Call an idempotent `operation` on this location, with the retries and errors of the other methods."""
        if "\0" in self.path:
            raise FileError(ErrorCode.NOT_FOUND, f"{self.uri!r}: a path cannot contain a null character")
        return self._backend.call(operation, self.uri)

    def get_type(self) -> PathType | None:
        """Return "file" or "directory", or None if the path does not exist."""
        return self.call_with_retry(lambda: self._backend.get_type(self.path))

    def exists(self) -> bool:
        return self.get_type() is not None

    def is_dir(self) -> bool:
        return self.get_type() == "directory"

    def is_file(self) -> bool:
        return self.get_type() == "file"

    def stat(self) -> FileEntry:
        """Return the size and version of this file, without reading it."""
        return FileEntry(self, *self.call_with_retry(lambda: self._backend.stat(self.path)))

    def open(self) -> BinaryIO:
        """Open the file as a seekable binary stream. A read raises VersionConflictError if an object was replaced."""
        return self.open_file()[0]

    def open_file(self) -> tuple[BinaryIO, FileEntry]:
        """As `open`, with the size and version of the opened file."""
        stream, size, version = self.call_with_retry(lambda: self._backend.open(self.path, self.uri))
        buffer_size = io.DEFAULT_BUFFER_SIZE if self.is_local else 1 << 20
        return io.BufferedReader(stream, buffer_size), FileEntry(self, size, version)

    def open_unbuffered(self) -> io.RawIOBase:
        """As `open`, but each read is one request for exactly the requested bytes."""
        return self.call_with_retry(lambda: self._backend.open(self.path, self.uri))[0]

    def read_bytes(self, max_bytes: int | None = None) -> bytes:
        """Return the file's contents. A file larger than `max_bytes` raises FileError and is not downloaded."""
        return self.read_file(max_bytes)[0]

    def read_file(self, max_bytes: int | None = None) -> tuple[bytes, FileEntry]:
        """As `read_bytes`, with the size and version of the contents that were read."""
        data, version = self.call_with_retry(lambda: self._backend.read(self.path, self.uri, max_bytes))
        return data, FileEntry(self, len(data), version)

    def write_bytes(self, data: bytes) -> None:
        """Create or replace the file atomically, creating parent directories as needed."""
        self.write_file(io.BytesIO(data))

    def write_file(self, source: BinaryIO) -> None:
        """As `write_bytes`, in bounded memory, with the entire contents of the seekable local file `source`."""
        self.call_with_retry(lambda: self._backend.write(self.path, source, None))

    def write_if_unchanged(self, source: BinaryIO, expected: FileEntry | None) -> None:
        """As `write_file`, but raise VersionConflictError unless the file is still `expected`, or absent for None."""
        self.call_with_retry(lambda: self._backend.write(self.path, source, expected.version if expected else ABSENT))

    def delete(self) -> None:
        """Delete the file or symlink, or the directory recursively. A missing path is not an error."""
        self.call_with_retry(lambda: self._backend.delete(self.path))

    def walk(
        self, on_error: ListingErrorHandler | None = None, skip_directory: Callable[["Location"], bool] | None = None
    ) -> Iterator[FileEntry]:
        """Yield every file below this directory, in no particular order and in bounded memory.

        A file yields itself, and a missing path yields nothing. Symlinks are followed, except those that form a loop.

        Args:
            on_error: Called with a subdirectory that cannot be listed and its error, which is then not raised.
            skip_directory: Returns whether to skip a subdirectory. Not called in object stores, which list flat.
        """
        path_type = self.get_type()
        if path_type == "file":
            yield self.stat()
        elif path_type == "directory":
            yield from self._walk_directory(on_error, skip_directory, frozenset())

    def _walk_directory(
        self,
        on_error: ListingErrorHandler | None,
        skip_directory: Callable[["Location"], bool] | None,
        ancestors: frozenset["Location"],
    ) -> Iterator[FileEntry]:
        resolved = self.resolve()
        if resolved in ancestors:
            return
        token = None
        while True:
            try:
                page = self.call_with_retry(partial(self._backend.list_page, self.path, token))
            except FileError as error:
                if not (on_error and ancestors):
                    raise
                on_error(self, error)
                return
            yield from (FileEntry(self.with_path(path), size, version) for path, size, version in page.files)
            for subdirectory in map(self.with_path, page.subdirectories):
                if not (skip_directory and skip_directory(subdirectory)):
                    yield from subdirectory._walk_directory(on_error, skip_directory, ancestors | {resolved})
            if not (token := page.next_token):
                return

    def download(self, local_directory: str | Path) -> None:
        """Copy this file, or the contents of this directory, into `local_directory`."""
        if not self.exists():
            raise FileError(ErrorCode.NOT_FOUND, f"{self}: no such file or directory")
        for file, _, _ in self.walk():
            relative_path = file.relative_to(self) or file.name
            if ".." in relative_path.split("/"):
                raise EastError(f"{file}: a key that contains '..' cannot be copied into a directory; rename it")
            target_path = Path((Location.parse(local_directory) / relative_path).path)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            with file.open() as source, target_path.open("wb") as target:
                shutil.copyfileobj(source, target, COPY_CHUNK_BYTES)

    def upload(self, local_directory: str | Path) -> None:
        """Copy the contents of `local_directory` into this directory. Each file is replaced atomically."""
        source = Location.parse(local_directory)
        for file, _, _ in source.walk():
            with file.open() as stream:
                (self / file.relative_to(source)).write_file(stream)
