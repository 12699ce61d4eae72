"""CSV and TSV files of boxes, whose header row names the columns."""

import csv
import re
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from east_core.datasets.annotations import AnnotatedBox, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import IGNORE_ATTRIBUTES, TEXT_ATTRIBUTES, is_marked_ignored
from east_core.datasets.readers.numeric_lines import NUMBER_PATTERN, check_no_index_column, match_leading_numbers

DELIMITERS = ",;\t| "
RECTANGLE_COLUMNS = (("left", "top", "right", "bottom"), ("xmin", "ymin", "xmax", "ymax"))
TEXT_COLUMNS = (*TEXT_ATTRIBUTES, "transcript", "word", "label")  # by priority
SCORE_COLUMNS = ("score", "confidence")


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    """In lower case, without spaces and punctuation."""
    coordinate_indices: list[int]
    """The columns x, y, x, y... of an outline, or of two opposite corners."""
    text_index: int | None


def read_box_table(file: LabelFile) -> list[AnnotatedBox] | None:
    """Return the boxes in the rows below the header, or None if no row above the first box names the coordinates.

    Raises:
        EastError: a row does not match the header.
    """
    try:
        return _read_rows_below_header(file)
    except csv.Error as error:
        raise file.make_error("", f"not a table of boxes ({error}); check the format") from None


def _read_rows_below_header(file: LabelFile) -> list[AnnotatedBox] | None:
    lines = file.iter_lines(strip=False)  # the name of pandas' index column is empty
    for _, line in lines:
        if len(match_leading_numbers(line.strip())) >= 4:
            break
        if header := _parse_header(line):
            rows = {location: _split_row(row, header.delimiter) for location, row in lines}
            if all(len(fields) > max(header.coordinate_indices) + 1 for fields in rows.values()):
                check_no_index_column(file, [fields[header.coordinate_indices[0]] for fields in rows.values()])
            return [_parse_row(file, location, fields, header) for location, fields in rows.items()]
    return None


def _split_row(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
    return next(csv.reader([re.sub(rf'(?<=[{delimiter}]) +(?=")', "", line)], delimiter=delimiter))


def _parse_header(line: str) -> _Header | None:
    for delimiter in DELIMITERS:
        names = [re.sub(r"[\W_]", "", name).lower() for name in _split_row(line, delimiter)]
        if coordinate_names := _find_coordinate_names(names):
            indices = [names.index(name) for name in coordinate_names]
            return _Header(delimiter, names, indices, _find_text_index(names, max(indices) + 1))
    return None


def _find_coordinate_names(names: list[str]) -> Sequence[str]:
    """Return x1, y1, x2, y2... (or from x0) for two points or for four or more, or else a rectangle's four names."""
    point_names: list[str] = []
    for number in count(0 if "x0" in names else 1):
        if f"x{number}" not in names or f"y{number}" not in names:
            break
        point_names += [f"x{number}", f"y{number}"]
    is_complete = len(point_names) == sum(bool(re.fullmatch(r"[xy]\d+", name)) for name in names)
    if is_complete and (len(point_names) == 4 or len(point_names) >= 8):
        return point_names
    return next((columns for columns in RECTANGLE_COLUMNS if set(columns) <= set(names)), ())


def _find_text_index(names: list[str], default_index: int) -> int | None:
    """Without a known name, the text follows the coordinates, unless that column has another meaning."""
    for name in TEXT_COLUMNS:
        if name in names:
            return names.index(name)
    if default_index < len(names) and names[default_index] in (*SCORE_COLUMNS, *IGNORE_ATTRIBUTES):
        return None
    return default_index


def _parse_row(file: LabelFile, source_location: str, fields: list[str], header: _Header) -> AnnotatedBox:
    def parse_number(name: str) -> float:
        value = values.get(name, "").strip()
        if not re.fullmatch(NUMBER_PATTERN, value):
            raise file.make_error(source_location, f"expected a number in column {name}, found {value[:60]!r}")
        return float(value)

    values, text_index = dict(zip(header.names, fields, strict=False)), header.text_index
    if text_index is not None and not any(header.names[text_index + 1 :]):
        text = header.delimiter.join(fields[text_index:])  # the last column may contain unquoted delimiters
        text = text.removesuffix(header.delimiter * len(header.names[text_index + 1 :]))
    elif any(field.strip() for field in fields[len(header.names) :]):
        message = f"{len(fields)} fields, but the header has {len(header.names)}; put the text in quotes"
        raise file.make_error(source_location, message)
    else:
        text = fields[text_index] if text_index is not None and text_index < len(fields) else ""
    coordinates = [parse_number(header.names[index]) for index in header.coordinate_indices]
    outline = make_rectangle_outline(*coordinates) if len(coordinates) == 4 else coordinates
    score = next((parse_number(name) for name in SCORE_COLUMNS if values.get(name, "").strip()), None)
    ignored = is_marked_ignored(fields, {name: value.strip() for name, value in values.items()})
    return AnnotatedBox(source_location, outline, text.strip(), ignored, score=score)
