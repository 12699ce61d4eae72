"""Tokenizer for text formats in which each line has delimited numbers followed by optional text."""

import re
from typing import NamedTuple

from east_core.datasets.annotations import LabelFile

NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
FIRST_SEPARATOR = re.compile(rf'"?{NUMBER_PATTERN}"?\s*([,;|])?')
FIELD_PATTERNS = {
    separator: re.compile(rf'\s*("?)({NUMBER_PATTERN})\1(?:{end}|\s*$)')
    for separator, end in {",": r"\s*,", ";": r"\s*;", "|": r"\s*\|", None: r"\s"}.items()
}


class NumericLine(NamedTuple):
    """One line of a label file, with its leading numeric fields located."""

    file: LabelFile
    source_location: str
    text: str
    numbers: list[re.Match[str]]
    """One match for each leading numeric field, including its separator. Group 2 is the number."""

    def split_fields(self, number_count: int) -> tuple[list[float], str]:
        """Return the first `number_count` numbers and the unquoted rest of the line. Raises EastError if too few."""
        if len(self.numbers) < number_count:
            message = f"expected {number_count} numbers, found {len(self.numbers)} in {self.text[:60]!r}"
            raise self.file.make_error(self.source_location, message)
        text = self.text[self.numbers[number_count - 1].end() :].strip()
        if len(text) > 1 and text[0] == text[-1] == '"':
            text = re.sub(r'["\\]"', '"', text[1:-1])
        return [float(number[2]) for number in self.numbers[:number_count]], text


def parse_numeric_lines(file: LabelFile) -> list[NumericLine]:
    """Tokenize the non-empty lines of `file`. Separators are commas, semicolons, vertical bars or whitespace."""
    lines = dict(file.iter_lines())
    if len(lines) > 1 and all(line.endswith((",", ";")) for line in lines.values()):  # an empty spreadsheet column
        lines = {location: line.rstrip(",;") for location, line in lines.items()}
    return [NumericLine(file, location, line, match_leading_numbers(line)) for location, line in lines.items()]


def check_no_index_column(file: LabelFile, first_coordinates: list[str]) -> None:
    """Raise EastError if the rows' first coordinates are row numbers, which would shift all other coordinates."""
    row_count = len(first_coordinates)
    indices = [str(index) for index in range(row_count + 1)]
    if row_count >= 3 and first_coordinates in (indices[:-1], indices[1:]):
        raise file.make_error("", "the first column is a row index; delete it, or name every column in a header")


def match_leading_numbers(line: str) -> list[re.Match[str]]:
    """Match fields with the line's first separator only, so that a decimal comma is not taken for a separator."""
    first = FIRST_SEPARATOR.match(line)
    pattern = FIELD_PATTERNS[first[1] if first else None]
    numbers: list[re.Match[str]] = []
    while number := pattern.match(line, numbers[-1].end() if numbers else 0):
        numbers.append(number)
    return numbers
