"""Find the word that follows each word on its baseline, at any angle. Lengths are in text heights."""

import math

import numpy as np

from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.polygons import compute_extent, compute_quad_center, measure_quad
from east_core.geometry.spatial_index import find_overlapping_pairs

_MAX_GAP = 3.0  # spans a single character that the detector missed, with its two spaces
_MAX_LATERAL_OFFSET = 0.5  # between the centers of adjacent words, across the text
_MAX_HEIGHT_RATIO = 2.0
_MAX_ANGLE_DIFFERENCE = math.radians(25)


def find_adjacent_words(quads: np.ndarray) -> np.ndarray:
    """Return the (M, 2) index pairs (word, the word to its right). A word has at most one neighbor on each side.

    The first edge of each of the (N, 4, 2) `quads` runs along its text.
    """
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
            padding = abs(frames[k, axis]) * frames[k, 3] * _MAX_GAP / 2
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
        & (gap < _MAX_GAP * high)
        & (lateral_offset < _MAX_LATERAL_OFFSET * (low + high) / 2)
        & (high < _MAX_HEIGHT_RATIO * low)
        & (first[0] * second[0] + first[1] * second[1] > math.cos(_MAX_ANGLE_DIFFERENCE))
    )
    return gap + lateral_offset if is_adjacent else math.inf
