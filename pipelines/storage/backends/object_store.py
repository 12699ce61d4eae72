"""The operations that Arrow implements in the same way for all object stores."""

import io
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import pyarrow.fs
from pyarrow.fs import FileType

from pipelines.storage.backends.base import COPY_CHUNK_BYTES, PathType, StorageBackend, check_size
from pipelines.storage.backends.object_reader import ObjectReader, RemoteObject

_PATH_TYPES: dict[FileType, PathType] = {FileType.File: "file", FileType.Directory: "directory"}


class ObjectStoreBackend(StorageBackend):
    def __init__(self, file_system: pyarrow.fs.FileSystem) -> None:
        self._file_system = file_system

    @property
    def fs(self) -> pyarrow.fs.FileSystem:
        return self._file_system

    def get_type(self, path: str) -> PathType | None:
        return _PATH_TYPES.get(self.fs.get_file_info(path).type)

    def open(self, path: str, uri: str) -> io.RawIOBase:
        return ObjectReader(self._open_object(path), uri)

    def read(self, path: str, uri: str, max_bytes: int | None) -> bytes:
        size, read_range = self._open_object(path)
        check_size(uri, size, max_bytes)
        return read_range(size, 0) if size else b""

    def _open_object(self, path: str) -> RemoteObject:
        file = self.fs.open_input_file(path)
        return RemoteObject(file.size(), file.read_at)

    def write(self, path: str, source: BinaryIO) -> None:
        # Arrow commits a stream when it is closed, even by an exception. Signal handlers run only on the main thread,
        # so on another thread a KeyboardInterrupt between `open` and `write` cannot commit an empty object.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(self._upload, path, source).result()

    def _upload(self, path: str, source: BinaryIO) -> None:
        write_stream(self.fs, path, source)


def write_stream(file_system: pyarrow.fs.FileSystem, path: str, source: BinaryIO) -> None:
    """Copy the entire `source` to `path` unchanged; by default Arrow would compress a path that ends in `.gz`."""
    source.seek(0)
    with file_system.open_output_stream(path, compression=None) as stream:
        while chunk := source.read(COPY_CHUNK_BYTES):
            stream.write(chunk)
            if len(chunk) == COPY_CHUNK_BYTES:
                stream.flush()  # otherwise background uploads buffer without bound
