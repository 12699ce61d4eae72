"""Where a finer level runs. A region is a row (x0, y0, x1, y1) of integer pixel coordinates."""

import math

import cv2
import numpy as np

from east_core.geometry.jit import kernel
from east_core.geometry.output_channels import STRIDE

GRID_PX = 16
"""Regions are aligned to this grid, which at twice the resolution is the network's largest stride."""

_MAX_REGION_FRACTION = 0.6  # of the image area; above it, the whole image costs about as much as a mosaic

_DETAIL_BLOCK_PX = 16
_MIN_DETAIL_CONTRAST = 64  # gray levels
_MIN_DETAIL_COUNT = 8  # of the 64 patterns in a block


def plan_regions(bounds: np.ndarray, margin_px: int, image_size: tuple[int, ...]) -> np.ndarray:
    """Return (M, 4) disjoint regions that cover the (N, 4) axis-aligned `bounds` and a margin around each.

    Regions are clipped to `image_size` (width, height). If they cover most of it, the result is the whole image.
    """
    width, height = image_size
    mask = np.zeros((math.ceil(height / GRID_PX), math.ceil(width / GRID_PX)), np.bool_)
    _mark_cells(mask, np.ascontiguousarray(bounds, np.float64), float(margin_px))
    cells = _merge_into_rectangles(mask)
    if np.count_nonzero(mask) > _MAX_REGION_FRACTION * mask.size:
        return np.array([[0, 0, width, height]])
    return np.minimum(cells * GRID_PX, (width, height, width, height))


def find_unresolved_cells(pixels: np.ndarray, is_response: np.ndarray, word_quads: np.ndarray) -> np.ndarray:
    """Return the (N, 4) bounds of the cells outside `word_quads` where text may be too small for half resolution.

    Text under about 9 pixels leaves no response at half resolution, but it has many diagonal 2x2 patterns. Those are
    rare in rules, in the edges of larger shapes and in photos.

    Args:
        pixels: The page. `word_quads` and the result are in its coordinates.
        is_response: The mask of the half-resolution cells that respond at all.
        word_quads: (M, 4, 2) convex quads.
    """
    cell_px, (row_count, column_count) = 2 * STRIDE, is_response.shape
    repeats = _DETAIL_BLOCK_PX // cell_px
    is_detail = (_count_diagonal_patterns(pixels) >= _MIN_DETAIL_COUNT).repeat(repeats, 0).repeat(repeats, 1)
    word_mask = np.zeros(is_response.shape, np.uint8)
    for outline in ((word_quads / cell_px - 0.5) * 2**4).round().astype(np.int32):
        cv2.fillConvexPoly(word_mask, outline, 1, shift=4)
    is_near_word = cv2.dilate(word_mask, np.ones((3, 3), np.uint8)) > 0
    rows, columns = np.nonzero((is_response | is_detail[:row_count, :column_count]) & ~is_near_word)
    return (np.column_stack([columns, rows, columns, rows]) + 0.5) * cell_px


@kernel
def _mark_cells(mask: np.ndarray, bounds: np.ndarray, margin_px: float) -> None:
    """Set the grid cells of `mask` that lie within `margin_px` of one of the (N, 4) `bounds`."""
    for k in range(len(bounds)):
        x0, y0 = math.floor((bounds[k, 0] - margin_px) / GRID_PX), math.floor((bounds[k, 1] - margin_px) / GRID_PX)
        x1, y1 = math.ceil((bounds[k, 2] + margin_px) / GRID_PX), math.ceil((bounds[k, 3] + margin_px) / GRID_PX)
        for y in range(max(y0, 0), min(y1, mask.shape[0])):
            for x in range(max(x0, 0), min(x1, mask.shape[1])):
                mask[y, x] = True


@kernel
def _merge_into_rectangles(mask: np.ndarray) -> np.ndarray:
    """Extend `mask` in place until each 4-connected component is a rectangle, and return them as (M, 4) cell bounds."""
    height, width = mask.shape
    # The components are rectangles once no 2x2 block has exactly three cells set.
    y = 1
    while y < height:
        next_y = y + 1
        for x in range(1, width):
            if mask[y - 1, x - 1] + mask[y - 1, x] + mask[y, x - 1] + mask[y, x] == 3:
                mask[y - 1, x - 1] = mask[y - 1, x] = mask[y, x - 1] = mask[y, x] = True
                next_y = max(y - 1, 1)
        y = next_y
    rectangles, count = np.empty((mask.size, 4), np.int64), 0
    for y0 in range(height):
        for x0 in range(width):
            if mask[y0, x0] and not (x0 and mask[y0, x0 - 1]) and not (y0 and mask[y0 - 1, x0]):
                x1, y1 = x0, y0
                while x1 < width and mask[y0, x1]:
                    x1 += 1
                while y1 < height and mask[y1, x0]:
                    y1 += 1
                rectangles[count, 0], rectangles[count, 1], rectangles[count, 2], rectangles[count, 3] = x0, y0, x1, y1
                count += 1
    return rectangles[:count]


@kernel
def _count_diagonal_patterns(pixels: np.ndarray) -> np.ndarray:
    """Return, for each block, how many diagonal Haar coefficients of the green channel exceed _MIN_DETAIL_CONTRAST."""
    height, width = pixels.shape[:2]
    counts = np.zeros((height // _DETAIL_BLOCK_PX + 1, width // _DETAIL_BLOCK_PX + 1), np.uint8)
    for y in range(0, height - 1, 2):
        for x in range(0, width - 1, 2):
            upper = np.int32(pixels[y, x, 1]) - np.int32(pixels[y, x + 1, 1])
            lower = np.int32(pixels[y + 1, x, 1]) - np.int32(pixels[y + 1, x + 1, 1])
            if abs(upper - lower) > _MIN_DETAIL_CONTRAST:
                counts[y // _DETAIL_BLOCK_PX, x // _DETAIL_BLOCK_PX] += 1
    return counts
