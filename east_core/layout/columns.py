"""Order the paragraphs of a page: by column where a gutter separates independent texts, otherwise row by row.

Lengths are in text heights. A table's cell is a paragraph too, usually of one line.
"""

from typing import NamedTuple

import numpy as np

from east_core.geometry.jit import kernel
from east_core.layout.paragraphs import MAX_WRAPPED_CELL_LINES
from east_core.layout.text_boxes import TextBoxes, compute_group_max, compute_group_min

_MAX_ROW_OFFSET = 0.55
_GUTTER_OFFSET = 0.3  # from the edge of a paragraph; a box may also reach this far across a gutter
_MIN_HEADER_GAP = 1.2
_MIN_PAIRED_FRACTION = 0.7
_MAX_TABLE_ROW_GAP = 2.5
_MAX_TABLE_TEXT_GAP = 1.0  # between a table's row and a row with only one cell


class _Paragraphs(NamedTuple):
    """The geometry of N paragraphs, as (N,) arrays in pixels."""

    left: np.ndarray
    right: np.ndarray
    first_y: np.ndarray  # the center of the first line
    last_y: np.ndarray
    height: np.ndarray  # of the text
    line_count: np.ndarray

    def take(self, indices: np.ndarray) -> "_Paragraphs":
        return _Paragraphs(*(field[indices] for field in self))


