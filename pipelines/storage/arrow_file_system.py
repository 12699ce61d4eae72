"""An Arrow file system over `Location`, so that Ray Train and Arrow use the same clients and credentials as east."""

import io
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileSystemHandler, FileType, LocalFileSystem, PyFileSystem

from pipelines.storage.location import Location


def get_arrow_file_system(location: Location) -> FileSystem:
    """Return the file system on which `location.path` is valid. It pickles without credentials."""
    return LocalFileSystem() if location.is_local else PyFileSystem(_LocationHandler(location))


@FileSystemHandler.register
class _LocationHandler:
    """Reads, lists and writes small files. Appending, moving and copying are not implemented."""

    def __init__(self, location: Location) -> None:
        self._location = location

    def get_type_name(self) -> str:
        return self._location.scheme

    def normalize_path(self, path: str) -> str:
        return path

    def create_dir(self, path: str, recursive: bool) -> None:
        """Do nothing: a write creates its prefix."""

    def get_file_info(self, paths: list[str]) -> list[FileInfo]:
        file_types = {"file": FileType.File, "directory": FileType.Directory, None: FileType.NotFound}
        return [FileInfo(path, file_types[self._location.with_path(path).get_type()]) for path in paths]

    def get_file_info_selector(self, selector: FileSelector) -> list[FileInfo]:
        directory, infos = self._location.with_path(selector.base_dir.rstrip("/")), {}
        for file, size, _ in directory.walk():
            child = directory / file.relative_to(directory).partition("/")[0]
            if selector.recursive or child == file:
                infos[file] = FileInfo(file.path, FileType.File, size=size)
            else:
                infos[child] = FileInfo(child.path, FileType.Directory)
        return list(infos.values())

    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(self._location.with_path(path).open(), "r")

    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        return pa.PythonFile(_UploadBuffer(self._location.with_path(path)), "w")

    def delete_file(self, path: str) -> None:
        self._location.with_path(path).delete()

    open_input_stream, delete_dir = open_input_file, delete_file


class _UploadBuffer(io.BytesIO):
    def __init__(self, location: Location) -> None:
        self._location = location

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            self._location.write_bytes(data)
