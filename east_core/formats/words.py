"""The words of a result row, grouped into lines and blocks.

Points are complex numbers, x + y * 1j in the page's pixels with y pointing down.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from east_core.detection.rows import Row
from east_core.geometry.polygons import align_first_edge
from east_core.layout.page_text import needs_space

# Whitespace separates words. The other characters are not allowed in XML.
_WORD = re.compile(r"[^\s\x00-\x1f\ud800-\udfff\ufffe\uffff]+")


class Word(NamedTuple):
    text: str
    """In logical order. Empty if the row was made without a recognizer."""
    corners: tuple[complex, ...]
    """The four corners, clockwise from the top left of the text."""
    score: float | None
    """The recognizer's confidence, from 0 to 1."""
    line: int
    block: int
    has_space_after: bool = True
    """False where the page's text continues without one, as in Chinese and Japanese."""


Line = list[Word]
Block = list[Line]


def group_words(row: Row) -> list[Block]:
    """Return the words of `row` in reading order. A box with several words is divided by their lengths."""
    words, page_text = list(_iter_words(row)), row.get("text") or ""
    for index, (word, next_word) in enumerate(pairwise(words)):
        if word.text and next_word.text and not needs_space(word.text[-1], next_word.text[0]):
            words[index] = word._replace(has_space_after=word.text + next_word.text not in page_text)
    return [
        [list(line) for _, line in groupby(block, key=attrgetter("line"))]
        for _, block in groupby(words, key=attrgetter("block"))
    ]


def is_right_to_left(text: str) -> bool:
    """Return whether most letters of `text` belong to a script such as Arabic or Hebrew."""
    if text.isascii():
        return False
    classes = list(map(unicodedata.bidirectional, text))
    return classes.count("R") + classes.count("AL") > classes.count("L")


def _iter_words(row: Row) -> Iterator[Word]:
    if not (detections := row["detections"]):
        return
    # Rows of earlier releases have no angles and no blocks.
    angles = [(row.get("rotation") or 0) if box.get("angle") is None else box["angle"] for box in detections]
    quads = align_first_edge(np.array([box["quad"] for box in detections]), np.radians(angles))
    for box, corners in zip(detections, (quads @ [1, 1j]).tolist(), strict=True):
        for text, word_corners in _split_box(box.get("text"), corners):
            yield Word(text, word_corners, box.get("text_score"), box["line"], box.get("block") or 0)


def _split_box(text: str | None, corners: list[complex]) -> Iterator[tuple[str, tuple[complex, ...]]]:
    """Yield each word of a box's `text` with its part of the box."""
    if text is None:
        yield "", tuple(corners)
        return
    top_left, top_right, bottom_right, bottom_left = corners
    top, bottom, is_reversed = top_right - top_left, bottom_right - bottom_left, is_right_to_left(text)
    for match in _WORD.finditer(text):
        start, stop = match.start() / len(text), match.end() / len(text)
        if is_reversed:
            start, stop = 1 - stop, 1 - start
        yield (
            match[0],
            (top_left + top * start, top_left + top * stop, bottom_left + bottom * stop, bottom_left + bottom * start),
        )
