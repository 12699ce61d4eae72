"""The reader of stored result rows, in a batch output or a JSON Lines file, and of the inputs that they describe.

`list_result_chunks` splits the rows into picklable chunks, which can be read in any order and in any process. All rows
of one input are in one chunk. Arrow is imported on demand, because east-lite reads JSON Lines without it.
"""

import codecs
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, NotRequired, get_type_hints

from pydantic import Base64Bytes, FiniteFloat, TypeAdapter, ValidationError, conlist
from typing_extensions import TypedDict

from east_core.detection.rows import Detection, Row
from east_core.errors import EastError, ErrorCode, FileError, format_validation_error
from east_core.imaging.limits import Limits
from pipelines.storage import FileEntry, Location, StorageError
from pipelines.storage.output_formats import FIRST_RELEASE_ROW_FIELDS
from pipelines.storage.zip_archives import repair_member_name

if TYPE_CHECKING:
    import pyarrow as pa

    from pipelines.batch.config import Columns

JSON_CHUNK_BYTES = 16 << 20
_TABLE_ROWS = 256
_get_input_key = itemgetter("uri", "member")


def _make_stored_type(row_type: type, required_fields: Collection[str], **field_types: Any) -> Any:
    """Return the TypedDict `row_type` with `field_types`, and with all but the `required_fields` optional."""
    fields = get_type_hints(row_type) | field_types
    for name in fields.keys() - required_fields:
        fields[name] = NotRequired[fields[name] | None]
    return TypedDict(f"Stored{row_type.__name__}", fields)  # type: ignore[operator]


_Quad = conlist(conlist(FiniteFloat, min_length=2, max_length=2), min_length=4, max_length=4)
_StoredDetection = _make_stored_type(Detection, {"quad", "score", "line"}, quad=_Quad, crop=Base64Bytes)
_ROW_ADAPTER = TypeAdapter(_make_stored_type(Row, FIRST_RELEASE_ROW_FIELDS, detections=list[_StoredDetection]))  # type: ignore[valid-type]
_NULL_ROW = dict.fromkeys(Row.__annotations__)


class InputKey(NamedTuple):
    """Identifies a file, or a member of a shard."""

    uri: str
    member: str | None = None
    occurrence: int = 0
    """The number of earlier inputs with the same `uri` and `member`, such as Parquet rows with one id."""

    def __str__(self) -> str:
        return self.uri if self.member is None else f"{self.uri}, member {self.member}"


def group_rows_by_input(rows: Iterable[Row]) -> Iterator[tuple[InputKey, list[Row]]]:
    """Yield each input with its rows, which must be consecutive and in page order."""
    occurrences: Counter[tuple[str, str | None]] = Counter()
    for (uri, member), same_name_rows in groupby(rows, key=_get_input_key):
        inputs: list[list[Row]] = []
        for row in same_name_rows:
            if not inputs or not row["page"]:
                inputs.append([])
            inputs[-1].append(row)
        for input_rows in inputs:
            yield InputKey(uri, member, occurrences[uri, member]), input_rows
            occurrences[uri, member] += 1


