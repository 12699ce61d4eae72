"""Decode the network's output maps into one candidate quad per text cell."""

import math
import sys
from typing import NamedTuple

import numpy as np

from east_core.geometry.cells import Cells
from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.output_channels import (
    ANGLE_UNIT,
    CHANNELS,
    DISTANCE_UNIT,
    LOG_DISTANCE_LIMIT,
    OFFSET_UNIT,
    STRIDE,
)
from east_core.geometry.polygons import make_convex

_RBOX_CHANNELS = CHANNELS["rbox"]
_UNBOUNDED_WINDOW = -sys.maxsize, -sys.maxsize, sys.maxsize, sys.maxsize


class Candidates(NamedTuple):
    """One entry per text cell, in row-major cell order. All arrays are float64."""

    quads: np.ndarray  # (N, 4, 2), convex
    scores: np.ndarray  # (N,)
    centers: np.ndarray  # (N, 2): center of the source cell, in pixels


def decode_candidates(
    cells: Cells, origin: tuple[int, int] = (0, 0), window: tuple[int, int, int, int] = _UNBOUNDED_WINDOW
) -> Candidates:
    """Decode each cell's raw channels into a quad and a score.

    Args:
        cells: The cells above the score threshold; see `output_channels` for their values.
        origin: Pixel position (x, y) of the maps' top-left corner, added to all coordinates.
        window: Pixel bounds (x0, y0, x1, y1). Cells whose top-left corner lies outside are skipped.
    """
    values = np.array(cells.values, np.float64, order="C")
    rows, cols = np.ascontiguousarray(cells.rows, np.int64), np.ascontiguousarray(cells.cols, np.int64)
    return Candidates(*_decode_cells(rows, cols, values, origin, window))


def merge_tile_candidates(tiles: list[Candidates]) -> Candidates:
    """Concatenate the candidates of non-overlapping tiles and restore row-major cell order."""
    if len(tiles) == 1:
        return tiles[0]
    if not tiles:
        return Candidates(np.empty((0, 4, 2)), np.empty(0), np.empty((0, 2)))
    quads, scores, centers = map(np.concatenate, zip(*tiles, strict=True))
    order = np.lexsort(centers.T)
    return Candidates(quads[order], scores[order], centers[order])


@kernel
def find_adjacent_cells(centers: np.ndarray) -> np.ndarray:
    """Return the (M, 2) index pairs of all 8-connected cells, given their (N, 2) `centers` in row-major order."""
    count = len(centers)
    pairs, pair_count, below = np.empty((4 * count, 2), np.int64), 0, 0
    for k in range(count):
        x, y = centers[k, 0], centers[k, 1]
        # Advance `below` to the first cell that is not before this cell's lower left neighbor.
        while below < count and centers[below, 1] < y + STRIDE:
            below += 1
        while below < count and centers[below, 1] == y + STRIDE and centers[below, 0] < x - STRIDE:
            below += 1
        for offset in range(-1, 3):  # the right neighbor, then the three lower ones
            j, row_y = (k + 1, y) if offset < 0 else (below + offset, y + STRIDE)
            if j < count and centers[j, 1] == row_y and abs(centers[j, 0] - x) <= STRIDE:
                pairs[pair_count, 0], pairs[pair_count, 1] = k, j
                pair_count += 1
    return pairs[:pair_count]


@subroutine
def _decode_distance(raw: float) -> float:
    """Convert a raw RBOX distance channel to pixels."""
    return DISTANCE_UNIT * math.exp(min(max(raw, -LOG_DISTANCE_LIMIT), LOG_DISTANCE_LIMIT))


@kernel
def _decode_cells(
    rows: np.ndarray, cols: np.ndarray, values: np.ndarray, origin: tuple[int, int], window: tuple[int, int, int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `Candidates` for (N, C) raw `values`, whose non-finite entries are set to 0 in place."""
    quads, scores, centers = np.empty((len(values), 4, 2)), np.empty(len(values)), np.empty((len(values), 2))
    k = 0
    for cell in range(len(values)):
        cell_x, cell_y = cols[cell] * STRIDE + origin[0], rows[cell] * STRIDE + origin[1]
        if not (window[0] <= cell_x < window[2] and window[1] <= cell_y < window[3]):
            continue
        raw, x, y = values[cell], cell_x + STRIDE / 2, cell_y + STRIDE / 2
        for channel in range(len(raw)):
            if not math.isfinite(raw[channel]):  # float16 can overflow, and kernels derive indices from these values
                raw[channel] = 0
        scores[k], centers[k, 0], centers[k, 1] = 1 / (1 + math.exp(-raw[0])), x, y
        if len(raw) == _RBOX_CHANNELS:
            top, right = _decode_distance(raw[1]), _decode_distance(raw[2])
            bottom, left = _decode_distance(raw[3]), _decode_distance(raw[4])
            cos, sin = math.cos(ANGLE_UNIT * raw[5]), math.sin(ANGLE_UNIT * raw[5])
            for i in range(4):
                u, v = right if i == 1 or i == 2 else -left, -top if i < 2 else bottom
                quads[k, i, 0], quads[k, i, 1] = x + cos * u - sin * v, y + sin * u + cos * v
        else:
            for i in range(4):
                quads[k, i, 0], quads[k, i, 1] = x + OFFSET_UNIT * raw[1 + 2 * i], y + OFFSET_UNIT * raw[2 + 2 * i]
            make_convex(quads[k])
        k += 1
    return quads[:k], scores[:k], centers[:k]
