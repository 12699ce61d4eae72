"""The local disk. A file's version is its modification time."""

import errno
import fcntl
import io
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from east_core.errors import ErrorCode, FileError
from pipelines.storage.backends import base
from pipelines.storage.backends.base import ListingPage, PathType, StorageBackend, StorageError, T, VersionConflictError

LOCK_FILE = "_LOCK"  # in each directory that has conditional writes


class LocalBackend(StorageBackend):
    @staticmethod
    def call(operation: Callable[[], T], uri: str) -> T:
        try:
            return operation()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            raise FileError(ErrorCode.NOT_FOUND, f"{uri}: no such file") from error
        except PermissionError as error:
            raise FileError(ErrorCode.FORBIDDEN, f"{uri}: access denied; check its permissions") from error
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
                raise FileError(ErrorCode.UNREADABLE, f"{uri}: {error.strerror}") from error
            raise StorageError(f"{uri}: {error.strerror or error}") from error

    def get_type(self, path: str) -> PathType | None:
        if not Path(path).exists():
            return None
        return "directory" if Path(path).is_dir() else "file"

    def stat(self, path: str) -> tuple[int, str]:
        status = os.stat(path)  # noqa: PTH116 - constructing a Path would double the time
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(path)
        return status.st_size, str(status.st_mtime_ns)

    def list_page(self, directory: str, token: Any) -> ListingPage:
        entries = token or os.scandir(directory)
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

    def open(self, path: str, uri: str) -> tuple[io.RawIOBase, int, str]:
        file = _LocalFile(path)
        status = os.fstat(file.fileno())
        return file, status.st_size, str(status.st_mtime_ns)

    def read(self, path: str, uri: str, max_bytes: int | None) -> tuple[bytes, str]:
        file, size, version = self.open(path, uri)
        with file:
            base.check_size(uri, size, max_bytes)
            return file.readall(), version

    def write(self, path: str, source: BinaryIO, expected_version: str | None) -> None:
        source.seek(0)
        target_path = Path(path)
        if target_path.is_char_device() or target_path.is_fifo():  # a rename would replace /dev/null itself
            with target_path.open("wb") as file:
                shutil.copyfileobj(source, file)
            return
        target_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target_path.with_name(base.make_temporary_name())
        try:
            with temporary_path.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            if expected_version is None:
                temporary_path.replace(target_path)
            else:
                _rename_if_unchanged(temporary_path, target_path, expected_version)
        finally:
            temporary_path.unlink(missing_ok=True)

    def delete(self, path: str) -> None:
        if Path(path).is_dir() and not Path(path).is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            Path(path).unlink(missing_ok=True)


class _LocalFile(io.FileIO):
    """Raises no OSError, which `tarfile`, `zipfile` and Arrow would report as a corrupt file."""

    def readinto(self, buffer: Any) -> int | None:
        return LocalBackend.call(partial(super().readinto, buffer), str(self.name))

    def readall(self) -> bytes:
        return LocalBackend.call(super().readall, str(self.name))


def _rename_if_unchanged(source_path: Path, target_path: Path, expected_version: str) -> None:
    with suppress(PermissionError):  # the kernel's coarse clock could give two writes the same version
        os.utime(source_path, ns=(time.time_ns(), time.time_ns()))
    with target_path.with_name(LOCK_FILE).open("a") as lock:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        version = base.ABSENT
        with suppress(FileNotFoundError), target_path.open() as target:  # opening revalidates an NFS client's cache
            version = str(os.fstat(target.fileno()).st_mtime_ns)
        if version != expected_version:
            raise VersionConflictError(f"{target_path} was changed by another process")
        source_path.replace(target_path)
