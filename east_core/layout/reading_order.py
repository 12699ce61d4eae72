"""Group words into lines and sort them into reading order. Lengths are in text heights.

All functions take float64 quads whose first edge runs along the text; see `east_core.layout.orientation`.
Points are complex numbers x + iy here, so that a rotation is one multiplication.
"""

import math

import numpy as np

from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.polygons import (
    compute_bounds,
    compute_extent,
    compute_quad_axes,
    compute_quad_center,
    measure_quad,
)
from east_core.geometry.quads import as_complex, as_quads, compute_axes, rectangles_to_quads
from east_core.geometry.spatial_index import find_overlapping_pairs, label_connected_components
from east_core.layout.column_segmentation import assign_column_blocks

_MAX_WORD_GAP = 1.5
_MAX_LATERAL_OFFSET = 0.5  # between the centers of adjacent words, across the text
_MAX_HEIGHT_RATIO = 2.0
_MAX_ANGLE_DIFFERENCE = math.radians(25)


def compute_reading_order(
    quads: np.ndarray, text_angle: float = 0.0, right_to_left: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Sort words by column, row and position in their line.

    Args:
        quads: (N, 4, 2) words.
        text_angle: Direction of the majority of the words in radians, to within a few degrees.
        right_to_left: Read words, table cells and columns from right to left.

    Returns:
        The (N,) indices that sort the words, and the (N,) line index of each sorted word.
    """
    if len(quads) < 2:
        return np.arange(len(quads)), np.zeros(len(quads), np.int64)
    quads = as_quads(quads)
    pairs = find_adjacent_words(quads)
    lines = label_connected_components(len(quads), pairs)
    offsets, _, _, heights = _measure_lines(quads, lines)
    deskewed = _deskew_quads(quads, offsets, heights, float(text_angle), right_to_left)

    rows, xs, positions = _locate_words(deskewed, np.zeros(len(quads), np.int64), lines)
    blocks = assign_column_blocks(compute_bounds(deskewed), rows)
    if blocks.any():
        lines = label_connected_components(len(quads), pairs[blocks[pairs[:, 0]] == blocks[pairs[:, 1]]])
        rows, xs, positions = _locate_words(deskewed, blocks, lines)
    order = np.lexsort((-positions if right_to_left else positions, lines, xs, rows))
    lines, line_indices = lines[order], np.zeros(len(quads), np.int64)
    line_indices[1:] = (lines[1:] != lines[:-1]).cumsum()
    return order, line_indices


def compute_line_boxes(quads: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Return one rectangle per line, with its first edge along the text.

    Args:
        quads: (N, 4, 2) words in reading order, N >= 1.
        lines: (N,) their line indices, ascending from 0.
    """
    starts = np.flatnonzero(np.diff(lines, prepend=-1))
    ends = np.append(starts[1:], len(lines)) - 1
    centers, along = as_complex(quads).sum(1) / 4, as_complex(compute_axes(quads)[0])
    # The vector between the two ends of a line is more precise than the angles of its words.
    spans, end_axes = centers[ends] - centers[starts], (along[starts] + along[ends]) / 2
    angles = np.angle(end_axes + spans * np.sign((spans * end_axes.conj()).real))
    deskewed = (as_complex(quads) * np.exp(-1j * angles)[lines, None]).view(np.float64).reshape(-1, 4, 2)
    low, high = np.minimum.reduceat(deskewed.min(1), starts), np.maximum.reduceat(deskewed.max(1), starts)
    middles = as_complex((low + high) / 2) * np.exp(1j * angles)
    return rectangles_to_quads(np.column_stack([middles.real, middles.imag, high - low, angles])).astype(np.float64)


def find_adjacent_words(quads: np.ndarray) -> np.ndarray:
    """Return the (M, 2) index pairs (word, the word to its right). A word has at most one neighbor on each side."""
    quads = np.ascontiguousarray(quads, np.float64)
    frames, bounds = _compute_search_bounds(quads)
    return _select_nearest_neighbors(frames, find_overlapping_pairs(bounds))


@kernel
def _compute_search_bounds(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 6) frames (cos, sin, width, height, center x, center y), and bounds padded by half a word gap."""
    frames, bounds = np.empty((len(quads), 6)), np.empty((len(quads), 4))
    for k in range(len(quads)):
        frames[k, 0], frames[k, 1], frames[k, 2], frames[k, 3] = measure_quad(quads[k])
        bounds[k, 0], bounds[k, 1], bounds[k, 2], bounds[k, 3] = compute_extent(quads[k], 4, 1.0, 0.0)
        frames[k, 4], frames[k, 5] = compute_quad_center(quads[k])
        for axis in range(2):
            padding = abs(frames[k, axis]) * frames[k, 3] * _MAX_WORD_GAP / 2
            bounds[k, axis] -= padding
            bounds[k, axis + 2] += padding
    return frames, bounds


@kernel
def _select_nearest_neighbors(frames: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Keep each word's nearest successor among `pairs`, then each word's nearest predecessor. Overwrites `pairs`."""
    count, nearest, min_distances = len(pairs), np.empty(len(frames), np.int64), np.empty(len(frames))
    for side in range(2):
        nearest[:], min_distances[:] = -1, np.inf
        for k in range(count):
            distance = _measure_word_distance(frames[pairs[k, 0]], frames[pairs[k, 1]])
            if distance < min_distances[pairs[k, side]]:
                min_distances[pairs[k, side]], nearest[pairs[k, side]] = distance, pairs[k, 1 - side]
        count = 0
        for word in range(len(frames)):
            if nearest[word] >= 0:
                pairs[count, side], pairs[count, 1 - side] = word, nearest[word]
                count += 1
    return pairs[:count]


@subroutine
def _measure_word_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the gap plus the lateral offset of two frames, or infinity if `second` cannot follow `first`."""
    along_x, along_y = first[0] * first[2] + second[0] * second[2], first[1] * first[2] + second[1] * second[2]
    length, dx, dy = math.hypot(along_x, along_y), second[4] - first[4], second[5] - first[5]
    advance, lateral_offset = (dx * along_x + dy * along_y) / length, abs(dy * along_x - dx * along_y) / length
    gap, low, high = advance - length / 2, min(first[3], second[3]), max(first[3], second[3])
    is_adjacent = (
        (advance > 0)
        & (gap < _MAX_WORD_GAP * high)
        & (lateral_offset < _MAX_LATERAL_OFFSET * (low + high) / 2)
        & (high < _MAX_HEIGHT_RATIO * low)
        & (first[0] * second[0] + first[1] * second[1] > math.cos(_MAX_ANGLE_DIFFERENCE))
    )
    return gap + lateral_offset if is_adjacent else math.inf


@kernel
def _deskew_quads(
    quads: np.ndarray, offsets: np.ndarray, heights: np.ndarray, text_angle: float, mirror: bool
) -> np.ndarray:
    """Rotate `quads` so that their lines run from left to right, given the results of `_measure_lines`."""
    # The least-squares slope of the lines is more precise than the angles of the words.
    covariance = variance = mean_height = 0.0
    rotation = complex(math.cos(text_angle), -math.sin(text_angle))
    for k in range(len(quads)):
        offset = offsets[k] * rotation
        covariance, variance = covariance + offset.real * offset.imag, variance + offset.real * offset.real
        mean_height += heights[k] / len(quads)
    angle = text_angle + math.atan2(covariance, variance + 25 * mean_height * mean_height)
    deskewed, rotation = np.empty((len(quads), 4, 2)), complex(math.cos(angle), -math.sin(angle))
    for k in range(len(quads)):
        for i in range(4):
            point = complex(quads[k, i, 0], quads[k, i, 1]) * rotation
            deskewed[k, i, 0], deskewed[k, i, 1] = -point.real if mirror else point.real, point.imag
    return deskewed


def _locate_words(quads: np.ndarray, blocks: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each deskewed word's row index, the x of its line's center, and its position along that line."""
    offsets, centers, axes, heights = _measure_lines(quads, lines)
    rows = _assign_rows(np.lexsort((lines, centers.imag, blocks)), blocks, centers, heights)
    return rows, centers.real, (offsets * axes.conj()).real


@kernel
def _measure_lines(quads: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each word's offset from the center of its line, and that line's center, direction and text height.

    A line's values are the means of its words, and `lines` holds the index of its first word.
    """
    count = len(quads)
    offsets, centers = np.zeros(count, np.complex128), np.zeros(count, np.complex128)
    axes, heights, word_counts = np.zeros(count, np.complex128), np.zeros(count), np.zeros(count)
    for k in range(count):
        along_x, along_y, across_x, across_y = compute_quad_axes(quads[k])
        offsets[k] = complex(*compute_quad_center(quads[k]))
        centers[lines[k]] += offsets[k]
        axes[lines[k]] += complex(along_x, along_y)
        heights[lines[k]] += math.hypot(across_x, across_y)
        word_counts[lines[k]] += 1
    for k in range(count - 1, -1, -1):  # backward, so that the sums of a line are overwritten last
        line, weight = lines[k], 1 / word_counts[lines[k]]
        centers[k], axes[k], heights[k] = weight * centers[line], weight * axes[line], weight * heights[line]
        offsets[k] -= centers[k]
    return offsets, centers, axes, heights


@kernel
def _assign_rows(order: np.ndarray, blocks: np.ndarray, centers: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return each word's row index. `order` is by block and then from the top. Lines side by side share a row."""
    rows, row, first = np.empty(len(order), np.int64), 0, order[0]
    for word in order:
        max_offset = _MAX_LATERAL_OFFSET * min(heights[first], heights[word])
        if blocks[word] != blocks[first] or centers[word].imag - centers[first].imag > max_offset:
            row, first = row + 1, word
        rows[word] = row
    return rows
