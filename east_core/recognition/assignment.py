"""Assigns the characters of a line to the word boxes that they lie in."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from east_core.layout.page_text import needs_space
from east_core.recognition.protocol import Recognition, TextSpan

_MIN_SPACE_SCORE = 0.5
_MIN_SPACE_SCORE_BETWEEN_BOXES = 0.05  # the detector's split is evidence too
_MIN_WORD_GAP = 0.5  # between two boxes, in text heights
_MIN_UNBOXED_SCORE = 0.8  # of a word outside all boxes, which may be a speck or a part of a drawing


class Character(NamedTuple):
    """A character, or a longer piece of a word, with the index of its box."""

    text: str
    score: float
    box: int


Word = list[Character]


def split_words(spans: Sequence[TextSpan], box_extents: np.ndarray, text_height: float) -> list[Word]:
    """Group the spans of one crop into words, and give each character the index of the nearest box.

    Args:
        spans: In logical order.
        box_extents: (N, 2) left and right edges of the crop's boxes, in the crop's pixels.
        text_height: In the crop's pixels.
    """
    centers = np.array([(span.left + span.right) / 2 for span in spans]).reshape(-1, 1)
    distances = np.maximum(box_extents[:, 0] - centers, centers - box_extents[:, 1])  # negative inside a box
    words: list[Word] = []
    min_distances: list[float] = []
    space_score = 1.0
    for span, box, distance in zip(spans, distances.argmin(1).tolist(), distances.min(1).tolist(), strict=True):
        if not span.text.strip():
            space_score = max(space_score, span.score)
            continue
        starts_word = space_score >= _MIN_SPACE_SCORE
        if not starts_word and box != (previous_box := words[-1][-1].box) and not _continues_number(words[-1], span):
            pair = box_extents[[previous_box, box]]
            gap = pair[:, 0].max() - pair[:, 1].min()
            starts_word = space_score >= _MIN_SPACE_SCORE_BETWEEN_BOXES or gap >= _MIN_WORD_GAP * text_height
        if starts_word:
            words.append([])
            min_distances.append(distance)
        words[-1].append(Character(span.text, span.score, box))
        min_distances[-1], space_score = min(min_distances[-1], distance), 0.0
    return [
        word
        for word, distance in zip(words, min_distances, strict=True)
        if distance <= 0 or _average_score(word) >= _MIN_UNBOXED_SCORE
    ]


def assign_words(words: Iterable[Word]) -> dict[int, Recognition]:
    """Return the text and the mean character score of each box that receives characters, by box index.

    A word that lies in several boxes goes whole to the one with most of its characters, so that an amount which the
    detector has split stays intact. In a script without spaces, each character stays in its own box.
    """
    pieces_by_box: dict[int, list[Word]] = {}
    for word in words:
        for piece in _split_at_unspaced_characters(word):
            boxes = [character.box for character in piece]
            pieces_by_box.setdefault(max(dict.fromkeys(boxes), key=boxes.count), []).append(piece)
    return {
        box: (
            " ".join("".join(character.text for character in piece) for piece in pieces),
            _average_score([character for piece in pieces for character in piece]),
        )
        for box, pieces in pieces_by_box.items()
    }


def _continues_number(word: Word, span: TextSpan) -> bool:
    """Return whether `span` is at a decimal separator, whose wide gap in a monospaced font splits the box."""
    ending = "".join(character.text for character in word[-2:])
    return re.search(r"\d[.,]\d?$", ending + span.text[0]) is not None


def _split_at_unspaced_characters(word: Word) -> list[Word]:
    """Split `word` where its box changes and the page's text will have no space."""
    pieces = [word[:1]]
    for character in word[1:]:
        previous = pieces[-1][-1]
        if character.box != previous.box and not needs_space(previous.text[-1], character.text[0]):
            pieces.append([])
        pieces[-1].append(character)
    return pieces


def _average_score(characters: Sequence[Character]) -> float:
    total = sum(character.score * len(character.text) for character in characters)
    return total / sum(len(character.text) for character in characters)
