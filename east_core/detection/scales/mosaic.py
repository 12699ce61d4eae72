"""Detection in selected regions of an image. The regions are packed into a mosaic, which takes one network call."""

import math
import statistics

import cv2
import numpy as np

from east_core.detection.scales.regions import GRID_PX
from east_core.detection.single_scale import ScoredQuads, SingleScaleDetector
from east_core.geometry.jit import kernel
from east_core.geometry.polygons import compute_extent, compute_quad_center

_MIN_EDGE_DISTANCE_PX = 8  # in the mosaic: a box closer to the edge of its region may be part of a longer word


def detect_in_regions(
    detector: SingleScaleDetector, pixels: np.ndarray, regions: np.ndarray, scale: float = 1
) -> ScoredQuads:
    """Detect in the (M, 4) `regions` of `pixels`, enlarged by `scale`. M must be at least 1.

    Returns:
        The boxes that are not cut off by the edge of a region, in the coordinates of `pixels`.
    """
    height, width = pixels.shape[:2]
    is_image_edge = regions == (0, 0, width, height)
    mosaic, origins = _build_mosaic(pixels, regions, is_image_edge, 2 * GRID_PX if scale == 1 else GRID_PX)
    quads, scores = detector.detect_boxes(mosaic if scale == 1 else cv2.resize(mosaic, None, fx=scale, fy=scale))
    quads = quads / scale
    is_whole = _move_to_regions(quads, regions, origins, is_image_edge, _MIN_EDGE_DISTANCE_PX / scale)
    return ScoredQuads(quads, scores).take(is_whole)


@kernel
def _move_to_regions(
    quads: np.ndarray, regions: np.ndarray, origins: np.ndarray, is_image_edge: np.ndarray, min_distance: float
) -> np.ndarray:
    """Translate each of the mosaic's `quads` in place to the region that contains its center.

    Returns:
        Whether each quad has such a region and is at least `min_distance` from its edges, except those of the image.
    """
    is_whole = np.zeros(len(quads), np.bool_)
    for k in range(len(quads)):
        center, bounds = compute_quad_center(quads[k]), compute_extent(quads[k], 4, 1.0, 0.0)
        for index in range(len(regions)):
            is_inside = True
            for axis in range(2):
                start, size = origins[index, axis], regions[index, axis + 2] - regions[index, axis]
                is_inside &= start <= center[axis] < start + size + -size % GRID_PX
                is_inside &= is_image_edge[index, axis] or bounds[axis] >= start + min_distance
                is_inside &= is_image_edge[index, axis + 2] or bounds[axis + 2] <= start + size - min_distance
            if is_inside:
                is_whole[k] = True
                for i in range(4):
                    for axis in range(2):
                        quads[k, i, axis] += regions[index, axis] - origins[index, axis]
                break
    return is_whole


def _build_mosaic(
    pixels: np.ndarray, regions: np.ndarray, is_image_edge: np.ndarray, alignment_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image that contains each region, and the (M, 2) positions of the regions' top-left corners in it."""
    crops = [pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in regions.tolist()]
    if len(crops) == 1:
        return crops[0], np.zeros((1, 2), np.int64)
    # Separate a region from the next where it touches the image's edge, since it has no margin there.
    at_start, at_end = is_image_edge[:, :2], is_image_edge[:, 2:]
    slot_sizes = (regions[:, 2:] - regions[:, :2] + alignment_px - 1) // alignment_px + at_start + at_end
    slot_origins, width, height = _pack_rectangles(slot_sizes)  # in multiples of `alignment_px`
    origins = alignment_px * (slot_origins + at_start)
    corner_colors = [crop[-1, -1].tolist() for crop in crops]
    color = [int(statistics.median(channel)) for channel in zip(*corner_colors, strict=True)]
    mosaic = np.empty((alignment_px * height, alignment_px * width, 3), np.uint8)
    mosaic[:] = np.array([color], np.uint8).repeat(mosaic.shape[1], 0)
    for crop, (x, y) in zip(crops, origins.tolist(), strict=True):
        mosaic[y : y + crop.shape[0], x : x + crop.shape[1]] = crop
    return mosaic, origins


def _pack_rectangles(sizes: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Return disjoint (M, 2) positions for rectangles of (M, 2) `sizes`, and the width and height that they cover."""
    areas = sizes[:, 0] * sizes[:, 1]
    side, min_width, order = math.sqrt(areas.sum()), int(sizes[:, 0].max()), (-areas).argsort(kind="stable")
    widths = {max(min_width, int(side * factor)) for factor in (0, 1, 1.4, 2)}
    layouts = [_pack_on_skyline(sizes, order, width) for width in sorted(widths)]
    return min(layouts, key=lambda layout: layout[1] * layout[2])


@kernel
def _pack_on_skyline(sizes: np.ndarray, order: np.ndarray, max_width: int) -> tuple[np.ndarray, int, int]:
    """Like `_pack_rectangles`: put each rectangle, in `order`, at the topmost free position within `max_width`."""
    skyline, positions = np.zeros(max_width, np.int64), np.empty((len(sizes), 2), np.int64)
    used_width = used_height = 0
    for index in order:
        width, height, x, y = sizes[index, 0], sizes[index, 1], 0, used_height
        for left in range(max_width - width, -1, -1):
            top = 0
            for column in range(left, left + width):
                top = max(top, skyline[column])
            if top <= y:
                x, y = left, top
        skyline[x : x + width] = y + height
        positions[index, 0], positions[index, 1] = x, y
        used_width, used_height = max(used_width, x + width), max(used_height, y + height)
    return positions, used_width, used_height
