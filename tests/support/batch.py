"""Inputs for `east batch`, and helpers that read its output."""

import ctypes
import errno
import functools
import io
import json
import os
import tarfile
import time
import zipfile
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from east_core import Detector
from pipelines.storage import Location
from pipelines.storage.arrow_file_system import get_arrow_file_system
from pipelines.storage.backends import local
from tests.support.pages import WORDS, RenderedPage, encode_pil_image


@functools.cache
def make_word_image(index):
    """Return a PNG with one word, whose width is 160 + `index`."""
    return encode_pil_image(RenderedPage(160 + index, 64).line(10, 10, 32, [WORDS[index % len(WORDS)]]).image, "PNG")


def write_files(directory, files):
    for name, data in files.items():
        (Location.parse(directory) / name).write_bytes(data)
    return directory


def make_word_images(count, prefix=""):
    return {f"{prefix}{index:03}.png": make_word_image(index) for index in range(count)}


def make_tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def make_parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def make_shard(name, indexes):
    """Return a shard, in the format of `name`, whose members have the same names in any order of `indexes`."""
    members = {f"{index}.png": make_word_image(index) for index in indexes}
    if name.endswith(".parquet"):
        return make_parquet({"id": list(members), "image": list(members.values())}, row_group_size=2)
    return (make_zip if name.endswith(".zip") else make_tar)(members | {"labels.json": b"{}"})


def overwrite_keeping_version(path, data):
    """Replace a local file's contents with `data` of the same size, and restore its modification time."""
    status = path.stat()
    assert len(data) == status.st_size
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextmanager
def fail_reads(should_fail):
    """Raise EIO from each read of a local file for which `should_fail(path, offset)` is true."""

    class FailingFile(io.FileIO):
        def readinto(self, buffer):
            self._check_read()
            return super().readinto(memoryview(buffer)[:512])  # short reads, so that a failure can come mid-file

        def readall(self):
            self._check_read()
            return super().readall()

        def _check_read(self):
            if should_fail(self.name, self.tell()):
                raise OSError(errno.EIO, os.strerror(errno.EIO))

    with mock.patch.object(local, "_LocalFile", type("LocalFile", (local._LocalFile, FailingFile), {})):
        yield


def read_rows(output):
    """Return the output's rows as pyarrow reads them, sorted by URI, member and page."""
    location = Location.parse(output)
    rows = pyarrow.dataset.dataset(location.path, filesystem=get_arrow_file_system(location)).to_table()
    return sorted(rows.to_pylist(), key=lambda row: (row["uri"], row["member"] or "", row["page"] or 0))


def read_summary(output):
    return json.loads((Location.parse(output) / "_summary.json").read_bytes())


def list_file_names(output):
    """Return the names of the files directly in `output`."""
    location = Location.parse(output)
    return {file.name for file, _, _ in location.walk() if file.parent == location}


def list_part_names(output):
    return sorted(name for name in list_file_names(output) if name.startswith("part-"))


def find_duplicate_rows(rows):
    counts = Counter((row["uri"], row["member"], row["page"]) for row in rows)
    return [key for key, count in counts.items() if count > 1]


class UnreliableRecognizer:
    """Reads with a low score, and raises on a dark page."""

    def __call__(self, crops, script):
        if any(crop.mean() < 100 for crop in crops):
            raise RuntimeError("out of memory")
        return [("word", 0.05)] * len(crops)


class CachingDetector(Detector):
    """Process each distinct content once."""

    def __init__(self):
        super().__init__(threads=1)
        self._get_rows = functools.cache(lambda content: list(Detector.rows(self, content)))

    def rows(self, source, uri=None, member=None):
        return [row | {"uri": uri, "member": member} for row in self._get_rows(source)]


class FaultInjectingDetector(Detector):
    """Crash, hang, exhaust memory or raise, as selected by the file's content."""

    @classmethod
    def create_warmed_up(cls):
        detector = cls(threads=1)
        detector.engine.concurrency = 3  # several files at once, as on a GPU
        detector.warm_up()
        return detector

    def rows(self, source, uri=None, member=None, options=None):
        if source == b"crash":
            ctypes.string_at(0)
        elif source == b"hang":
            ctypes.PyDLL(None).sleep(3600)  # with the GIL held
        elif source == b"allocate":
            _allocation = b"x" * 1_200_000_000
            time.sleep(3600)
        elif source == b"raise":
            raise RuntimeError("CUDA error")
        return super().rows(source, uri, member, options)
