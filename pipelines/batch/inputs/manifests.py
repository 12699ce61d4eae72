"""Stream the URIs of a text, CSV or Parquet manifest. A line that names a file is never a title, header or comment."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from east_core.errors import EastError
from east_core.imaging.decoding import has_image_suffix
from pipelines.storage import Location

_TABLE_SUFFIXES = (".csv", ".tsv")
# In order of precedence: `path` is used if a table has both `path` and `filename`.
_URI_COLUMNS = "uri s3uri imageuri url imageurl path filepath imagepath fullpath fullname file image filename"
_MAX_HEADER_LINE = 20  # spreadsheets put titles and empty rows above the header
_NO_DELIMITER = "\x1f"  # in a single column, a comma is part of the file name


class _Header(NamedTuple):
    line_number: int = 0
    delimiter: str = _NO_DELIMITER
    names: Sequence[str] = ("",)
    uri_index: int = 0

    def get_uri(self, row: list[str]) -> str:
        return row[self.uri_index].strip() if self.uri_index < len(row) else ""


def has_manifest_suffix(name: str) -> bool:
    return name.lower().endswith((".txt", ".lst", ".list", ".parquet", *_TABLE_SUFFIXES))


def read_manifest(manifest: Location, column: str | None = None) -> Iterator[Location]:
    """Yield the files in `column`, or in the column with a usual name. Raises EastError for an ambiguous manifest."""
    read_paths = _read_parquet_paths if manifest.name.lower().endswith(".parquet") else _read_text_paths
    try:
        for line_number, path in read_paths(manifest, column):
            try:
                if path:
                    yield _resolve_path(manifest, path)
            except EastError as error:
                raise EastError(f"{manifest}, line {line_number}: {error}") from error
    except UnicodeError as error:
        raise EastError(f"{manifest}: this is not UTF-8 text; save the manifest as UTF-8") from error
    except (csv.Error, pa.ArrowException) as error:
        raise EastError(f"{manifest} is corrupt, or has a quote that is not closed: {error}") from error


def _resolve_path(manifest: Location, path: str) -> Location:
    if "\0" in path:
        raise UnicodeError
    is_absolute = "://" in path or path.startswith(("/", "~/"))
    return Location.parse(path if is_absolute else (manifest.parent / path.removeprefix("./")).uri)


def _is_file(manifest: Location, path: str) -> bool:
    with suppress(EastError):
        return bool(path) and _resolve_path(manifest, path).is_file()
    return False


def _read_parquet_paths(manifest: Location, column: str | None) -> Iterator[tuple[int, str]]:
    with manifest.open() as stream:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        names = [
            field.name for field in file.schema if field.logical_type.type == "STRING" and field.path == field.name
        ]
        index = 0 if len(names) == 1 and not column else _find_column(names, column)
        if index is None:
            raise _make_missing_column_error(manifest, column, names)
        cells = chain.from_iterable(batch[0].to_pylist() for batch in file.iter_batches(columns=[names[index]]))
        yield from enumerate(((cell or "").strip() for cell in cells), 1)


def _read_text_paths(manifest: Location, column: str | None) -> Iterator[tuple[int, str]]:
    with io.TextIOWrapper(manifest.open(), encoding="utf-8-sig") as lines:
        first_lines = list(islice(lines, _MAX_HEADER_LINE))
        if first_lines and re.match(r'#TYPE |"?sep=."?$', first_lines[0]):  # the preambles of PowerShell and Excel
            first_lines[0] = "\n"
        header = _find_header(manifest, first_lines, column)
        rows = csv.reader(
            chain(first_lines[header.line_number :], lines), delimiter=header.delimiter, skipinitialspace=True
        )
        for row in rows:
            line_number, path = header.line_number + rows.line_num, header.get_uri(row)
            if not "".join(row).strip():
                continue
            if row[0].startswith("# ") or row == header.names:
                is_table_entry = manifest.name.lower().endswith(_TABLE_SUFFIXES) and has_image_suffix(path)
                if not (is_table_entry or _is_file(manifest, path)):
                    continue
            if len(row) <= header.uri_index or "".join(row[len(header.names) :]).strip() or "\n" in path:
                raise EastError(
                    f"{manifest}, line {line_number}: expected {len(header.names)} fields as in the header, "
                    f"found {len(row)}; check its separators and quotes"
                )
            yield line_number, path


def _find_header(manifest: Location, lines: list[str], column: str | None) -> _Header:
    """Return the last line that has the URI column before the first line with a file. Earlier lines are titles."""
    entry_lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    first_line = entry_lines[0].strip() if entry_lines else ""
    is_table = manifest.name.lower().endswith(_TABLE_SUFFIXES) or bool(column) or "\t" in first_line
    is_file = partial(_is_file, manifest)
    headers: list[_Header] = []
    for line_number, line in enumerate(lines, 1):
        if line not in entry_lines:
            continue
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        # A URI is not looked up: that takes a request, and a minute of retries if its store is unreachable.
        files = [cell for cell in map(str.strip, cells) if "://" in cell or has_image_suffix(cell) or is_file(cell)]
        if files:
            headers = [header for header in headers if header.get_uri(cells) in files][-1:] or headers[-1:]
            break
        if (uri_index := _find_column(cells, column)) is not None:
            headers.append(_Header(line_number, delimiter if len(cells) > 1 else _NO_DELIMITER, cells, uri_index))
        if not is_table:  # a text manifest has no titles
            break
    if len({tuple(header.names) for header in headers}) > 1:
        raise EastError(
            f"{manifest}: line {headers[0].line_number} or line {headers[-1].line_number} could be the header; "
            "remove the title, or give the column of URIs a unique name and pass it as --uri-column"
        )
    # Without a header, a table can only be a single column of paths.
    is_path = re.fullmatch(r'"[^"]*[./][^"]*"|[^,;\t|]*[./][^,;\t|]*', first_line)
    if is_table and first_line and not headers and (column or not (is_path or is_file(first_line))):
        raise _make_missing_column_error(manifest, column, re.split("[,;\t|]", first_line))
    return headers[0] if headers else _Header()


def _find_column(names: Sequence[str], column: str | None) -> int | None:
    def normalize_name(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold()

    normalized_names = list(map(normalize_name, names))
    for name in [normalize_name(column)] if column else _URI_COLUMNS.split():
        if name in normalized_names:
            return normalized_names.index(name)
    return None


def _make_missing_column_error(manifest: Location, column: str | None, names: Sequence[str]) -> EastError:
    return EastError(
        f"{manifest}: no column is named {column or 'uri, path or file'} (found: {', '.join(names)[:200] or 'none'}); "
        "name the column of URIs in a header and with --uri-column"
    )
