"""Leaves each character in one box, so that a recognizer reads it once."""

from itertools import groupby

import numpy as np

from east_core.geometry.jit import kernel
from east_core.geometry.polygons import align_to_long_axis, compute_bounds, compute_extent, measure_quad
from east_core.geometry.quads import (
    as_quads,
    bounds_to_quads,
    compute_areas,
    compute_axes,
    quads_to_bounds,
    rotate_points,
)
from east_core.geometry.spatial_index import (
    compute_contained_fractions,
    find_overlapping_pairs,
    label_connected_components,
)

_MIN_DUPLICATE_FRACTION = 0.6  # of a box's area, inside another box
# In text heights, for two boxes on one line:
_MIN_SHARED_HEIGHT = 0.6
_MAX_MARGIN_OVERLAP = 0.25  # the margins of adjacent words share up to this length
_MIN_JOINED_OVERLAP = 1.1  # about two characters: the network has seen one word


def remove_overlaps(quads: np.ndarray, scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Join the boxes of a line that share several characters, remove duplicates, and divide smaller overlaps.

    Args:
        quads: (N, 4, 2) convex quads.
        scores: (N,). A joined box has the mean score of its parts.
        threshold: A box with a lower score never changes or removes one that reaches it.
    """
    quads, scores, is_confident = as_quads(quads).copy(), scores.copy(), scores >= threshold
    pairs = find_overlapping_pairs(compute_bounds(quads))
    if not len(pairs):
        return quads, scores
    align_to_long_axis(quads)
    overlaps, are_confident = _measure_line_overlaps(quads, pairs), is_confident[pairs].all(1)
    links = pairs[(overlaps > _MIN_JOINED_OVERLAP) & are_confident]
    words = label_connected_components(len(quads), links)
    for word, group in groupby(sorted(np.unique(links), key=words.__getitem__), words.__getitem__):
        parts = list(group)
        quads[word], scores[word] = _enclose_quads(quads[parts]), scores[parts].mean()
    is_kept = words == np.arange(len(quads))
    is_between_words = words[pairs[:, 0]] != words[pairs[:, 1]]
    pairs, overlaps, are_confident = (
        words[pairs[is_between_words]],
        overlaps[is_between_words],
        are_confident[is_between_words],
    )

    # Of two duplicates, a confident box outranks a low-score one, and the larger of two confident ones remains.
    is_duplicate = compute_contained_fractions(quads, pairs) > _MIN_DUPLICATE_FRACTION
    is_duplicate |= (overlaps > _MAX_MARGIN_OVERLAP) & ~are_confident
    inner, outer = pairs[is_duplicate].T
    ranks = np.where(is_confident, 1 + compute_areas(quads), scores).argsort().argsort()
    is_kept[np.where(ranks[inner] < ranks[outer], inner, outer)] = False

    _divide_overlaps(quads, pairs[(overlaps > _MAX_MARGIN_OVERLAP) & are_confident & is_kept[pairs].all(1)])
    return quads[is_kept], scores[is_kept]


def _enclose_quads(quads: np.ndarray) -> np.ndarray:
    """Return the smallest (4, 2) rectangle that contains all `quads`, in the direction of their first edges."""
    along = compute_axes(quads)[0]
    along_x, along_y = (along * np.sign(along @ along[0])[:, None]).sum(0)
    angle = np.arctan2(along_y, along_x)
    bounds = quads_to_bounds(rotate_points(quads, -angle))
    return rotate_points(bounds_to_quads([*bounds[:, :2].min(0), *bounds[:, 2:].max(0)]), angle)[0]


@kernel
def _measure_line_overlaps(quads: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the length, in text heights, that each of the (M, 2) `pairs` shares if it is on one line, else 0.

    The first edge of each quad must be a long one.
    """
    overlaps = np.zeros(len(pairs))
    for index in range(len(pairs)):
        first, second = quads[pairs[index, 0]], quads[pairs[index, 1]]
        cos, sin, _, _ = measure_quad(first)
        left, top, right, bottom = compute_extent(first, 4, cos, sin)
        other_left, other_top, other_right, other_bottom = compute_extent(second, 4, cos, sin)
        height = max(bottom - top, other_bottom - other_top)
        if min(bottom, other_bottom) - max(top, other_top) > _MIN_SHARED_HEIGHT * height:
            overlaps[index] = (min(right, other_right) - max(left, other_left)) / height
    return overlaps


@kernel
def _divide_overlaps(quads: np.ndarray, pairs: np.ndarray) -> None:
    """Shorten the first quad of each of the (M, 2) `pairs` in place, so that it ends in the middle of their overlap."""
    original = quads.copy()
    for index in range(len(pairs)):
        first, second = pairs[index, 0], pairs[index, 1]
        cos, sin, _, _ = measure_quad(original[first])
        left, _, right, _ = compute_extent(original[first], 4, cos, sin)
        other_left, _, other_right, _ = compute_extent(original[second], 4, cos, sin)
        middle = (max(left, other_left) + min(right, other_right)) / 2
        for vertex in range(4):
            excess = cos * quads[first, vertex, 0] + sin * quads[first, vertex, 1] - middle
            if (excess > 0) == (left + right < other_left + other_right):
                quads[first, vertex, 0] -= excess * cos
                quads[first, vertex, 1] -= excess * sin