class ResultChunk(ABC):
    """Some of the stored rows. Every method reads in bounded memory, and raises EastError for invalid contents."""

    size: int
    """In bytes, as stored."""

    @abstractmethod
    def iter_rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        """Yield the rows in stored order, with at least the `columns`. An optional field may be missing or None."""

    @abstractmethod
    def iter_tables(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        """Yield the rows in small tables with the `columns` of RESULT_SCHEMA, by default all."""

    @abstractmethod
    def open_input_reader(self) -> "InputReader":
        """Return the reader of the inputs that the rows describe."""

    def iter_inputs(self) -> Iterator[tuple[InputKey, list[Row]]]:
        """Yield each input file or archive member with its rows."""
        return group_rows_by_input(self.iter_rows())


@dataclass(frozen=True)
class ParquetChunk(ResultChunk):
    """One part of a batch output."""

    file: Location
    size: int

    def open_input_reader(self) -> "InputReader":
        return _PartInputReader(self.file)

    def iter_rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        for table in self.iter_tables(columns):
            yield from table.to_pylist()

    def iter_tables(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        from east_core.detection.result_schema import RESULT_SCHEMA

        schema = pa.schema(RESULT_SCHEMA.field(name) for name in columns or RESULT_SCHEMA.names)
        try:
            with self.file.open() as stream:
                part = pq.ParquetFile(stream, pre_buffer=False)
                stored_columns = [name for name in schema.names if name in part.schema_arrow.names]
                for batch in part.iter_batches(_TABLE_ROWS, columns=stored_columns, use_threads=False):
                    arrays = [
                        batch[field.name].cast(field.type)
                        if field.name in stored_columns
                        else pa.nulls(len(batch), field.type)
                        for field in schema
                    ]
                    yield pa.table(arrays, schema=schema)
        except pa.ArrowException as error:
            raise EastError(f"{self.file} is corrupt or was replaced during the read: {error}") from error


@dataclass(frozen=True)
class JsonLinesChunk(ResultChunk):
    """The lines of a JSON Lines file in the `size` bytes from the offset `start`."""

    file: Location
    start: int
    size: int

    def open_input_reader(self) -> "InputReader":
        return InputReader(Path(self.file.path).stat().st_mtime_ns if self.file.is_local else None)

    def iter_rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        with self.file.open() as stream:
            for offset, row in _iter_json_rows(self.file, stream, self.start):
                if offset >= self.start + self.size:
                    return
                yield row

    def iter_tables(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        from east_core.detection.result_schema import rows_to_table

        rows = map(_escape_uri, self.iter_rows())
        while batch := list(islice(rows, _TABLE_ROWS)):
            table = rows_to_table(batch)
            yield table.select(columns or table.column_names)


class InputReader(AbstractContextManager):
    """Reads the inputs that rows describe. Files may be read concurrently, but members from one thread only.

    Args:
        rows_time_ns: When the rows were written. A local file that has changed since then is rejected.
    """

    def __init__(self, rows_time_ns: int | None = None) -> None:
        self._rows_time_ns = rows_time_ns
        self._shard_uri: str | None = None
        self._members: Generator[tuple[InputKey, bytes | FileError | None], None, None] | None = None

    def __exit__(self, *exception_info: object) -> None:
        if self._members:
            self._members.close()

    def check_version(self, uri: str) -> str:
        """Return the current version of the file `uri`. Raises FileError if it is gone or has changed."""
        with _translate_disk_errors(location := self._get_location(uri)):
            entry = location.stat()
        self._check_unchanged(uri, entry)
        return f"{entry.size} {entry.version}"

    def read_input(self, key: InputKey, limits: Limits = Limits()) -> bytes:
        """Return the contents of an input. The members of a shard take one pass if they are requested in row order.

        Raises:
            FileError: The input is gone, is unreadable, or has changed since its rows were made.
        """
        with _translate_disk_errors(location := self._get_location(key.uri)):
            content = location.read_bytes(limits.max_bytes) if key.member is None else self._read_member(key, limits)
        self.check_version(key.uri)  # after the read, so that it also covers a change during it
        return content

    def _read_member(self, key: InputKey, limits: Limits) -> bytes:
        keys = {key, key._replace(member=repair_member_name(key.member or ""))}  # as release 0.2.0 misread zip names
        for is_retry in False, True:  # from the current position, then from the start
            if is_retry or self._members is None or self._shard_uri != key.uri:
                self._shard_uri, self._members = key.uri, self._iter_members(key.uri, limits)
            for member_key, content in self._members:
                if member_key in keys and isinstance(content, FileError):
                    raise content
                if member_key in keys and isinstance(content, bytes):
                    return content
        raise FileError(ErrorCode.NOT_FOUND, "the shard has no such image; detect it again")

    def _iter_members(
        self, uri: str, limits: Limits
    ) -> Generator[tuple[InputKey, bytes | FileError | None], None, None]:
        from pipelines.batch.inputs.shards import read_shard

        occurrences: Counter[str] = Counter()
        with self._get_location(uri).open() as stream:
            for name, content, _ in read_shard(uri, stream, self._get_columns(), limits):
                if content is not None:
                    yield InputKey(uri, name, occurrences[name]), content
                    occurrences[name] += 1

    def _get_columns(self) -> "Columns":
        from pipelines.batch.config import Columns

        return Columns()

    def _get_location(self, uri: str) -> Location:
        return Location.parse(uri)

    def _check_unchanged(self, uri: str, entry: FileEntry) -> None:
        # The change time, because a replaced file may have any modification time.
        if (
            self._rows_time_ns
            and entry.location.is_local
            and Path(entry.location.path).stat().st_ctime_ns > self._rows_time_ns
        ):
            message = "the file has changed since its rows were made; detect it again"
            raise FileError(ErrorCode.UNREADABLE, f"{message}, or touch the results if it was only copied")


class _PartInputReader(InputReader):
    """Compares each input with the version that the batch output's `part` has recorded."""

    def __init__(self, part: Location) -> None:
        from pipelines.batch.state.reader import read_columns, read_part

        super().__init__()
        self._columns = read_columns(part.parent)
        self._entries = {entry.row_uri: entry for entry in read_part(part).read_entries() if entry}

    def _get_columns(self) -> "Columns":
        return self._columns

    def _get_location(self, uri: str) -> Location:
        """A row's `uri` has the bytes of a local name escaped if they are not UTF-8."""
        return Location.parse(self._entries[uri].uri if uri in self._entries else uri)

    def _check_unchanged(self, uri: str, entry: FileEntry) -> None:
        from pipelines.batch.state.migration import has_changed

        if uri in self._entries and has_changed(self._entries[uri], entry):
            raise FileError(
                ErrorCode.UNREADABLE, "the file has changed since its rows were made; run `east batch` again"
            )


@contextmanager
def _translate_disk_errors(location: Location) -> Iterator[None]:
    """An I/O error of a local file concerns that file only, unlike an unavailable object store."""
    try:
        yield
    except StorageError as error:
        if not location.is_local:
            raise
        raise FileError(ErrorCode.UNREADABLE, str(error)) from error


def list_result_chunks(results: Location) -> Sequence[ResultChunk]:
    """Return the chunks of `results`, a batch output directory or a JSON Lines file.

    Raises:
        EastError: `results` is missing, is neither of those, or has no rows.
    """
    path_type = results.get_type()
    if path_type is None:
        raise EastError(f"{results}: no such file or directory")
    chunks = _list_parts(results) if path_type == "directory" else _split_json_lines(results)
    if not chunks:
        raise EastError(f"{results} has no result rows; give the output of `east batch` or of `east detect -o`")
    return chunks


def _list_parts(directory: Location) -> Sequence[ResultChunk]:
    if not (directory / "_job.json").is_file():
        return []
    return [
        ParquetChunk(file, size)
        for file, size, _ in sorted(directory.walk())
        if file.relative_to(directory).startswith("part-") and file.name.endswith(".parquet")
    ]


def _split_json_lines(file: Location) -> Sequence[ResultChunk]:
    """Cut `file` about every JSON_CHUNK_BYTES, where the rows of another input begin."""
    file_size = file.stat().size
    with file.open() as stream:
        boundaries = [offset for offset, _ in islice(_iter_json_rows(file, stream, 0), 1)]
        while boundaries and boundaries[-1] < file_size:
            stream.seek(boundaries[-1] + JSON_CHUNK_BYTES)
            stream.readline()  # the rest of a line
            inputs = groupby(_iter_json_rows(file, stream, stream.tell()), key=lambda entry: _get_input_key(entry[1]))
            input_offsets = (next(entries)[0] for _, entries in inputs)
            next(input_offsets, None)  # this input may have begun before the cut
            boundaries.append(next(input_offsets, file_size))
    return [JsonLinesChunk(file, start, stop - start) for start, stop in pairwise(boundaries)]


def _iter_json_rows(file: Location, stream: BinaryIO, offset: int) -> Iterator[tuple[int, Row]]:
    """Yield each row from the byte `offset` on, with its own offset."""
    stream.seek(offset)
    for line in stream:
        if content := line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                row = _NULL_ROW | _ROW_ADAPTER.validate_python(json.loads(content.decode()))
            except ValueError as error:
                cause = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
                raise EastError(
                    f"{file}, line {_find_line_number(stream, offset)}: expected a result row of `east detect` "
                    f"as one line of UTF-8 JSON ({cause[:200]})"
                ) from error
            yield offset, row
        offset += len(line)


def _find_line_number(stream: BinaryIO, offset: int) -> int:
    stream.seek(0)
    line_number = 1
    while stream.tell() < offset:
        stream.readline()
        line_number += 1
    return line_number


def _escape_uri(row: Row) -> Row:
    """Escape the bytes of a local file name that are not UTF-8, which Arrow requires, as `east batch` does."""
    if row["uri"]:
        row["uri"] = row["uri"].encode(errors="surrogateescape").decode(errors="backslashreplace")
    return row
