"""Tiled inference, which runs the network on an image of any size in bounded memory."""

import functools
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from east_core.detection.engines import Engine
from east_core.detection.engines.padding import round_up
from east_core.geometry.candidates import Candidates, decode_candidates, merge_tile_candidates

TILE_PX = 2048
"""One network input has at most TILE_PX**2 pixels."""
MARGIN_PX = 128
"""The context around a tile's core. The network's output for the margin is discarded."""


class TileSpan(NamedTuple):
    """A tile's extent along one axis, in pixels: the network input, and the core whose output is kept."""

    start: int
    core_start: int
    core_stop: int
    stop: int

    @property
    def input_pixels(self) -> slice:
        return slice(self.start, self.stop)


def run_tiled_inference(engine: Engine, pixels: np.ndarray, threshold: float, tile_px: int = TILE_PX) -> Candidates:
    """Run the network tile by tile, skipping uniform tiles.

    Args:
        engine: Runs the network on each tile.
        pixels: uint8 RGB of shape (height, width, 3), of any size.
        threshold: The score above which a cell is a candidate.
        tile_px: A tile has at most `tile_px**2` pixels.

    Returns:
        The candidates of the whole image, in its coordinates and in the order that a single tile would give.
    """
    tile_candidates = []
    for rows, columns in plan_tiles(pixels.shape[0], pixels.shape[1], tile_px):
        tile = pixels[rows.input_pixels, columns.input_pixels]
        if not _is_uniform(tile):
            cells = engine.find_cells(tile, threshold)
            core = columns.core_start, rows.core_start, columns.core_stop, rows.core_stop
            tile_candidates.append(decode_candidates(cells, (columns.start, rows.start), core))
    return merge_tile_candidates(tile_candidates)


@functools.lru_cache(maxsize=256)
def plan_tiles(height: int, width: int, tile_px: int) -> tuple[tuple[TileSpan, TileSpan], ...]:
    """Return each tile's (row span, column span). A narrow image gets long tiles, as each split adds two margins."""
    short_side = min(height, width)
    short_axis_spans = _split_axis(short_side, short_side if short_side <= 1.5 * tile_px else tile_px)
    tile_short_side = max(span.stop - span.start for span in short_axis_spans)
    long_axis_spans = _split_axis(max(height, width), tile_px**2 // round_up(tile_short_side))
    return tuple(
        itertools.product(long_axis_spans, short_axis_spans)
        if height > width
        else itertools.product(short_axis_spans, long_axis_spans)
    )


def _split_axis(length: int, max_length: int) -> list[TileSpan]:
    """Split `length` into equal spans aligned to SIDE_MULTIPLE, so that tiling does not shift any feature map."""
    count = 1 if length <= max_length else math.ceil((length - 2 * MARGIN_PX) / (max_length - 2 * MARGIN_PX))
    core = round_up(math.ceil((length - 2 * MARGIN_PX) / count))
    boundaries = [0, *(MARGIN_PX + core * k for k in range(1, count)), length]
    return [
        TileSpan(max(a - MARGIN_PX, 0), a, b, min(b + MARGIN_PX, length)) for a, b in itertools.pairwise(boundaries)
    ]


def _is_uniform(tile: np.ndarray) -> bool:
    """Return whether all pixels have the same color. A subsample rejects most tiles without a full scan."""
    green_levels = set(tile[::64, ::64, 1].tobytes())
    return len(green_levels) == 1 and bool(cv2.inRange(tile, tile[0, 0], tile[0, 0]).all())
