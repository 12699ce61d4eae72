"""ICDAR: one text file for each image, with one line for each box."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from east_core.datasets.annotations import ILLEGIBLE_TEXT, AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.image_index import ImageIndex
from east_core.datasets.readers.box_tables import read_box_table
from east_core.datasets.readers.numeric_lines import NumericLine, check_no_index_column, parse_numeric_lines

ICDAR_SUFFIXES = (".txt", ".csv", ".tsv")
FILE_NAME_PREFIX = re.compile(r"^(gt|res|poly_gt)_", re.IGNORECASE)
MIN_POLYGON_FRACTION = 0.02  # of a dataset's lines; fewer can be quads whose text starts with many numbers


def read_icdar(file: LabelFile, is_polygon_dataset: Callable[[], bool] = lambda: False) -> Iterator[Annotation]:
    """Yield the annotation in a label or result file.

    Lines are `x1,y1,...,x4,y4,text` (2015), the same with more points, or `left top right bottom "text"` (2013).
    If the file has a header row, its column names apply instead.

    Args:
        is_polygon_dataset: returns `has_polygons` for all files of the dataset. Called only for ambiguous lines.

    Raises:
        EastError: a line has too few numbers, or is still ambiguous.
    """
    boxes = read_box_table(file)
    if boxes is None:
        boxes = _read_positional_boxes(file, is_polygon_dataset)
    yield Annotation(_get_image_name(file), file.uri, boxes)


def _read_positional_boxes(file: LabelFile, is_polygon_dataset: Callable[[], bool]) -> list[AnnotatedBox]:
    lines = [line for line in parse_numeric_lines(file) if not line.text.strip('"').startswith("sep=")]  # Excel's
    is_axis_aligned = max((len(line.numbers) for line in lines), default=0) in (4, 5)
    if all(len(line.numbers) > (4 if is_axis_aligned else 8) for line in lines):
        check_no_index_column(file, [line.numbers[0][2] for line in lines])
    boxes = []
    for line in lines:
        values, text = line.split_fields(4 if is_axis_aligned else _count_coordinates(line, is_polygon_dataset))
        # The multilingual ICDAR datasets have a script name before the transcription.
        ignored = re.split(r"[,;\t]", text.rstrip(",;\t "))[-1].strip('" ') == ILLEGIBLE_TEXT
        outline = make_rectangle_outline(*values) if is_axis_aligned else values
        boxes.append(AnnotatedBox(line.source_location, outline, text, ignored))
    return boxes


def has_polygons(files: Iterable[LabelFile]) -> bool:
    """Return whether enough lines of `files` are unambiguous polygons of more than four points, as in Total-Text."""
    is_polygon = [_is_polygon(line) for file in files for line in parse_numeric_lines(file)]
    return sum(is_polygon) > MIN_POLYGON_FRACTION * len(is_polygon)


def select_icdar_files(files: Sequence[LabelFile], images: ImageIndex) -> list[LabelFile]:
    """Drop unrelated files, such as a `README.txt` among `.csv` labels or an `index.csv` among `.txt` labels.

    Files with the most frequent suffix are kept. Another file is kept if it is the only one named after an image.
    """
    suffixes = [posixpath.splitext(file.path)[1].lower() for file in files]
    counts = Counter(suffixes)
    if len(counts) == 1:
        return list(files)
    main_suffix = max(ICDAR_SUFFIXES, key=counts.__getitem__)
    paths = [images.find_path(_get_image_name(file), file.uri) for file in files]
    labeled_paths = {path for path, suffix in zip(paths, suffixes, strict=True) if suffix == main_suffix}
    return [
        file
        for file, suffix, path in zip(files, suffixes, paths, strict=True)
        if suffix == main_suffix or (path and path not in labeled_paths)
    ]


def _get_image_name(file: LabelFile) -> str:
    directory, name = posixpath.split(posixpath.splitext(file.path)[0])
    return posixpath.join(directory, FILE_NAME_PREFIX.sub("", name) + ".*")


def _count_coordinates(line: NumericLine, is_polygon_dataset: Callable[[], bool]) -> int:
    """Return how many leading numbers of `line` are coordinates. Text such as "12,14,High Street" may follow them."""
    number_count = _count_unpadded_numbers(line)
    if number_count < 10:
        return 8
    if _is_polygon(line):
        return number_count // 2 * 2
    if number_count < 12 and not _is_fifth_point_near(line):
        return 8
    if is_polygon_dataset():
        return number_count // 2 * 2
    if number_count < len(line.numbers) or not _get_trailing_text(line):  # a number such as 36,000,000 or 1,888
        return 8
    message = "ambiguous: five points, or four points and text that starts with numbers; put the text in quotes"
    raise line.file.make_error(line.source_location, message)


def _is_polygon(line: NumericLine) -> bool:
    """Return whether `line` has six or more points, or five points followed by quoted text or ###."""
    number_count = len(line.numbers)
    if number_count < 10 or _count_unpadded_numbers(line) < number_count:
        return False
    text = _get_trailing_text(line)
    return number_count >= 12 or (number_count == 10 and (text == ILLEGIBLE_TEXT or text.startswith('"')))


def _count_unpadded_numbers(line: NumericLine) -> int:
    """Count the leading numbers up to the first one after the eighth with a leading zero, which must be text."""
    padded = (index for index, number in enumerate(line.numbers[8:], 8) if re.match(r"0\d", number[2]))
    return next(padded, len(line.numbers))


def _is_fifth_point_near(line: NumericLine) -> bool:
    """Return whether the fifth pair of numbers is within 1.5 diameters of the first four points, like a vertex."""
    values, _ = line.split_fields(10)
    *quad, fifth = zip(values[::2], values[1::2], strict=True)
    diameter = max(math.dist(first, second) for first in quad for second in quad)
    return min(math.dist(fifth, point) for point in quad) <= 1.5 * diameter


def _get_trailing_text(line: NumericLine) -> str:
    return line.text[line.numbers[-1].end() :].strip(",;\t ")
