"""Split a deskewed page at the gutters between columns of prose. Lengths are in text heights.

The gaps in tables, forms and receipts are not gutters: those layouts are read row by row.
"""

import numpy as np

_BINS_PER_HEIGHT = 8
# (minimum width, minimum rows of prose on either side) of a gutter. Word gaps often line up over a few rows, so a short
# gutter must be wider.
_GUTTER_SIZES = (0.6, 4), (1.2, 3)
_MIN_PROSE_ROWS = min(row_count for _, row_count in _GUTTER_SIZES)
_HEADING_PADDING = 0.3  # per text height above the median: closes the wider word gaps of a heading
_MIN_PROSE_LENGTH = 7  # the length of the text beside a gutter, in most rows
_MIN_PROSE_FILL = 0.75  # the fraction of a line of prose that its words cover
_MAX_WORD_GAP = 1.2
_MAX_VERTICAL_GAP = 4  # a larger page-wide gap ends the columns above it


def assign_column_blocks(bounds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the (N,) index of each word's block, in reading order.

    Args:
        bounds: (N, 4) axis-aligned word boxes (x0, y0, x1, y1).
        rows: (N,) row indices, ascending from the top and equal for all words of a line.
    """
    blocks, count = np.zeros(len(bounds), np.int64), 0
    pending = [np.arange(len(bounds))]
    while pending:
        words = pending.pop()
        parts = _split_block(bounds[words], rows[words]) if len(words) >= 2 * _MIN_PROSE_ROWS else None
        if parts is None:
            blocks[words], count = count, count + 1
        else:
            pending += [words[parts == part] for part in np.unique(parts)[::-1]]
    return blocks


def _split_block(bounds: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """Return each word's part index in reading order, or None if the block has no gutter or vertical gap."""
    lefts, tops, rights, bottoms = bounds.T / np.sort(bounds[:, 3] - bounds[:, 1])[len(bounds) // 2]
    if (rights - lefts).sum() < 2 * _MIN_PROSE_ROWS * _MIN_PROSE_LENGTH * _MIN_PROSE_FILL:
        return None  # too little text for two columns, as in most photos
    sections = _group_intervals(tops, bottoms + _MAX_VERTICAL_GAP)
    if sections.any():
        return sections
    rows = np.unique(rows, return_inverse=True)[1]
    padding = _HEADING_PADDING * (bottoms - tops - 1.25).clip(0, _MAX_VERTICAL_GAP)
    extents = np.array([lefts - padding, rights + padding])
    starts, stops = np.round((extents - extents.min()) * _BINS_PER_HEIGHT).astype(np.int64)
    edges = np.zeros((rows.max() + 1, stops.max() + 1), np.int8)
    np.add.at(edges, (rows, starts), 1)
    np.add.at(edges, (rows, stops), -1)
    occupied = edges.cumsum(1, dtype=np.int8) > 0
    gutter = _find_longest_gutter(occupied)
    if gutter is None:
        return None
    top, bottom, x = gutter
    parts = np.where(rows < top, 0, np.where(rows > bottom, 3, np.where(starts < x, 1, 2)))
    return parts if parts.min() < parts.max() else None


def _group_intervals(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    """Return the group index of each interval, from the top; overlapping intervals share a group."""
    order = np.argsort(tops)
    groups = np.zeros(len(tops), np.int64)
    groups[order[1:]] = (tops[order[1:]] > np.maximum.accumulate(bottoms[order])[:-1]).cumsum()
    return groups


def _find_longest_gutter(occupied: np.ndarray) -> tuple[int, int, int] | None:
    """Return (first row, last row, bin) of the longest empty vertical strip with prose on both sides, or None."""
    if len(occupied) < _MIN_PROSE_ROWS or occupied.shape[1] <= 2 * _MIN_PROSE_LENGTH * _BINS_PER_HEIGHT:
        return None
    left, right = _classify_text_to_left(occupied), _classify_text_to_left(occupied[:, ::-1])[:, ::-1]
    occupied_counts = occupied.cumsum(1, dtype=np.int32)
    for min_width, min_row_count in _GUTTER_SIZES:
        width = round(min_width * _BINS_PER_HEIGHT)
        clear = occupied_counts[:, width:] == occupied_counts[:, :-width]  # column x stands for bins x + 1 to x + width
        sides = left[:, 1 : 1 - width], right[:, 1 : 1 - width]
        # Only the few bins that have enough rows with prose on each side can hold a gutter.
        xs = np.flatnonzero(np.minimum(*((clear & (side == 1)).sum(0) for side in sides)) >= min_row_count)
        if not len(xs):
            continue
        clear, sides = clear[:, xs], (sides[0][:, xs], sides[1][:, xs])
        # Down each bin, count the rows of prose and of other text since a word last crossed it.
        prose = np.minimum(*(_count_since_blocked(side == 1, clear) for side in sides))
        non_prose = np.maximum(*(_count_since_blocked(side == -1, clear) for side in sides))
        strip_ends = clear & ~np.vstack([clear[1:], np.zeros_like(clear[:1])])
        lengths = _count_since_blocked(clear, clear) * (strip_ends & (prose >= min_row_count) & (prose > non_prose))
        if lengths.any():
            bottom, index = map(int, np.unravel_index(lengths.argmax(), lengths.shape))
            return bottom - lengths[bottom, index] + 1, bottom, xs[index] + 1
    return None


def _classify_text_to_left(occupied: np.ndarray) -> np.ndarray:
    """Classify the nearest text left of each bin: 1 if it has the length of prose, -1 if shorter, 0 if absent."""
    bins = np.arange(occupied.shape[1], dtype=np.int32)
    last = np.maximum.accumulate(np.where(occupied, bins, -(2**20)), axis=1)
    after_gap = occupied & (np.diff(last, axis=1, prepend=-(2**20)) > _MAX_WORD_GAP * _BINS_PER_HEIGHT)
    first = np.maximum.accumulate(np.where(after_gap, bins, 0), axis=1)
    return np.where(last < 0, 0, np.where(last - first >= _MIN_PROSE_LENGTH * _BINS_PER_HEIGHT, 1, -1)).astype(np.int8)


def _count_since_blocked(flags: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """Count `flags` down each bin, resetting the count in rows where `clear` is false."""
    total = (flags & clear).cumsum(0, dtype=np.int32)
    return total - np.maximum.accumulate(np.where(clear, 0, total), axis=0)
