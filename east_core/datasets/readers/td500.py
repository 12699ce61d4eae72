"""MSRA-TD500 and HUST-TR400: one text file for each image, with one rotated rectangle on each line."""

import math
import posixpath
from collections.abc import Iterator

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.numeric_lines import parse_numeric_lines


def read_td500(file: LabelFile) -> Iterator[Annotation]:
    """Yield the annotation in a file of lines `index difficult x y width height angle [text]`, angle in radians."""
    boxes = []
    for line in parse_numeric_lines(file):
        (_, difficult, x, y, width, height, angle), text = line.split_fields(7)
        if difficult not in (0, 1):
            message = f"the second number (the difficult flag) must be 0 or 1, found {difficult:g}"
            raise file.make_error(line.source_location, message)
        if abs(angle) > math.pi + 0.01:
            raise file.make_error(line.source_location, f"the angle must be in radians, found {angle:g}")
        outline = make_rectangle_outline(x, y, x + width, y + height, angle)
        boxes.append(AnnotatedBox(line.source_location, outline, text, bool(difficult)))
    yield Annotation(posixpath.splitext(file.path)[0] + ".*", file.uri, boxes)
