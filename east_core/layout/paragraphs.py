"""Group segments into paragraphs, bottom up. Lengths are in text heights.

A stack is a chain of segments, each below the previous one, with one text height and one line pitch. It is prose if its
lines wrap. Prose is read without interruption; the segments of other stacks are cells that are read row by row.
"""

import numpy as np

from east_core.layout.cells import MAX_LINE_PITCH, MIN_LINE_PITCH
from east_core.layout.text_boxes import (
    TextBoxes,
    compute_group_max,
    compute_group_mean,
    compute_group_min,
    group_linked,
    select_group_min,
)

MAX_WRAPPED_CELL_LINES = 3  # longer prose is rarely a cell of a form or receipt

_MAX_HEIGHT_RATIO = 1.5
_MAX_PITCH_RATIO = 1.3  # to the pitch of the previous or next line
_MIN_INDENT = 0.7

_MIN_PROSE_WIDTH = 5
_MIN_WORDS_PER_LINE = 1.5
_MAX_WORD_WIDTH = 6  # a longer box counts as several words: Chinese or Thai has one box for each line
_MIN_WRAPPED_FRACTION = 0.6

_MAX_ROW_OFFSET = 0.35
_MIN_ALIGNED_FRACTION = 0.75
_MIN_BODY_WIDTH = 16  # wider prose is rarely a table's column
_MAX_VALUE_WIDTH = 8  # of the cells beside such a column
_MAX_GUTTER_TO_WIDTH_RATIO = 0.5  # between columns of prose
_MIN_PAGE_WIDTH = 22  # except between the pages of a spread