def order_segments(boxes: TextBoxes, labels: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each segment's rank in reading order, line index and block index.

    Args:
        boxes: The segments.
        labels: The paragraph label of each segment.
        stacks: The stack label of each segment; see `east_core.layout.paragraphs`.
    """
    merged = boxes.merge(labels)
    first_y, last_y = compute_group_min(labels, boxes.y), compute_group_max(labels, boxes.y)
    paragraphs = _Paragraphs(merged.left, merged.right, first_y, last_y, merged.height, np.bincount(labels))
    rows = _assign_rows_by_column(paragraphs)

    # If only one cell of a row wraps, the cells after it stay on its first line, as an amount does beside its item.
    is_sole_wrapped = np.bincount(rows, paragraphs.line_count > 1)[rows] == 1
    is_sole_wrapped &= paragraphs.line_count <= MAX_WRAPPED_CELL_LINES
    is_deferred = is_sole_wrapped[labels] & (boxes.y > first_y[labels])
    order = np.lexsort((boxes.y, labels, merged.x[labels], is_deferred, rows[labels]))

    previous, current, rows = order[:-1], order[1:], rows[labels]
    starts_row = rows[previous] != rows[current]
    starts_line = starts_row | (labels[previous] == labels[current]) | (boxes.x[current] < boxes.right[previous])
    starts_line |= abs(boxes.y[current] - boxes.y[previous]) > boxes.height[current] + boxes.height[previous]
    starts_block = starts_row & _find_block_starts(boxes, rows, labels, stacks, order)[rows[current]]
    ranks = np.argsort(order)
    return ranks, np.append(0, starts_line.cumsum())[ranks], np.append(0, starts_block.cumsum())[ranks]


def _find_block_starts(
    boxes: TextBoxes, rows: np.ndarray, labels: np.ndarray, stacks: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return for each row whether it starts a block. The arguments have one value for each segment."""
    tops, bottoms = compute_group_min(rows, boxes.y), compute_group_max(rows, boxes.y)
    heights = compute_group_max(rows, boxes.height)
    gaps = (tops[1:] - bottoms[:-1]) / np.minimum(heights[1:], heights[:-1]) - 1
    has_cells = compute_group_min(rows, labels) != compute_group_max(rows, labels)
    is_line = np.bincount(rows) == 1
    row_stacks = stacks[order[np.diff(rows[order], prepend=-1) != 0]]

    continues = has_cells[1:] & has_cells[:-1] & (gaps < _MAX_TABLE_ROW_GAP)
    continues |= ((has_cells[1:] & is_line[:-1]) | (is_line[1:] & has_cells[:-1])) & (gaps < _MAX_TABLE_TEXT_GAP)
    continues |= row_stacks[1:] == row_stacks[:-1]
    return np.append(True, ~continues | (tops[1:] < tops[:-1]))


def _assign_rows_by_column(paragraphs: _Paragraphs) -> np.ndarray:
    """Split the page recursively at gutters, and return each paragraph's row index in reading order."""
    rows, row_count = np.empty(len(paragraphs.left), np.int64), 0
    pending = [np.argsort(paragraphs.first_y, kind="stable")]
    while pending:
        indices = pending.pop()
        region = paragraphs.take(indices)
        parts = _split_at_gutter(region)
        if parts is None:
            rows[indices] = row_count + _assign_rows(region.first_y, region.last_y, region.height)
            row_count = rows[indices[-1]] + 1
        else:
            pending += [indices[parts == part] for part in np.unique(parts)[::-1]]
    return rows


@kernel
def _assign_rows(first_y: np.ndarray, last_y: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the row indices of paragraphs that are sorted by `first_y`. A row's cells share their top or middle."""
    rows, row, first = np.empty(len(first_y), np.int64), 0, 0
    for index in range(len(first_y)):
        top_offset = first_y[index] - first_y[first]
        middle_offset = abs(top_offset + last_y[index] - last_y[first]) / 2
        if min(top_offset, middle_offset) > _MAX_ROW_OFFSET * (heights[first] + heights[index]) / 2:
            row, first = row + 1, index
        rows[index] = row
    return rows


def _split_at_gutter(region: _Paragraphs) -> np.ndarray | None:
    """Return each paragraph's side of the longest gutter: 0 above, 1 left, 2 right, 3 below. None without a gutter."""
    xs, starts, stops, lengths = _find_gutters(region, _GUTTER_OFFSET * region.height)
    rejected, height = set(), region.height.mean()
    for gutter in np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]:
        key = starts[gutter], stops[gutter], xs[gutter] // height  # the cells of a table's column share their gutter
        if key in rejected:
            continue
        start, stop = _trim_headers(region, starts[gutter], stops[gutter])
        beside = region.take(np.arange(start, stop))
        is_right = beside.left + beside.right > 2 * xs[gutter]
        if not _is_table(beside, is_right):
            return np.concatenate([np.zeros(start), 1 + is_right, np.full(len(region.left) - stop, 3)])
        rejected.add(key)
    return None


@kernel
def _find_gutters(region: _Paragraphs, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Extend a vertical line along each edge of each paragraph of prose, up and down to the text that crosses it.

    Args:
        region: Paragraphs sorted by `first_y`.
        offsets: For each paragraph, the distance of its lines from its edges.

    Returns:
        Each line's x, the start and stop index of the paragraphs along it, and its length with text on both sides.
        The length is 0 unless the paragraph faces other prose, or is long and faces any text.
    """
    left, right, first_y, last_y, _, line_count = region
    xs, lengths = np.zeros(2 * len(left)), np.zeros(2 * len(left))
    starts, stops = np.zeros(len(xs), np.int64), np.zeros(len(xs), np.int64)
    for gutter in range(len(xs)):
        paragraph, is_right_edge = gutter // 2, gutter % 2 == 1
        if line_count[paragraph] == 1:
            continue
        x = right[paragraph] + offsets[paragraph] if is_right_edge else left[paragraph] - offsets[paragraph]
        start, stop = paragraph, paragraph + 1
        while start > 0 and not left[start - 1] + offsets[start - 1] < x < right[start - 1] - offsets[start - 1]:
            start -= 1
        while stop < len(left) and not left[stop] + offsets[stop] < x < right[stop] - offsets[stop]:
            stop += 1
        top, bottom, has_neighbor = np.inf, -np.inf, False  # of the text on the other side
        own_top, own_bottom = first_y[paragraph], last_y[paragraph]
        for other in range(start, stop):
            if (left[other] + right[other] > 2 * x) != is_right_edge:
                own_top, own_bottom = min(own_top, first_y[other]), max(own_bottom, last_y[other])
                continue
            top, bottom = min(top, first_y[other]), max(bottom, last_y[other])
            if first_y[other] <= last_y[paragraph] and last_y[other] >= first_y[paragraph]:
                has_neighbor |= line_count[other] > 1 or line_count[paragraph] > MAX_WRAPPED_CELL_LINES
        if has_neighbor:
            xs[gutter], starts[gutter], stops[gutter] = x, start, stop
            lengths[gutter] = min(bottom, own_bottom) - max(top, own_top)
    return xs, starts, stops, lengths


def _trim_headers(region: _Paragraphs, start: int, stop: int) -> tuple[int, int]:
    """Remove the detached single lines, such as running heads and page numbers, from both ends of a range."""
    part = region.take(np.arange(start, stop))
    gaps = part.first_y[1:] - np.maximum.accumulate(part.last_y)[:-1]
    cuts = 1 + np.flatnonzero(gaps > (1 + _MIN_HEADER_GAP) * part.height[1:])
    prose = np.flatnonzero(part.line_count > 1)
    if not len(prose):
        return start, stop
    is_header = (cuts <= prose[0]) & (part.first_y[cuts - 1] - part.first_y[0] < 2 * part.height[0])
    is_footer = (cuts > prose[-1]) & (part.first_y[-1] - part.first_y[cuts] < 4 * part.height[-1])
    return start + cuts[is_header].max(initial=0), start + cuts[is_footer].min(initial=stop - start)


def _is_table(paragraphs: _Paragraphs, is_right: np.ndarray) -> bool:
    """Return whether most paragraphs on one side of a gutter share their row with one on the other side."""
    rows = _assign_rows(paragraphs.first_y, paragraphs.last_y, paragraphs.height)
    has_left, has_right = np.bincount(rows, ~is_right) > 0, np.bincount(rows, is_right) > 0
    paired_count = np.count_nonzero(has_left & has_right)
    is_prose = paragraphs.line_count > MAX_WRAPPED_CELL_LINES
    if paired_count < 3 and (is_prose & is_right).any() and (is_prose & ~is_right).any():
        return False  # two columns start at one height, and so may their footnotes
    return paired_count >= _MIN_PAIRED_FRACTION * min(has_left.sum(), has_right.sum())
