"""The reader of stored result rows: a batch output or a JSON Lines file, in any store.

`list_result_chunks` splits the rows into picklable chunks, which can be read in any order and in any process. All rows
of one input are in one chunk. Arrow is imported on demand, because east-lite reads JSON Lines without it.
"""

import codecs
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any, BinaryIO, NotRequired, get_type_hints

from pydantic import Base64Bytes, FiniteFloat, TypeAdapter, ValidationError, conlist
from typing_extensions import TypedDict

from east_core.detection.rows import Detection, Row
from east_core.errors import EastError, format_validation_error
from pipelines.storage import Location
from pipelines.storage.output_formats import FIRST_RELEASE_ROW_FIELDS

if TYPE_CHECKING:
    import pyarrow as pa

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


class ResultChunk(ABC):
    """Some of the stored rows. Every method reads in bounded memory, and raises EastError for invalid contents."""

    size: int
    """In bytes, as stored."""

    @abstractmethod
    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows in stored order. A field that was not requested or not yet defined is missing or None."""

    @abstractmethod
    def iter_tables(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        """Yield the rows in small tables with the `columns` of RESULT_SCHEMA, by default all."""

    def iter_inputs(self) -> Iterator[list[Row]]:
        """Yield the rows of each input file or archive member."""
        for _, rows in groupby(self.iter_rows(), key=_get_input_key):
            yield list(rows)


@dataclass(frozen=True)
class ParquetChunk(ResultChunk):
    """One part of a batch output."""

    file: Location
    size: int

    def iter_rows(self) -> Iterator[Row]:
        for table in self.iter_tables():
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

    def iter_rows(self) -> Iterator[Row]:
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
