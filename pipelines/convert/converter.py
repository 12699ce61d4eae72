"""Conversion of a stream of inputs, on a few threads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from east_core.concurrency import map_with_prefetch
from east_core.detection.rows import Row
from east_core.errors import EastError, ErrorCode, FileError
from east_core.formats.documents import DocumentFormat, build_document, check_rows
from east_core.imaging.limits import Limits
from pipelines.convert.directory import DocumentDirectory, compute_digest
from pipelines.results import InputKey, InputReader
from pipelines.storage import StorageError

_THREAD_COUNT = 4  # a document takes several requests to an object store, or two flushes of a disk


class Status(StrEnum):
    WRITTEN = "written"
    UNCHANGED = "unchanged"
    FAILED = "failed"


class Outcome(NamedTuple):
    key: InputKey
    status: Status
    error: str | None = None


@dataclass(frozen=True)
class _PendingDocument:
    key: InputKey
    rows: list[Row]
    fingerprint: str
    source: bytes | None = None


@dataclass(frozen=True)
class Converter:
    """Writes the documents that are missing from `directory`, or whose rows have changed. Picklable."""

    directory: DocumentDirectory
    upright: bool
    limits: Limits

    def convert_inputs(self, inputs: Iterable[tuple[InputKey, list[Row]]], reader: InputReader) -> Iterator[Outcome]:
        """Yield the outcome of each input, in order. A failure that concerns one input does not affect the others.

        Raises:
            EastError: The rows have no text, or a store is unavailable.
        """
        items = map_with_prefetch(lambda item: self._plan_document(*item, reader), inputs, _THREAD_COUNT)
        items = (self._read_member(item, reader) for item in items)  # on one thread: an archive is read in order
        return map_with_prefetch(partial(self._write_document, reader=reader), items, _THREAD_COUNT)

    @property
    def _needs_source(self) -> bool:
        return self.directory.document_format is DocumentFormat.PDF

    def _plan_document(self, key: InputKey, rows: list[Row], reader: InputReader) -> _PendingDocument | Outcome:
        try:
            check_rows(rows, self.directory.document_format)
            if [row["page"] for row in rows] != list(range(len(rows))):
                raise FileError(ErrorCode.CORRUPT, "its rows are incomplete, or are not sorted by uri, member and page")
            version = reader.check_version(key.uri) if self._needs_source else None
        except FileError as error:
            return _make_failure(key, error)
        fingerprint = compute_digest([rows, version, self.upright])
        if self.directory.is_current(key, fingerprint):
            return Outcome(key, Status.UNCHANGED)
        return _PendingDocument(key, rows, fingerprint)

    def _read_member(self, item: _PendingDocument | Outcome, reader: InputReader) -> _PendingDocument | Outcome:
        if isinstance(item, Outcome) or item.key.member is None or not self._needs_source:
            return item
        try:
            return replace(item, source=reader.read_input(item.key, self.limits))
        except FileError as error:
            return _make_failure(item.key, error)

    def _write_document(self, item: _PendingDocument | Outcome, reader: InputReader) -> Outcome:
        if isinstance(item, Outcome):
            return item
        try:
            source = item.source
            if self._needs_source and source is None:
                source = reader.read_input(item.key, self.limits)
            contents = build_document(
                item.rows, self.directory.document_format, source, upright=self.upright, limits=self.limits
            )
            self.directory.write_document(item.key, item.fingerprint, contents)
        except StorageError:
            raise
        except EastError as error:
            return _make_failure(item.key, error)
        return Outcome(item.key, Status.WRITTEN)


def _make_failure(key: InputKey, error: EastError) -> Outcome:
    return Outcome(key, Status.FAILED, f"{key}: {str(error).removeprefix(f'{key.uri}: ')}")
