"""Unicode's bidirectional order, inverted and applied to whole words: from their positions to their logical order."""

import unicodedata
from collections.abc import Sequence
from enum import Enum, auto

RIGHT_TO_LEFT_SCRIPTS = "arabic", "hebrew"


class WordDirection(Enum):
    """The bidirectional class of a word."""

    LEFT_TO_RIGHT = auto()
    RIGHT_TO_LEFT = auto()
    NUMBER = auto()
    NEUTRAL = auto()


def get_word_direction(text: str) -> WordDirection:
    """Return the class of `text`. Right-to-left letters take precedence, as in a Latin name with an Arabic prefix."""
    classes = set(map(unicodedata.bidirectional, text))
    if classes & {"R", "AL"}:
        return WordDirection.RIGHT_TO_LEFT
    if "L" in classes:
        return WordDirection.LEFT_TO_RIGHT
    return WordDirection.NUMBER if classes & {"EN", "AN"} else WordDirection.NEUTRAL


def compute_logical_order(directions: Sequence[WordDirection], is_page_right_to_left: bool) -> list[int]:
    """Return the indices that sort the words of one cell, given from left to right, into logical order.

    The cell has the page's direction, unless all of its letters have the other one.
    """
    has_left_to_right = WordDirection.LEFT_TO_RIGHT in directions
    has_right_to_left = WordDirection.RIGHT_TO_LEFT in directions
    is_right_to_left = is_page_right_to_left if has_left_to_right == has_right_to_left else has_right_to_left
    base, embedded = WordDirection.LEFT_TO_RIGHT, WordDirection.RIGHT_TO_LEFT
    if is_right_to_left:
        base, embedded = embedded, base

    order = list(range(len(directions)))
    run_start = None
    runs: dict[int, int] = {}  # the start and stop index of each embedded run
    for index, direction in enumerate(directions):
        if direction == base:
            run_start = None
        elif direction == embedded and run_start is None:
            run_start = index
        # A number continues a left-to-right run, as in "Windows 11" (rule W7).
        continues_run = direction == embedded or (direction == WordDirection.NUMBER and is_right_to_left)
        if run_start is not None and continues_run:
            runs[run_start] = index + 1
    for start, stop in runs.items():
        order[start:stop] = reversed(order[start:stop])
    return order[::-1] if is_right_to_left else order
