"""Group adjacent words into cells, by telling word spaces from the gaps between columns. Lengths are in text heights.

Width alone does not tell: a newspaper's gutter is narrower than the spaces of a justified line. The lines above and
below do.
"""

import numpy as np

from east_core.layout.text_boxes import TextBoxes, group_linked, select_group_min

MAX_LINE_PITCH = 2.6  # between the centers of consecutive lines; includes double spacing
MIN_LINE_PITCH = 0.5

_MIN_GUTTER_WIDTH = 0.5
_MIN_GUTTER_TO_SPACE_RATIO = 1.5  # to the page's median space, which is wide in a monospaced font
_SPACE_WIDTH = 0.4
_MAX_SPACE_WIDTH = 1.2
_MAX_TAB_STOP_OFFSET = 0.35
_MIN_TAB_STOP_LINES = 4  # one less beside a gap that is wider than a space
_MIN_WIDE_GAP = 1.5
_MAX_UNCOVERED_GAP = 2.0
_MAX_MARKER_WIDTH = 2.5
_MIN_ITEM_WIDTH = 6


def group_cells(words: TextBoxes, pairs: np.ndarray) -> np.ndarray:
    """Return the cell label of each word, given the (M, 2) `pairs` of adjacent words (left, right)."""
    first, second = pairs.T
    gap_widths, heights = words.left[second] - words.right[first], words.height[pairs]
    gaps = gap_widths / heights.max(1)
    spaces = np.sort(gaps[gaps < _MAX_SPACE_WIDTH])
    median_space = spaces[len(spaces) // 2] if len(spaces) else 0.0
    min_gutter_width = np.clip(_MIN_GUTTER_TO_SPACE_RATIO * median_space, _MIN_GUTTER_WIDTH, _MAX_SPACE_WIDTH)
    is_gutter = gap_widths > min_gutter_width * heights.min(1)  # the smaller height: a headline may follow body text
    if is_gutter.any():
        left_aligned_counts = _count_tab_stop_lines(words, second[~is_gutter])[second]
        right_aligned_counts = _count_tab_stop_lines(words.mirror(), first[~is_gutter])[first]
        min_line_counts = _MIN_TAB_STOP_LINES - (gaps > _MAX_SPACE_WIDTH)
        is_gutter &= np.maximum(left_aligned_counts, right_aligned_counts) >= min_line_counts
        is_wide = gaps > _MIN_WIDE_GAP
        is_open, is_covered = _inspect_neighboring_lines(words, first[is_wide], second[is_wide])
        is_gutter[is_wide] |= is_open | (~is_covered & (gaps[is_wide] > _MAX_UNCOVERED_GAP))
    return group_linked(len(words), first[~is_gutter], second[~is_gutter])


def attach_list_markers(words: TextBoxes, pairs: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each narrow cell at the start of a line, such as a bullet or a number, with the long cell beside it.

    Returns:
        The segment label of each word, and for each segment whether it starts with a marker.
    """
    boxes = words.merge(cells)
    first, second = cells[pairs[cells[pairs[:, 0]] != cells[pairs[:, 1]]]].T
    widths = boxes.width / boxes.height
    is_marker = (widths[first] < _MAX_MARKER_WIDTH) & (widths[second] > _MIN_ITEM_WIDTH)
    segments = group_linked(len(boxes), first[is_marker], second[is_marker])
    return segments[cells], np.bincount(segments) > 1


def _count_tab_stop_lines(words: TextBoxes, inner_words: np.ndarray) -> np.ndarray:
    """Return for each word the number of consecutive lines in which a word starts at its x, after a gap.

    `inner_words` are the indices of the words that follow an ordinary space instead.
    """
    follows_gap = np.ones(len(words), bool)
    follows_gap[inner_words] = False
    starts = np.flatnonzero(follows_gap)
    x, y, height = words.left[starts], words.y[starts], words.height[starts]
    windows, lower = words.find_in_windows(
        x - height / 4, y + MIN_LINE_PITCH * height, x + height / 2, y + MAX_LINE_PITCH * height
    )
    nearest = select_group_min(windows, words.y[lower])
    upper, lower = starts[windows[nearest]], lower[nearest]
    is_aligned = abs(words.left[upper] - words.left[lower]) < _MAX_TAB_STOP_OFFSET * words.height[upper]
    is_aligned &= follows_gap[lower]
    tab_stops = group_linked(len(words), upper[is_aligned], lower[is_aligned])
    return np.bincount(tab_stops)[tab_stops]


def _inspect_neighboring_lines(words: TextBoxes, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return for the gap of each pair of words whether a neighboring line leaves it open, and whether one covers it."""
    left, right, y, height = words.left[first], words.right[second], words.y[first], words.height[first]
    middle = (words.right[first] + words.left[second]) / 2
    has_line, is_covered = np.zeros((2, 2, len(first)), bool)
    for side, (top, bottom) in enumerate([(-MAX_LINE_PITCH, -MIN_LINE_PITCH), (MIN_LINE_PITCH, MAX_LINE_PITCH)]):
        gaps, others = words.find_in_windows(left, y + top * height, right, y + bottom * height)
        distances = abs(words.y[others] - y[gaps]) / height[gaps]
        min_distances = np.full(len(first), np.inf)
        np.minimum.at(min_distances, gaps, distances)
        is_in_nearest_line = distances < min_distances[gaps] + MIN_LINE_PITCH
        covers_middle = abs(words.x[others] - middle[gaps]) < words.width[others] / 2 + _SPACE_WIDTH * height[gaps]
        has_line[side, gaps] = True
        is_covered[side, gaps[is_in_nearest_line & covers_middle]] = True
    is_open = has_line & ~is_covered
    return is_open[0] | is_open[1], is_covered[0] | is_covered[1]
