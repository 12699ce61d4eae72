"""Uniform access, by relative path, to the files of a directory, a zip archive or a prefix in a bucket."""

import uuid
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from east_core.concurrency import map_with_prefetch
from east_core.datasets.annotations import LabelFile
from east_core.errors import EastError, ErrorCode, FileError
from east_core.imaging.limits import Limits
from pipelines.storage.location import Location
from pipelines.storage.zip_archives import open_zip

MAX_CONCURRENT_REQUESTS = 16  # reading small objects is bound by latency


@dataclass(frozen=True)
class DirectorySource:
    """The files below a directory."""

    location: Location

    def __str__(self) -> str:
        return self.location.uri

    def list_paths(self) -> list[str]:
        """Return the sorted relative paths of the files, excluding hidden files and macOS metadata."""
        return _sort_visible_paths([file.relative_to(self.location) for file, _, _ in self.location.walk()])

    def uri(self, path: str) -> str:
        """Return the URI of the file at the relative `path`."""
        return (self.location / path).uri

    def read(self, path: str) -> bytes:
        """Return the contents of the file at the relative `path`.

        Raises:
            FileError: The file is unreadable, or larger than the default `Limits.max_bytes`.
        """
        return (self.location / path).read_bytes(Limits().max_bytes)


@dataclass(frozen=True)
class SingleFileSource(DirectorySource):
    """Only the file `name` in the directory `location`."""

    name: str

    def __str__(self) -> str:
        return self.uri(self.name)

    def list_paths(self) -> list[str]:
        return [self.name]


@dataclass(frozen=True)
class ZipSource(DirectorySource):
    """The members of a zip archive, which is neither extracted nor downloaded as a whole."""

    cache_key: uuid.UUID = field(default_factory=uuid.uuid4)
    """Unique for each instance, so that a long-lived worker never uses the cached index of a replaced archive."""

    def list_paths(self) -> list[str]:
        members = _open_archive(self).infolist()
        return _sort_visible_paths([member.filename for member in members if not member.is_dir()])

    def read(self, path: str) -> bytes:
        archive = _open_archive(self)
        try:
            Limits().check_bytes(archive.getinfo(path).file_size)
            return archive.read(path)
        except FileError as error:
            raise FileError(error.code, f"{self.uri(path)}: {error}") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # RuntimeError: encrypted, Deflate64
            raise FileError(ErrorCode.CORRUPT, f"{self.uri(path)}: cannot be extracted ({error})") from error


def open_file_source(uri: str) -> DirectorySource:
    """Return the source for a directory, a `.zip` file or any other single file.

    Raises:
        EastError: `uri` does not exist.
    """
    location = Location.parse(uri)
    if not location.exists():
        raise EastError(f"{location}: no such file or directory")
    if location.is_dir():
        return DirectorySource(location)
    if location.name.lower().endswith(".zip"):
        return ZipSource(location)
    return SingleFileSource(location.parent, location.name)


def read_label_files(source: DirectorySource, suffixes: tuple[str, ...]) -> Iterator[LabelFile]:
    """Read the files of `source` that have one of the lowercase `suffixes`. A single file may have any suffix.

    Raises:
        EastError: No file matches.
    """
    is_single_file = isinstance(source, SingleFileSource)
    paths = [path for path in source.list_paths() if is_single_file or path.lower().endswith(suffixes)]
    if not paths:
        raise EastError(f"{source} contains no {' or '.join(suffixes)} files; check the path and the format")

    def read_label_file(path: str) -> LabelFile:
        return LabelFile(path, source.uri(path), source.read(path))

    if source.location.is_local:
        return map(read_label_file, paths)
    return map_with_prefetch(read_label_file, paths, MAX_CONCURRENT_REQUESTS)


@lru_cache(maxsize=2)
def _open_archive(source: ZipSource) -> zipfile.ZipFile:
    """Open the archive. Cached across tasks, because reading the index of a large zip takes longer than a task."""
    try:
        return open_zip(source.location.open())
    except zipfile.BadZipFile as error:
        raise EastError(f"{source} is a truncated or invalid zip archive; download or create it again") from error


def _sort_visible_paths(paths: list[str]) -> list[str]:
    """Sort `paths`, excluding those with a hidden or `__MACOSX` component."""
    return sorted(
        path
        for path in paths
        if not any(part.startswith((".", "__MACOSX")) and part != "." for part in path.split("/"))
    )
