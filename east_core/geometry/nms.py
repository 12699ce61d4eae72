"""Locality-aware non-maximum suppression: merge consecutive candidates into runs, then suppress overlapping runs."""

from typing import NamedTuple

import numpy as np

from east_core.geometry.candidates import Candidates
from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.polygons import allocate_clip_buffer, compute_bounds, iou_exceeds, make_convex
from east_core.geometry.quads import as_quads
from east_core.geometry.spatial_index import create_grid, insert_box, query_overlapping_boxes

IOU_THRESHOLD = 0.2
_DISTANCE_OFFSET_PX2 = 16.0  # added to squared distances, to bound the weight of a cell that lies on a vertex


class NmsResult(NamedTuple):
    """Merged boxes in descending order of summed cell score."""

    quads: np.ndarray  # (M, 4, 2)
    scores: np.ndarray  # (M,): the mean score of a box's cells
    box_indices: np.ndarray  # (N,): the box that absorbed or suppressed each candidate


def locality_aware_nms(candidates: Candidates, *, voting: bool = True, threshold: float = IOU_THRESHOLD) -> NmsResult:
    """Merge per-cell candidates into boxes.

    Args:
        candidates: The output of `decode_candidates`.
        voting: If false, run the paper's Algorithm 1. If true, weight each cell's vertices by their inverse squared
            distance from the cell, and merge suppressed runs into their suppressor instead of dropping them.
        threshold: IoU above which two quads belong to the same box.
    """
    runs, weights, score_sums, run_indices = _merge_rows(*candidates, threshold, voting)
    order = (-score_sums).argsort(kind="stable")
    quads = runs.take(order, 0)
    suppressors = _find_suppressors(quads, weights.take(order, 0), threshold, voting)
    survivors, scores, box_indices = _collect_boxes(suppressors, order, candidates.scores, run_indices, voting)
    return NmsResult(quads.take(survivors, 0), scores, box_indices)


def standard_nms(quads: np.ndarray, scores: np.ndarray, threshold: float = IOU_THRESHOLD) -> np.ndarray:
    """Return the indices of the (N, 4, 2) convex `quads` that greedy NMS keeps, in descending order of `scores`."""
    order = np.argsort(-scores, kind="stable")
    suppressors = _find_suppressors(as_quads(quads[order]), np.ones((len(order), 4)), threshold, False)
    return order[suppressors == np.arange(len(order))]


@subroutine
def find_vertex_shift(quad: np.ndarray, other: np.ndarray) -> int:
    """Return the shift s for which vertex i + s of `other` best matches vertex i of `quad`.

    Near 45 degrees, the cells of one word disagree on which vertex is the first.
    """
    best_shift, min_distance = 0, np.inf
    for shift in range(4):
        distance = 0.0
        for i in range(4):
            j = (i + shift) & 3
            dx, dy = quad[i, 0] - other[j, 0], quad[i, 1] - other[j, 1]
            distance += dx * dx + dy * dy
        if distance < min_distance:
            best_shift, min_distance = shift, distance
    return best_shift


@subroutine
def _merge_weighted_quad(quad: np.ndarray, weights: np.ndarray, other: np.ndarray, other_weights: np.ndarray) -> None:
    """Update `quad` in place to the per-vertex weighted mean with `other`, and accumulate `weights`."""
    shift = find_vertex_shift(quad, other)
    for i in range(4):
        j = (i + shift) & 3
        weights[i] += other_weights[j]
        fraction = other_weights[j] / weights[i]
        quad[i, 0] += fraction * (other[j, 0] - quad[i, 0])
        quad[i, 1] += fraction * (other[j, 1] - quad[i, 1])


@kernel
def _merge_rows(
    quads: np.ndarray, scores: np.ndarray, centers: np.ndarray, threshold: float, weight_by_distance: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Merge consecutive overlapping candidates into runs.

    Returns:
        Each run's quad, vertex weights and summed score, and each candidate's run index.
    """
    runs, weights, score_sums = np.empty((len(quads), 4, 2)), np.empty((len(quads), 4)), np.empty(len(quads))
    run_indices, clip_buffer, last_run = np.empty(len(quads), np.int64), allocate_clip_buffer(), -1
    for k in range(len(quads)):
        new_run = last_run + 1  # write the candidate as a new run; the previous run may absorb it
        for i in range(4):
            runs[new_run, i, 0], runs[new_run, i, 1] = quads[k, i, 0], quads[k, i, 1]
            dx, dy = quads[k, i, 0] - centers[k, 0], quads[k, i, 1] - centers[k, 1]
            distance = dx * dx + dy * dy
            weights[new_run, i] = scores[k] / (distance + _DISTANCE_OFFSET_PX2) if weight_by_distance else scores[k]
        if last_run >= 0 and iou_exceeds(runs[last_run], runs[new_run], threshold, clip_buffer):
            _merge_weighted_quad(runs[last_run], weights[last_run], runs[new_run], weights[new_run])
            score_sums[last_run] += scores[k]
        else:
            last_run, score_sums[new_run] = new_run, scores[k]
        run_indices[k] = last_run
    for run in range(last_run + 1):
        make_convex(runs[run])
    return runs[: last_run + 1], weights[: last_run + 1], score_sums[: last_run + 1], run_indices


@kernel
def _find_suppressors(quads: np.ndarray, weights: np.ndarray, threshold: float, voting: bool) -> np.ndarray:
    """Return for each quad the index of the first earlier survivor that overlaps it, or its own index.

    With `voting`, each suppressed quad is merged into its suppressor in place.
    """
    suppressors, neighbors, clip_buffer = np.arange(len(quads)), np.empty(len(quads), np.int64), allocate_clip_buffer()
    grid = create_grid(compute_bounds(quads))
    for k in range(len(quads)):
        for i in range(query_overlapping_boxes(grid, k, neighbors)):
            if neighbors[i] < suppressors[k] and iou_exceeds(quads[neighbors[i]], quads[k], threshold, clip_buffer):
                suppressors[k] = neighbors[i]
        if suppressors[k] == k:
            insert_box(grid, k)
        elif voting:
            _merge_weighted_quad(quads[suppressors[k]], weights[suppressors[k]], quads[k], weights[k])
    for k in range(len(quads)):
        if suppressors[k] == k:
            make_convex(quads[k])
    return suppressors


@kernel
def _collect_boxes(
    suppressors: np.ndarray, order: np.ndarray, cell_scores: np.ndarray, run_indices: np.ndarray, voting: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ranks of the surviving runs, their mean cell scores, and each candidate's box index.

    `suppressors` is indexed by rank, and `order` maps a rank to a run. With `voting`, suppressed runs count in a score.
    """
    survivors, run_boxes, box_count = np.empty(len(order), np.int64), np.empty(len(order), np.int64), 0
    for rank in range(len(order)):
        if suppressors[rank] == rank:
            survivors[box_count], run_boxes[order[rank]] = rank, box_count
            box_count += 1
        else:
            run_boxes[order[rank]] = run_boxes[order[suppressors[rank]]]
    box_indices, scores, cell_counts = np.empty(len(run_indices), np.int64), np.zeros(box_count), np.zeros(box_count)
    for k in range(len(run_indices)):
        box = box_indices[k] = run_boxes[run_indices[k]]
        if voting or run_indices[k] == order[survivors[box]]:
            cell_counts[box] += 1
            scores[box] += (cell_scores[k] - scores[box]) / cell_counts[box]
    return survivors[:box_count], scores, box_indices
