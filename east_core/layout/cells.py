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
_MAX_SPACE_WIDTH = 1.2
_MAX_TAB_STOP_OFFSET = 0.35
_MIN_TAB_STOP_LINES = 4  # one less beside a gap that is wider than a space
_MIN_WIDE_GAP = 1.5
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
        follows_gap = np.ones(len(words), bool)
        follows_gap[second] = is_gutter
        min_line_counts = _MIN_TAB_STOP_LINES - (gaps > _MAX_SPACE_WIDTH)
        is_gutter &= _count_tab_stop_lines(words, follows_gap)[second] >= min_line_counts
        is_wide = gaps > _MIN_WIDE_GAP
        is_gutter[is_wide] |= _continues_vertically(words, first[is_wide], second[is_wide])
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


def _count_tab_stop_lines(words: TextBoxes, follows_gap: np.ndarray) -> np.ndarray:
    """Return for each word the number of consecutive lines in which a word starts at its x, after a gap."""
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


def _continues_vertically(words: TextBoxes, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return for the gap of each pair of words whether there is a line above or below that leaves its middle empty."""
    y, height = words.y[first], words.height[first]
    middle = (words.right[first] + words.left[second]) / 2
    continues = np.zeros(len(first), bool)
    for top, bottom in (-MAX_LINE_PITCH, -MIN_LINE_PITCH), (MIN_LINE_PITCH, MAX_LINE_PITCH):
        gaps, others = words.find_in_windows(
            words.left[first], y + top * height, words.right[second], y + bottom * height
        )
        distances = abs(words.y[others] - y[gaps]) / height[gaps]
        min_distances = np.full(len(first), np.inf)
        np.minimum.at(min_distances, gaps, distances)
        is_in_nearest_line = distances < min_distances[gaps] + MIN_LINE_PITCH
        covers_middle = abs(words.x[others] - middle[gaps]) < words.width[others] / 2 + 0.4 * height[gaps]
        is_open = np.isfinite(min_distances)
        is_open[gaps[is_in_nearest_line & covers_middle]] = False
        continues |= is_open
    return continues
