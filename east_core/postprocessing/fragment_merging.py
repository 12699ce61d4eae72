"""Merge the fragments of words that are longer than the network's receptive field.

A cell in the middle of a long word, such as a URL, underestimates the distance to both ends, so NMS returns several
fragments with shortened ends. The score map still has one connected component, whose end cells locate the ends.
"""

import numpy as np

from east_core.geometry.candidates import Candidates, find_adjacent_cells
from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.nms import NmsResult, find_vertex_shift
from east_core.geometry.polygons import align_first_edge, align_to_long_axis, compute_extent, make_convex
from east_core.geometry.quads import as_quads, compute_axes, compute_sizes
from east_core.geometry.spatial_index import find_contained_pairs, label_connected_components

# In text heights:
_MIN_WORD_LENGTH = 4.0  # shorter words keep their NMS box
_MIN_INTERIOR_EXTENT = 2.0  # distinguishes a cell inside a word from one next to a space
_END_ZONE_LENGTH = 1.0  # the cells within this distance of a word's end determine that end
_MAX_LATERAL_OFFSET = 0.4  # between the top or bottom edges of two linked cells


def merge_word_fragments(candidates: Candidates, merged: NmsResult) -> tuple[np.ndarray, np.ndarray]:
    """Join the fragments of each long word, and refine its ends from the cells near them.

    Args:
        candidates: The input of `locality_aware_nms`.
        merged: Its output.

    Returns:
        (M, 4, 2) convex quads and their (M,) scores.
    """
    quads, scores, box_indices = as_quads(merged.quads), merged.scores, merged.box_indices
    frames = align_to_long_axis(quads)
    links = _find_fragment_links(candidates.quads, candidates.centers, box_indices, frames)
    if len(links):
        quads, scores, words = _join_fragments(quads, scores, np.bincount(box_indices), links)
        frames, box_indices = align_to_long_axis(quads), words[box_indices]
    if not _refine_word_ends(quads, frames, *candidates, box_indices):
        return quads, scores
    pairs = find_contained_pairs(quads, 0.8)
    if not len(pairs):
        return quads, scores
    # Remove the boxes inside a long word, whose IoU with it is too low for NMS.
    (fragment, word), (lengths, heights) = pairs.T, compute_sizes(quads)
    is_similar = (heights[word] < 1.5 * heights[fragment]) & (scores[word] > scores[fragment] - 0.1)
    is_long = lengths[word] > np.maximum(_MIN_WORD_LENGTH * heights[word], lengths[fragment])
    is_kept = np.ones(len(quads), bool)
    is_kept[fragment[is_similar & is_long]] = False
    return quads[is_kept], scores[is_kept]


def _join_fragments(
    fragments: np.ndarray, scores: np.ndarray, weights: np.ndarray, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join linked fragments into words that extend from the start of the first to the end of the last.

    Args:
        fragments: (N, 4, 2) quads whose first edge runs along the text.
        scores: (N,) fragment scores.
        weights: (N,) weights for averaging the scores.
        links: (L, 2) index pairs of fragments of the same word.

    Returns:
        The words' quads, their scores, and the (N,) word index of each fragment.
    """
    roots, words = np.unique(label_connected_components(len(fragments), links), return_inverse=True)
    along = compute_axes(fragments[roots])[0][words]
    fragments = align_first_edge(fragments, np.arctan2(along[:, 1], along[:, 0]))
    projections = np.einsum("nvi,ni->nv", fragments, along)
    starts = np.searchsorted(np.sort(words), np.arange(len(roots)))
    first, last = (np.lexsort((key, words))[starts] for key in (projections.min(1), -projections.max(1)))
    quads = np.where(np.array([True, False, False, True])[:, None], fragments[first], fragments[last])
    return quads, np.bincount(words, scores * weights) / np.bincount(words, weights), words


@subroutine
def _is_interior_cell(quad: np.ndarray, center: np.ndarray, frame: np.ndarray) -> bool:
    """Return whether a cell's quad extends _MIN_INTERIOR_EXTENT text heights from its center in both directions."""
    cos, sin, height = frame[0], frame[1], frame[3]
    u0, _, u1, _ = compute_extent(quad, 4, cos, sin)
    u = cos * center[0] + sin * center[1]
    return min(u - u0, u1 - u) > _MIN_INTERIOR_EXTENT * height


@kernel
def _find_fragment_links(
    quads: np.ndarray, centers: np.ndarray, box_indices: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """Return the (L, 2) index pairs of boxes that have adjacent, collinear interior cells."""
    pairs, count = find_adjacent_cells(centers), 0
    for index in range(len(pairs)):
        k, j = pairs[index, 0], pairs[index, 1]
        if box_indices[j] != box_indices[k]:
            frame = frames[min(box_indices[k], box_indices[j])]  # of the box with the higher summed score
            _, top, _, bottom = compute_extent(quads[k], 4, frame[0], frame[1])
            _, other_top, _, other_bottom = compute_extent(quads[j], 4, frame[0], frame[1])
            is_collinear = max(abs(top - other_top), abs(bottom - other_bottom)) < _MAX_LATERAL_OFFSET * frame[3]
            if (
                is_collinear
                and _is_interior_cell(quads[k], centers[k], frame)
                and _is_interior_cell(quads[j], centers[j], frame)
            ):
                pairs[count, 0], pairs[count, 1] = box_indices[k], box_indices[j]
                count += 1
    return pairs[:count]


@kernel
def _refine_word_ends(
    words: np.ndarray,
    frames: np.ndarray,
    quads: np.ndarray,
    scores: np.ndarray,
    centers: np.ndarray,
    box_indices: np.ndarray,
) -> bool:
    """Move the vertices of each long word along its axis, in place, to the mean prediction of the cells at that end.

    Returns:
        Whether any word is long.
    """
    positions, extents = np.empty(len(centers)), np.empty((len(words), 2))
    for word in range(len(words)):
        extents[word, 0], extents[word, 1] = np.inf, -np.inf
    for k in range(len(centers)):
        word = box_indices[k]
        positions[k] = frames[word, 0] * centers[k, 0] + frames[word, 1] * centers[k, 1]
        extents[word, 0], extents[word, 1] = min(extents[word, 0], positions[k]), max(extents[word, 1], positions[k])
    offsets, weights, has_long_word = np.zeros((len(words), 4)), np.zeros((len(words), 4)), False
    for k in range(len(centers)):
        word = box_indices[k]
        cos, sin, length, height = frames[word, 0], frames[word, 1], frames[word, 2], frames[word, 3]
        near_start = positions[k] <= extents[word, 0] + _END_ZONE_LENGTH * height
        near_stop = positions[k] >= extents[word, 1] - _END_ZONE_LENGTH * height
        if length > _MIN_WORD_LENGTH * height and (near_start or near_stop):
            shift, has_long_word = find_vertex_shift(words[word], quads[k]), True
            for i in range(4):
                if near_stop if i == 1 or i == 2 else near_start:
                    j = (i + shift) & 3
                    offset = cos * (quads[k, j, 0] - words[word, i, 0]) + sin * (quads[k, j, 1] - words[word, i, 1])
                    offsets[word, i] += scores[k] * offset
                    weights[word, i] += scores[k]
    for word in range(len(words)):
        if weights[word, 0] > 0:
            for i in range(4):
                for axis in range(2):
                    words[word, i, axis] += frames[word, axis] * offsets[word, i] / weights[word, i]
        make_convex(words[word])
    return has_long_word
