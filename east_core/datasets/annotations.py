"""The input and output types of every reader: a label file, and each image's boxes before repair."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from east_core.errors import EastError
from east_core.geometry.quads import rectangles_to_quads

ILLEGIBLE_TEXT = "###"
# str.splitlines also splits at characters such as U+2028, which a transcription may contain.
LINE_ENDING = re.compile(r"\r*\n|\r")


class AnnotatedBox(NamedTuple):
    """One box as the label file states it."""

    source_location: str
    """Its location in the label file, such as "line 3", for messages."""
    outline: Sequence[float]
    """Flat x, y, x, y... in pixels, with any number of points and either winding order."""
    text: str = ""
    ignored: bool = False
    category: str = ""
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Annotation:
    """The labels of one image."""

    image: str
    """The image path as the labels state it. It ends in `.*` if the format does not store the extension."""
    file: str
    """The label file's URI."""
    boxes: Sequence[AnnotatedBox]
    size: tuple[int, int] | None = None
    """Image width and height in pixels, if the labels state them."""
    split: str = ""
    page: int = 0
    """The zero-based page index within a PDF or multi-page TIFF."""
    dpi: float | None = None
    """The resolution at which a PDF page was rendered for labeling."""


@dataclass(frozen=True)
class LabelFile:
    """The location and content of one label file."""

    path: str
    """Relative to the directory or zip archive that contains it."""
    uri: str
    data: bytes

    def decode_text(self) -> str:
        """Decode the file as UTF-8, UTF-16 or UTF-32. Raises EastError for any other encoding."""
        try:
            return self.data.decode(json.detect_encoding(self.data))
        except UnicodeDecodeError as error:
            line_number = self.data.count(b"\n", 0, error.start) + 1
            raise self.make_error(f"line {line_number}", "not UTF-8 text; save the file as UTF-8") from error

    def iter_lines(self, strip: bool = True) -> Iterator[tuple[str, str]]:
        """Yield the source location ("line 3") and the text of each line that has more than separators."""
        for line_number, line in enumerate(LINE_ENDING.split(self.decode_text()), 1):
            line = line.lstrip("\ufeff")  # concatenated files keep their byte order marks
            if line.strip().strip(',;\t "\x1a'):
                yield f"line {line_number}", line.strip() if strip else line

    def make_error(self, source_location: str, message: str) -> EastError:
        """Return an error with `message` prefixed by the file's URI and `source_location`, which may be empty."""
        return EastError(f"{self.uri}, {source_location}: {message}" if source_location else f"{self.uri}: {message}")


def make_rectangle_outline(left: float, top: float, right: float, bottom: float, angle: float = 0) -> list[float]:
    """Return the 8 coordinates of an axis-aligned box rotated clockwise about its center by `angle` radians."""
    if angle:
        center, size = ((left + right) / 2, (top + bottom) / 2), (abs(right - left), abs(bottom - top))
        return rectangles_to_quads([*center, *size, angle]).ravel().tolist()
    left, right = sorted((left, right))
    top, bottom = sorted((top, bottom))
    return [left, top, right, top, right, bottom, left, bottom]