def group_paragraphs(
    boxes: TextBoxes, words: TextBoxes, segments: np.ndarray, has_marker: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each segment's paragraph label and stack label. A segment that is not prose is a paragraph of its own.

    Args:
        boxes: The segments.
        words: The words of the segments.
        segments: The segment label of each word.
        has_marker: For each segment, whether it starts a list item.
    """
    upper, lower = _link_lines(boxes, _fit_slopes(boxes, words, segments))
    stacks = group_linked(len(boxes), upper, lower)
    is_prose = _classify_stacks(boxes, words, segments, stacks, upper, lower)[stacks]
    if not is_prose.any():
        return np.arange(len(boxes)), stacks

    # An indented line after a short line starts a paragraph.
    min_indent = _MIN_INDENT * boxes.height[lower]
    is_indented = boxes.left[lower] - boxes.left[upper] > min_indent
    is_indented &= boxes.right[lower] - boxes.right[upper] > min_indent
    starts_item = has_marker | _find_row_starts(boxes, stacks, is_prose)
    is_linked = is_prose[lower] & ~is_indented & ~starts_item[lower]
    is_stacked = is_linked | ~is_prose[lower] | starts_item[lower]
    paragraphs = group_linked(len(boxes), upper[is_linked], lower[is_linked])
    return paragraphs, group_linked(len(boxes), upper[is_stacked], lower[is_stacked])


def _fit_slopes(boxes: TextBoxes, words: TextBoxes, segments: np.ndarray) -> np.ndarray:
    """Return each segment's dy/dx. The two pages of a spread, or the parts of a curled page, differ in skew."""
    dx, dy = words.x - boxes.x[segments], words.y - boxes.y[segments]
    return np.bincount(segments, dx * dy) / (np.bincount(segments, dx * dx) + (5 * boxes.height) ** 2)


def _link_lines(boxes: TextBoxes, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (upper, lower) of the consecutive segments of all stacks."""
    top, bottom = boxes.y + MIN_LINE_PITCH * boxes.height, boxes.y + MAX_LINE_PITCH * boxes.height
    upper, lower = boxes.find_in_windows(boxes.left, top, boxes.right, bottom)
    x = (np.maximum(boxes.left[upper], boxes.left[lower]) + np.minimum(boxes.right[upper], boxes.right[lower])) / 2
    upper_y, lower_y = (boxes.y[line] + slopes[line] * (x - boxes.x[line]) for line in (upper, lower))
    pitches = lower_y - upper_y

    pitch_below, pitch_above = np.full((2, len(boxes)), np.inf)
    np.minimum.at(pitch_below, upper, pitches)
    np.minimum.at(pitch_above, lower, pitches)
    # A gap that is wider than the one before or after it separates paragraphs.
    min_pitches = np.min([pitch_above[upper], pitch_below[upper], pitch_above[lower], pitch_below[lower]], axis=0)
    is_linked = pitches < _MAX_PITCH_RATIO * min_pitches
    is_linked &= abs(np.log(boxes.height[upper] / boxes.height[lower])) < np.log(_MAX_HEIGHT_RATIO)
    upper, lower = upper[is_linked], lower[is_linked]
    # A line that spans two columns continues neither.
    is_unique = (np.bincount(upper)[upper] == 1) & (np.bincount(lower)[lower] == 1)
    return upper[is_unique], lower[is_unique]


def _classify_stacks(
    boxes: TextBoxes, words: TextBoxes, segments: np.ndarray, stacks: np.ndarray, upper: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """Return for each stack whether it is prose: most of its lines lack the space for the next line's first word."""
    word_widths = np.minimum(words.width, _MAX_WORD_WIDTH * words.height)
    word_counts = words.width / word_widths
    first_word_widths = word_widths[select_group_min(segments, words.left)]
    # The neighboring lines give the available width, which changes where text flows around an image.
    available_widths = boxes.width
    for _ in range(2):
        pair_widths = np.maximum(available_widths[upper], available_widths[lower])
        available_widths[upper] = pair_widths
        available_widths[lower] = np.maximum(available_widths[lower], pair_widths)
    is_wrapped = boxes.width[upper] + boxes.height[upper] + first_word_widths[lower] > available_widths[upper]

    line_counts = np.bincount(stacks)
    wrapped_counts = np.bincount(stacks[upper], is_wrapped, len(line_counts))
    return (
        (wrapped_counts > _MIN_WRAPPED_FRACTION * (line_counts - 1))
        & (compute_group_max(stacks, boxes.width) > _MIN_PROSE_WIDTH * compute_group_mean(stacks, boxes.height))
        & (np.bincount(stacks[segments], word_counts) >= _MIN_WORDS_PER_LINE * line_counts)
    )


def _find_row_starts(boxes: TextBoxes, stacks: np.ndarray, is_prose: np.ndarray) -> np.ndarray:
    """Return for each segment whether it only resembles prose, and starts a table's row.

    That is so if the cells beside its stack share the stack's baselines, as the amounts beside a receipt's items do.
    """
    lines = np.flatnonzero(is_prose)
    y, height = boxes.y[lines], boxes.height[lines]
    page_left, page_right = np.full(len(lines), boxes.left.min()), np.full(len(lines), boxes.right.max())
    windows, others = boxes.find_in_windows(page_left, y - 0.7 * height, page_right, y + 0.7 * height)
    is_other_stack = stacks[lines[windows]] != stacks[others]
    lines, others = lines[windows[is_other_stack]], others[is_other_stack]

    is_on_right = boxes.x[others] > boxes.x[lines]
    gaps = np.maximum(boxes.left[others] - boxes.right[lines], boxes.left[lines] - boxes.right[others])
    offsets = abs(boxes.y[others] - boxes.y[lines])
    nearest = select_group_min(2 * lines + is_on_right, gaps + 4 * offsets)
    lines, others, is_on_right, offsets = lines[nearest], others[nearest], is_on_right[nearest], offsets[nearest]

    stack_lefts, stack_rights = compute_group_min(stacks, boxes.left), compute_group_max(stacks, boxes.right)
    own, other = stacks[lines], stacks[others]
    height = compute_group_mean(stacks, boxes.height)[own]
    own_widths, other_widths = stack_rights[own] - stack_lefts[own], stack_rights[other] - stack_lefts[other]
    gutters = np.maximum(stack_lefts[other] - stack_rights[own], stack_lefts[own] - stack_rights[other])
    min_widths = np.minimum(own_widths, other_widths)
    is_distant = (gutters > _MAX_GUTTER_TO_WIDTH_RATIO * min_widths) & (min_widths < _MIN_PAGE_WIDTH * height)
    line_counts = np.bincount(stacks)[own]
    is_distant &= (line_counts > 2) | (min_widths < _MAX_VALUE_WIDTH * height)  # not two wrapped headings
    is_narrow = (own_widths < _MIN_BODY_WIDTH * height) | (other_widths < _MAX_VALUE_WIDTH * height)
    is_cell = is_distant | (is_narrow & ~is_prose[others])
    is_aligned = is_cell & (offsets < _MAX_ROW_OFFSET * height)

    sides = 2 * own + is_on_right
    aligned_counts, cell_counts = np.bincount(sides, is_aligned)[sides], np.bincount(sides, is_cell)[sides]
    is_table = aligned_counts >= _MIN_ALIGNED_FRACTION * cell_counts
    is_table &= (aligned_counts > 1) | (line_counts <= MAX_WRAPPED_CELL_LINES)  # one may be a coincidence
    starts_row = np.zeros(len(boxes), bool)
    starts_row[lines[is_aligned & is_table]] = True
    return starts_row
