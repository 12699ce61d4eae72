"""Chooses the regions that a line recognizer reads. A strip is the rectangle around a run of adjacent words."""

from itertools import pairwise

import numpy as np

from east_core.geometry.quads import compute_axes, compute_sizes
from east_core.layout.reading_order import compute_line_boxes
from east_core.postprocessing.masks import rasterize_quads

_MAX_HEIGHT_RATIO = 1.4  # of a strip to its highest word; a curved line exceeds it
_MAX_ASPECT_RATIO = 30
_EDGE_QUANTILE = 0.25

# The search for ink beyond the end of a strip. Lengths are in samples.
_SAMPLES_PER_HEIGHT = 16
_ROW_MARGIN = 3  # above and below the strip, where a ruling line has ink and a character has none
_INNER_LENGTH, _OUTER_LENGTH = 16, 40
_MAX_GAP, _MIN_TRAILING_GAP = 20, 5
_MIN_INK_CONTRAST = 0.45  # relative to the strip's own text


def find_strips(quads: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the (M, 4, 2) strips in reading order, and for each the indices of its words.

    Args:
        quads: (N, 4, 2) words, from left to right within each cell, with the first edge along the text. N >= 1.
        cells: (N,) labels. Consecutive words with the same label share a strip, unless it is too long or curved.
    """
    starts = np.flatnonzero(np.diff(cells, prepend=cells[0] - 1)).tolist()
    word_heights, centers = compute_sizes(quads)[1], quads.mean(1)
    while True:
        runs = [np.arange(start, end) for start, end in pairwise([*starts, len(quads)])]
        strips = compute_line_boxes(quads, np.repeat(np.arange(len(runs)), [len(run) for run in runs]))
        splits = []
        for run, width, height in zip(runs, *compute_sizes(strips), strict=True):
            is_curved = height > _MAX_HEIGHT_RATIO * word_heights[run].max()
            if len(run) > 1 and (is_curved or width > _MAX_ASPECT_RATIO * height):
                middle = run[max(1, len(run) // 3) : len(run) - len(run) // 3 + (len(run) == 3)]
                splits.append(middle[np.linalg.norm(centers[middle] - centers[middle - 1], axis=1).argmax()])
        if not splits:
            return np.array([_fit_height(strip, quads[run]) for strip, run in zip(strips, runs, strict=True)]), runs
        starts = sorted(starts + splits)


def _fit_height(strip: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Move the long edges of `strip` inward to those of most `words`. One loose box would shrink the text in a crop."""
    across = strip[3] - strip[0]
    offsets = (words - strip[0]) @ across / (across @ across)  # 0 at the top edge, and 1 at the bottom edge
    top = np.quantile(offsets[:, :2].mean(1), _EDGE_QUANTILE)
    bottom = np.quantile(offsets[:, 2:].mean(1), 1 - _EDGE_QUANTILE)
    return strip[[0, 1, 1, 0]] + np.outer([top, top, bottom, bottom], across)


def extend_strips(pixels: np.ndarray, strips: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """Return `strips` lengthened over the adjacent ink that has no box, such as a lone digit or a minus sign.

    Args:
        pixels: (H, W, 3) uint8 page.
        strips: (M, 4, 2) rectangles with the first edge along the text.
        quads: (N, 4, 2) all boxes of the page. No strip is extended into one, or into another strip.
    """
    for _ in ("right", "left"):
        is_occupied = rasterize_quads(np.concatenate([quads, strips]), pixels.shape[1], pixels.shape[0])
        strips = np.roll(_extend_right_ends(pixels, is_occupied, strips), 2, axis=1)  # rotates by 180 degrees
    return strips


def _extend_right_ends(pixels: np.ndarray, is_occupied: np.ndarray, strips: np.ndarray) -> np.ndarray:
    (along, across), (widths, heights) = compute_axes(strips), compute_sizes(strips)
    column_steps = along * (heights / widths / _SAMPLES_PER_HEIGHT)[:, None]
    rows = np.arange(-_ROW_MARGIN, _SAMPLES_PER_HEIGHT + _ROW_MARGIN) + 0.5
    columns = np.arange(-_INNER_LENGTH, _OUTER_LENGTH) + 0.5
    extended = strips.copy()
    for strip, column_step, row_step in zip(extended, column_steps, across / _SAMPLES_PER_HEIGHT, strict=True):
        points = strip[1] + rows[:, None, None] * row_step + columns[:, None] * column_step
        x, y = np.moveaxis(points.clip(0, np.subtract(is_occupied.shape[::-1], 1)).astype(int), 2, 0)
        strip[1:3] += _measure_extension(pixels[y, x].sum(2, dtype=np.float32), is_occupied[y, x]) * column_step
    return extended


def _measure_extension(gray: np.ndarray, is_occupied: np.ndarray) -> int:
    """Return the number of columns from a strip's end to the end of the complete characters that follow it."""
    text_rows = slice(_ROW_MARGIN, -_ROW_MARGIN)
    contrast = np.abs(gray - np.median(gray))
    is_ink = contrast[:, _INNER_LENGTH:] > _MIN_INK_CONTRAST * contrast[text_rows, :_INNER_LENGTH].max()
    is_ink[is_ink.mean(1) > 0.8] = False  # an underline
    is_obstacle = (is_ink.mean(0) > 0.8) | (is_occupied[text_rows, _INNER_LENGTH:].mean(0) > 0.3)
    is_obstacle[0] = False  # may lie within the strip's last pixel
    limit = int(np.append(is_obstacle, True).argmax())
    ink_columns = np.flatnonzero(is_ink[text_rows, :limit].any(0)).tolist()
    length = 0
    for previous, column, following in zip([-1, *ink_columns], ink_columns, [*ink_columns[1:], limit], strict=False):
        if column - previous > _MAX_GAP:
            break
        if following - column > _MIN_TRAILING_GAP:
            length = column + 2
    return length
