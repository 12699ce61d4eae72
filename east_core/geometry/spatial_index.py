"""Find overlapping boxes in near-linear time, with a uniform grid of linked lists."""

import math
from typing import NamedTuple

import numpy as np

from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.polygons import allocate_clip_buffer, clip_quad, compute_bounds, compute_polygon_area


class SpatialGrid(NamedTuple):
    """A grid with capacity for a fixed set of axis-aligned boxes. A bucket has the size of the mean box."""

    bounds: np.ndarray  # (N, 4): x0, y0, x1, y1
    spans: np.ndarray  # (N, 4): first column, first row, last column and last row of the buckets of a box
    heads: np.ndarray  # (rows, cols): each bucket's newest entry, or -1
    entries: np.ndarray  # (M, 2): box index, and the previous entry of the same bucket
    first_entry: np.ndarray  # (N,): offset of each box's entries in `entries`


@kernel
def create_grid(bounds: np.ndarray) -> SpatialGrid:
    """Return an empty grid sized for the (N, 4) boxes `bounds`; add them with `insert_box`."""
    count, entry_count = len(bounds), 0
    spans, first_entry = np.empty((count, 4), np.int64), np.empty(count, np.int64)
    column_count, row_count = _assign_buckets(bounds, 0, spans), _assign_buckets(bounds, 1, spans)
    for box in range(count):
        first_entry[box] = entry_count
        entry_count += (spans[box, 2] - spans[box, 0] + 1) * (spans[box, 3] - spans[box, 1] + 1)
    heads = np.empty((row_count, column_count), np.int64)
    heads[:] = -1
    return SpatialGrid(bounds, spans, heads, np.empty((entry_count, 2), np.int64), first_entry)


@subroutine
def _assign_buckets(bounds: np.ndarray, axis: int, spans: np.ndarray) -> int:
    """Write each box's first and last bucket along `axis` to `spans`, and return the bucket count of that axis."""
    if not len(bounds):
        return 1
    start, stop, total_size = math.inf, -math.inf, 0.0
    for box in range(len(bounds)):
        start, stop = min(start, bounds[box, axis]), max(stop, bounds[box, axis + 2])
        total_size += bounds[box, axis + 2] - bounds[box, axis]
    max_bucket_count = 8 * math.sqrt(len(bounds))  # limits the grid to 64 buckets per box
    bucket_size = max(max(total_size / len(bounds), (stop - start) / max_bucket_count), 1.0)
    for box in range(len(bounds)):
        spans[box, axis] = (bounds[box, axis] - start) / bucket_size
        spans[box, axis + 2] = (bounds[box, axis + 2] - start) / bucket_size
    return int((stop - start) / bucket_size) + 1


@subroutine
def insert_box(grid: SpatialGrid, box: int) -> None:
    """Add the box with index `box` to every bucket that it touches."""
    entry, span = grid.first_entry[box], grid.spans[box]
    for row in range(span[1], span[3] + 1):
        for col in range(span[0], span[2] + 1):
            grid.entries[entry, 0], grid.entries[entry, 1] = box, grid.heads[row, col]
            grid.heads[row, col] = entry
            entry += 1


@subroutine
def query_overlapping_boxes(grid: SpatialGrid, box: int, matches: np.ndarray) -> int:
    """Write the indices of the inserted boxes that overlap box `box` to `matches`, and return their count."""
    count, bounds, spans = 0, grid.bounds, grid.spans
    for row in range(spans[box, 1], spans[box, 3] + 1):
        for col in range(spans[box, 0], spans[box, 2] + 1):
            entry = grid.heads[row, col]
            while entry >= 0:
                other, entry = grid.entries[entry, 0], grid.entries[entry, 1]
                first_shared = col == max(spans[box, 0], spans[other, 0]) and row == max(spans[box, 1], spans[other, 1])
                in_x = bounds[box, 0] < bounds[other, 2] and bounds[other, 0] < bounds[box, 2]
                in_y = bounds[box, 1] < bounds[other, 3] and bounds[other, 1] < bounds[box, 3]
                if first_shared and in_x and in_y:
                    matches[count] = other
                    count += 1
    return count


@kernel
def find_overlapping_pairs(bounds: np.ndarray) -> np.ndarray:
    """Return the (M, 2) index pairs of the overlapping boxes among (N, 4) float64 `bounds`, in both orders."""
    grid, matches, pair_count = create_grid(bounds), np.empty(len(bounds), np.int64), 0
    for box in range(len(bounds)):
        pair_count += 2 * query_overlapping_boxes(grid, box, matches)
        insert_box(grid, box)
    pairs, index = np.empty((pair_count, 2), np.int64), 0
    for box in range(len(bounds)):
        for i in range(query_overlapping_boxes(grid, box, matches)):
            if matches[i] != box:
                pairs[index, 0], pairs[index, 1] = box, matches[i]
                index += 1
    return pairs


def find_contained_pairs(quads: np.ndarray, min_fraction: float) -> np.ndarray:
    """Return (M, 2) index pairs (inner, outer) of convex quads with over `min_fraction` of inner's area in outer."""
    quads = np.ascontiguousarray(quads, np.float64)
    pairs = find_overlapping_pairs(compute_bounds(quads))
    return pairs[compute_contained_fractions(quads, pairs) > min_fraction]


@kernel
def compute_contained_fractions(quads: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the fraction of inner's area in outer for the (M, 2) index `pairs` (inner, outer) of convex `quads`."""
    clip_buffer, fractions = allocate_clip_buffer(), np.zeros(len(pairs))
    for k in range(len(pairs)):
        inner, outer = quads[pairs[k, 0]], quads[pairs[k, 1]]
        area = compute_polygon_area(inner, 4)
        if area > 0:
            fractions[k] = compute_polygon_area(clip_buffer[0], clip_quad(inner, outer, clip_buffer)) / area
    return fractions


@kernel
def label_connected_components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return for each of `count` nodes the lowest node index connected to it by the (M, 2) edges `pairs`."""
    roots = np.arange(count)
    for k in range(len(pairs)):
        a, b = pairs[k, 0], pairs[k, 1]
        while roots[a] != a:
            roots[a] = a = roots[roots[a]]
        while roots[b] != b:
            roots[b] = b = roots[roots[b]]
        roots[max(a, b)] = min(a, b)
    for item in range(count):
        roots[item] = roots[roots[item]]
    return roots
