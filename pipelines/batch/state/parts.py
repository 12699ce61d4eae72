"""Parts: Parquet files with result rows, and in their footer the entries that the rows came from, and their counts.

An entry keeps its position in its part. A removed entry becomes None.
"""

import base64
import json
import random
import shutil
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from east_core.concurrency import map_with_prefetch
from east_core.detection.result_schema import RESULT_SCHEMA, rows_to_table
from east_core.detection.rows import Row
from east_core.errors import EastError
from pipelines.batch.entries import Entry
from pipelines.storage import Location

RowKey = tuple[str, str | None]  # the `uri` and `member` of a file's rows
PartCounts = defaultdict[str, Counter[str]]  # by group: "totals", "errors", "warnings", "models" and "shards"

ENTRIES_KEY, _COUNTS_KEY = b"east.entries", b"east.totals"
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 2048, 32 << 20
_CONVERSION_BYTES = 256 << 10  # of pickled rows per conversion to Arrow; as Python objects they are ten times as large
_MAX_IN_MEMORY_PART_BYTES = 64 << 20  # a larger part, such as one with crops, is spooled to a temporary file


class StoredPart:
    """One version of a part or plan. With `download`, it stays readable after the file is replaced."""

    def __init__(self, location: Location, download: bool = False) -> None:
        stream, self.file = location.open_file()
        if download:
            with stream as source:
                shutil.copyfileobj(source, stream := _create_buffer(), 16 << 20)
        self._stream = stream
        try:
            self.parquet_file = pq.ParquetFile(stream)
        except pa.ArrowException as error:
            raise EastError(f"{location} is corrupt ({error}); delete it, and the job recreates its rows") from error
        self.footer = self.parquet_file.metadata.metadata

    def __del__(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()

    def read_entries(self) -> list[Entry | None]:
        return [fields and Entry(*fields) for fields in decode_footer_value(self.footer[ENTRIES_KEY])]

    @property
    def is_outdated(self) -> bool:
        return not self.parquet_file.schema_arrow.equals(RESULT_SCHEMA)

    @cached_property
    def error_codes(self) -> dict[RowKey, list[str | None]]:
        """The error code, or None, of each row of each file and member."""
        error_codes = defaultdict(list)
        for row in self.parquet_file.read(["uri", "member", "error_code"], use_threads=False).to_pylist():
            error_codes[row["uri"], row["member"]].append(row["error_code"])
        return dict(error_codes)

    def iter_tables(self, is_selected: Callable[[RowKey], bool] = lambda _: True) -> Iterator[pa.Table]:
        """Yield the selected rows in `RESULT_SCHEMA`, with null in the fields that the part does not have."""
        for row_group in range(self.parquet_file.num_row_groups):
            table = self.parquet_file.read_row_group(row_group, use_threads=False)
            keys = zip(table["uri"].to_pylist(), table["member"].to_pylist(), strict=True)
            table = table.filter(pa.array(map(is_selected, keys), pa.bool_()))
            for field in RESULT_SCHEMA:
                if field.name not in table.column_names:
                    table = table.append_column(field, pa.nulls(len(table), field.type))
            yield table.select(RESULT_SCHEMA.names).cast(RESULT_SCHEMA)


class PartWriter:
    """Encodes rows, with at most one row group in memory, and commits them as a new part or in place of `replaced`.

    Some readers open a file once for its footer and again for its data. A replacement has no column chunk at an offset
    of the replaced footer, so that such a reader fails instead of decoding other rows.
    """

    def __init__(self, replaced: StoredPart | None = None) -> None:
        self._replaced, self._buffer = replaced, _create_buffer()
        self._sink = pa.PythonFile(self._buffer, "w")
        self._writer = pq.ParquetWriter(self._sink, RESULT_SCHEMA, compression="zstd")
        if replaced:
            self._sink.write(bytes(random.SystemRandom().randint(1, 1024)))
        self._counts: PartCounts = defaultdict(Counter)
        self._uri_counts: PartCounts = defaultdict(Counter)
        self._rows: list[Row] = []
        self._tables: list[pa.Table] = []
        self._rows_bytes = self._tables_bytes = self._tables_row_count = 0

    def write_row(self, row: Row, pickled_size: int) -> None:
        self._rows.append(row)
        self._rows_bytes += pickled_size
        if self._rows_bytes >= _CONVERSION_BYTES:
            self.write_tables([])

    def write_tables(self, tables: Iterable[pa.Table]) -> None:
        rows, self._rows, self._rows_bytes = self._rows, [], 0
        for table in chain([rows_to_table(rows)], tables):
            self._tables.append(table)
            self._tables_row_count += len(table)
            self._tables_bytes += table.get_total_buffer_size()
            if self._tables_row_count >= _ROW_GROUP_ROWS or self._tables_bytes >= _ROW_GROUP_BYTES:
                self._write_row_group()

    def finish(self, entries: Sequence[Entry | None]) -> BinaryIO:
        """Write the remaining rows, and a footer with `entries` and their row counts. Return the encoded part."""
        self.write_tables([])
        self._write_row_group()
        counted_entries = [entry and self._count_entry(entry) for entry in entries]
        encoded_entries = base64.b64encode(zlib.compress(json.dumps(counted_entries).encode()))
        self._writer.add_key_value_metadata({ENTRIES_KEY: encoded_entries, _COUNTS_KEY: json.dumps(self._counts)})
        self._writer.close()
        if self._replaced:
            encoded_file = pq.ParquetFile(self._buffer)
            if _get_chunk_offsets(encoded_file) & _get_chunk_offsets(self._replaced.parquet_file):
                writer = PartWriter(self._replaced)
                batches = encoded_file.iter_batches(256, use_threads=False)
                writer.write_tables(pa.table(batch).cast(RESULT_SCHEMA) for batch in batches)
                return writer.finish(entries)
        return self._buffer

    def commit(self, location: Location, entries: Sequence[Entry | None]) -> None:
        """Raises VersionConflictError if another process has created or replaced the part."""
        with self.finish(entries) as encoded_part:
            location.write_if_unchanged(encoded_part, self._replaced.file if self._replaced else None)

    def close(self) -> None:
        self._writer.close()

    def _write_row_group(self) -> None:
        if self._tables_row_count:
            table = pa.concat_tables(self._tables)
            self._writer.write_table(table)
            self._counts["totals"]["detections"] += len(pc.list_flatten(table["detections"]))
            self._counts["errors"].update(table["error_code"].drop_null().to_pylist())
            self._counts["warnings"].update(table["warning_code"].drop_null().to_pylist())
            is_first_page = pc.equal(pc.fill_null(table["page"], 0), 0)
            self._uri_counts["files"].update(table["uri"].filter(is_first_page).to_pylist())
            self._uri_counts["pages"].update(table["uri"].filter(table["error"].is_null()).to_pylist())
            self._uri_counts["errors"].update(table["uri"].filter(table["error"].is_valid()).to_pylist())
        self._tables, self._tables_row_count, self._tables_bytes = [], 0, 0

    def _count_entry(self, entry: Entry) -> Entry:
        uri, totals = entry.row_uri, self._counts["totals"]
        totals["skipped"] += entry.skipped_count
        self._counts["shards"]["sampled"] += entry.progress is not None
        for name, counts in self._uri_counts.items():
            totals[name] += counts.get(uri, 0)
        if entry.model_hash:
            self._counts["models"][entry.model_hash] += self._uri_counts["files"][uri]
        return entry._replace(page_count=self._uri_counts["pages"][uri], error_count=self._uri_counts["errors"][uri])


def decode_footer_value(value: bytes) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(value)))


def sum_part_counts(parts: Iterable[Location]) -> PartCounts:
    total: PartCounts = defaultdict(Counter, totals=Counter(files=0, pages=0, detections=0, errors=0, skipped=0))
    for part in map_with_prefetch(StoredPart, parts, workers=16):
        for group, counts in json.loads(part.footer[_COUNTS_KEY]).items():
            total[group].update(counts)
    return total


def _get_chunk_offsets(file: pq.ParquetFile) -> set[int]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    return {chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks}


def _create_buffer() -> BinaryIO:
    return cast(BinaryIO, SpooledTemporaryFile(_MAX_IN_MEMORY_PART_BYTES))
