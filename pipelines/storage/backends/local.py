"""The local disk. A file's version is its modification time."""

import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pipelines.storage.backends import base
from pipelines.storage.backends.base import ListingPage, PathType, StorageBackend, check_size, make_temporary_name

if TYPE_CHECKING:
    import pyarrow.fs


class LocalBackend(StorageBackend):
    @property
    def fs(self) -> "pyarrow.fs.FileSystem":
        import pyarrow.fs

        return pyarrow.fs.LocalFileSystem()

    def get_type(self, path: str) -> PathType | None:
        if not Path(path).exists():
            return None
        return "directory" if Path(path).is_dir() else "file"

    def stat(self, path: str) -> tuple[int, str]:
        status = os.stat(path)  # noqa: PTH116 - constructing a Path would double the time
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, "is a directory")
        return status.st_size, str(status.st_mtime_ns)

    def list_page(self, directory: str, token: Any) -> ListingPage:
        entries = token or _iter_entries(directory)
        page_entries = list(islice(entries, base.MAX_PAGE_ENTRIES))
        page = ListingPage([], [], entries if len(page_entries) == base.MAX_PAGE_ENTRIES else None)
        for entry in page_entries:
            try:
                status = entry.stat()
            except OSError:  # such as a broken symlink: list it, so that reading it reports the error
                page.files.append((entry.path, 0, ""))
                continue
            if stat.S_ISDIR(status.st_mode):
                page.subdirectories.append(entry.path)
            elif stat.S_ISREG(status.st_mode):
                page.files.append((entry.path, status.st_size, str(status.st_mtime_ns)))
        return page

    def open(self, path: str, uri: str) -> io.FileIO:
        return io.FileIO(path)

    def read(self, path: str, uri: str, max_bytes: int | None) -> bytes:
        with self.open(path, uri) as file:
            check_size(uri, os.fstat(file.fileno()).st_size, max_bytes)
            return file.readall()

    def write(self, path: str, source: BinaryIO) -> None:
        source.seek(0)
        target_path = Path(path)
        if target_path.is_char_device() or target_path.is_fifo():  # a rename would replace /dev/null itself
            with target_path.open("wb") as file:
                shutil.copyfileobj(source, file)
            return
        target_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target_path.with_name(make_temporary_name())
        try:
            with temporary_path.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def delete(self, path: str) -> None:
        if Path(path).is_dir() and not Path(path).is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            Path(path).unlink(missing_ok=True)


def _iter_entries(directory: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        yield from entries
