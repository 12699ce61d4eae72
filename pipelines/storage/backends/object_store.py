"""What all object stores have in common: retries, directories as key prefixes, and streams of range requests."""

import io
import ssl
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import tenacity

from east_core.errors import ErrorCode, FileError
from pipelines.redaction import redact
from pipelines.storage.backends import base
from pipelines.storage.backends.base import ListingPage, PathType, StorageBackend, StorageError, T, VersionConflictError

RETRY_TIMEOUT_S = 60.0  # a store that fails for this long is reported as unavailable

StoredObject = tuple[str, int, str | None]  # the key, size and version; a directory's marker object has no version


class _TransientError(StorageError):
    """A failure that a retry may resolve."""


class ObjectStoreBackend(StorageBackend):
    """A subclass makes the requests with its vendor's SDK, whose own retries are off."""

    sdk_errors: tuple[type[Exception], ...]

    @abstractmethod
    def get_error_status(self, error: Exception) -> tuple[int | None, str | None]:
        """Return the HTTP status and the store's error code of an SDK error. Missing credentials have status 401."""

    @abstractmethod
    def stat_object(self, bucket: str, key: str) -> StoredObject: ...

    @abstractmethod
    def list_objects(self, bucket: str, prefix: str, count: int, token: Any) -> tuple[list[StoredObject], Any]:
        """Return up to `count` objects whose keys start with `prefix`, in key order, and the next page's token."""

    @abstractmethod
    def read_range(self, bucket: str, key: str, version: str, offset: int, count: int) -> bytes:
        """Return `count` bytes from `offset`, or fail with status 412 if the object does not have `version`."""

    @abstractmethod
    def delete_object(self, bucket: str, key: str) -> None: ...

    def call(self, operation: Callable[[], T], uri: str) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            wait=tenacity.wait_random_exponential(multiplier=0.2, max=5),
            stop=tenacity.stop_after_delay(RETRY_TIMEOUT_S),
            reraise=True,
        )
        return retrying(self._call_once, operation, uri)

    def _call_once(self, operation: Callable[[], T], uri: str) -> T:
        request_errors: tuple[type[Exception], ...] = (OSError, *self.sdk_errors)
        try:
            return operation()
        except request_errors as error:
            status, code = self.get_error_status(error)
            if code in ("InvalidObjectState", "BlobArchived"):
                message = f"{uri}: the object is in an archive storage class; restore it first"
                raise FileError(ErrorCode.UNREADABLE, message) from error
            if status == 412 or code == "BlobAlreadyExists":
                raise VersionConflictError(f"{uri} was changed by another process") from error
            if status in (401, 403):
                message = f"{uri}: access denied; check the credentials and the bucket's policy"
                raise FileError(ErrorCode.FORBIDDEN, message) from error
            if status == 404 or isinstance(error, FileNotFoundError):
                noun = "bucket" if code in ("NoSuchBucket", "ContainerNotFound") else "file"
                raise FileError(ErrorCode.NOT_FOUND, f"{uri}: no such {noun}") from error
            cause = redact(str(error)).strip().partition("\n")[0]  # Azure's URLs contain the SAS token
            if _is_certificate_error(error):
                raise StorageError(f"{uri}: {cause}; set AWS_CA_BUNDLE or REQUESTS_CA_BUNDLE to its CA") from error
            raise _TransientError(f"{uri}: {cause}") from error

    def get_type(self, path: str) -> PathType | None:
        bucket, key = split_path(path)
        size = None
        is_forbidden = False
        try:
            size, _ = self._call_once(partial(self.stat, path), path)
        except FileError as error:
            is_forbidden = error.code is ErrorCode.FORBIDDEN
        if size:  # an empty object may be the marker of a directory
            return "file"
        try:
            if next(self._iter_objects(bucket, f"{path}/".partition("/")[2], 1), None) or not key:
                return "directory"
            # A role that is limited to `team/*` gets 403 for the key `team`, and may get it for any missing key.
            if is_forbidden and self._is_key_listed(bucket, key):
                self.stat(path)
        except self.sdk_errors as error:
            if self.get_error_status(error)[0] != 404:  # no such bucket
                raise
        return None if size is None else "file"

    def _is_key_listed(self, bucket: str, key: str) -> bool:
        with suppress(FileError):
            objects, _ = self._call_once(partial(self.list_objects, bucket, key, 1, None), f"{bucket}/{key}")
            return any(listed_key == key for listed_key, _, _ in objects)
        return False

    def stat(self, path: str) -> tuple[int, str]:
        _, size, version = self.stat_object(*split_object_path(path))
        if version is None:
            raise FileNotFoundError(path)
        return size, version

    def list_page(self, directory: str, token: Any) -> ListingPage:
        bucket, prefix = split_path(f"{directory}/")
        objects, next_token = self.list_objects(bucket, prefix, base.MAX_PAGE_ENTRIES, token)
        files = [(f"{bucket}/{key}", size, version) for key, size, version in objects if version and key[-1] != "/"]
        return ListingPage(files, [], next_token)

    def _iter_objects(self, bucket: str, prefix: str, page_size: int) -> Iterator[StoredObject]:
        objects, token = self.list_objects(bucket, prefix, page_size, None)
        yield from objects
        while token:
            objects, token = self.list_objects(bucket, prefix, page_size, token)
            yield from objects

    def open(self, path: str, uri: str) -> tuple[io.RawIOBase, int, str]:
        size, version = self.stat(path)

        def read_range(offset: int, count: int) -> bytes:
            return self.call(partial(self.read_range, *split_path(path), version, offset, count), uri)

        return _ObjectReader(size, read_range), size, version

    def read(self, path: str, uri: str, max_bytes: int | None) -> tuple[bytes, str]:
        stream, size, version = self.open(path, uri)
        base.check_size(uri, size, max_bytes)
        return stream.readall(), version

    def delete(self, path: str) -> None:
        bucket, key = split_path(path)
        path_type = self.get_type(path)
        keys = [key] if path_type else []
        if path_type == "directory":
            keys += [child_key for child_key, _, _ in self._iter_objects(bucket, f"{key}/", base.MAX_PAGE_ENTRIES)]
        for object_key in reversed(keys):  # a hierarchical namespace deletes only empty directories
            try:
                self._call_once(partial(self.delete_object, bucket, object_key), f"{bucket}/{object_key}")
            except FileError as error:
                is_directory_marker = path_type == "directory" and object_key == key  # outside a role's prefix
                if error.code is not ErrorCode.NOT_FOUND and not is_directory_marker:
                    raise


class _ObjectReader(io.RawIOBase):
    """A seekable stream over one version of an object. Each read is one request."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._size, self._read_range, self._position = size, read_range, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(f"negative seek position {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        remaining_bytes = self._size - self._position
        count = remaining_bytes if size is None or size < 0 else min(size, remaining_bytes)
        data = self._read_range(self._position, count) if count > 0 else b""  # an empty range would get status 416
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    readall = read


def split_path(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    return bucket, key


def split_object_path(path: str) -> tuple[str, str]:
    """Return the bucket and the key of an object. Raises FileNotFoundError if `path` is only a bucket."""
    bucket, key = split_path(path)
    if not key:
        raise FileNotFoundError(path)
    return bucket, key


def iter_chunks(source: BinaryIO) -> Iterator[bytes]:
    source.seek(0)
    while chunk := source.read(base.COPY_CHUNK_BYTES):
        yield chunk


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
