"""Which levels run. A level is the page resized by one scale; all boxes are in the page's coordinates."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from east_core.detection.scales.merging import merge_levels
from east_core.detection.scales.mosaic import detect_in_regions
from east_core.detection.scales.regions import find_unresolved_cells, plan_regions
from east_core.detection.single_scale import ScoredQuads, SingleScaleDetector, concatenate_boxes
from east_core.geometry.nms import standard_nms
from east_core.geometry.quads import quads_to_bounds
from east_core.imaging.downscaling import downscale_by_four, downscale_by_two
from east_core.imaging.limits import PAPER_INCHES

# A page with at least this diagonal and shorter side starts at half resolution: A4 at 200 dpi and a long receipt at
# 300 dpi do, a 1080p frame does not.
_MIN_LARGE_PAGE_DIAGONAL_PX = 2400
_MIN_LARGE_PAGE_SIDE_PX = 512
# Paper scanned at this resolution is halved first: print is legible without the detail, in which dashes resemble words.
_MIN_HALVED_DPI = 500
_MAX_SMALL_IMAGE_PIXELS = 250_000  # doubling such an image costs no more than a 720p photo

# In page pixels. Upscaling adds no information, so a smaller box is a speck, whatever its score.
_MIN_LEGIBLE_HEIGHT_PX = 5

# In the pixels of the level that has run:
_MIN_RESOLVED_HEIGHT_PX = 12  # smaller words are often merged with their neighbors
_MIN_SMALL_IMAGE_HEIGHT_PX = 18  # the same bound, where a finer level costs little
_MAX_REFINED_HEIGHT_PX = 32  # a larger word with a low score gains nothing from a finer level
_REGION_MARGIN_PX = 16
_MIN_RESPONSE_SCORE = 0.1  # of a cell

_MIN_LEVEL_SIDE_PX = 32
_MIN_COARSE_HEIGHT_PX = 24  # on a downscaled level; smaller boxes there are often several words or lines
_HIGH_SCORE = 0.94  # exempts a box from that height: coarse dot matrix is legible only when it is downscaled
_MAX_RESPONDING_HEIGHT_PX = 256  # text up to this height yields a box, though a fragment or one with a low score

_NO_CELLS = np.empty((0, 4))


def compute_scaled_size(pixels: np.ndarray, scale: float) -> tuple[int, int]:
    """Return the (width, height) of the image `pixels` after resizing by `scale`."""
    return max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))


def detect_at_scales(detector: SingleScaleDetector, pixels: np.ndarray, scales: tuple[float, ...]) -> ScoredQuads:
    """Detect at each of `scales` and merge the boxes with standard NMS, as in the paper's multi-scale testing."""
    boxes = concatenate_boxes(*(_detect_in_level(detector, _resize_image(pixels, scale), pixels) for scale in scales))
    return boxes if len(scales) == 1 else boxes.take(standard_nms(*boxes))


@dataclass(frozen=True)
class AutoScaleDetector:
    """Detects text of any height: on a base level, on finer levels around unresolved text, and on coarser levels."""

    detector: SingleScaleDetector
    threshold: float
    """The score from which a box counts as text when levels are chosen and merged."""
    is_size_allowed: Callable[[int, int], bool]
    """Whether an upscaled image of (width, height) is within the limits."""

    def detect_boxes(self, pixels: np.ndarray, declared_dpi: float) -> ScoredQuads:
        """Return the boxes in the uint8 RGB image `pixels`, including those below `threshold`."""
        height, width = pixels.shape[:2]
        is_large_page = min(height, width) >= _MIN_LARGE_PAGE_SIDE_PX
        is_large_page &= math.hypot(height, width) >= _MIN_LARGE_PAGE_DIAGONAL_PX
        if is_large_page and declared_dpi >= _MIN_HALVED_DPI and max(height, width) / declared_dpi >= PAPER_INCHES[0]:
            quads, scores = self.detect_boxes(downscale_by_two(pixels), declared_dpi / 2)
            return ScoredQuads(2 * quads, scores)
        if is_large_page:
            level = downscale_by_two(pixels)
            (quads, scores), score_map = self.detector.detect_boxes_and_score_map(level, _MIN_RESPONSE_SCORE)
            boxes = ScoredQuads(2 * quads, scores)
            cells = find_unresolved_cells(
                pixels, score_map > _MIN_RESPONSE_SCORE, boxes.quads[scores >= self.threshold]
            )
            boxes = self._refine_level(pixels, boxes, 0.5, cells=cells)
            boxes = self._refine_level(pixels, boxes, 1, is_base_level=False)
        else:
            level, boxes = pixels, self._refine_level(pixels, self.detector.detect_boxes(pixels), 1)
        return self._add_coarse_levels(pixels, boxes, level)

    def _refine_level(
        self,
        pixels: np.ndarray,
        boxes: ScoredQuads,
        scale: float,
        *,
        cells: np.ndarray = _NO_CELLS,
        is_base_level: bool = True,
    ) -> ScoredQuads:
        """Detect at twice `scale` around the small `boxes`, the base level's low-score ones and the (N, 4) `cells`."""
        is_small_image = pixels.shape[0] * pixels.shape[1] <= _MAX_SMALL_IMAGE_PIXELS
        resolved_height = _MIN_SMALL_IMAGE_HEIGHT_PX if is_small_image else _MIN_RESOLVED_HEIGHT_PX
        max_heights = np.where(is_base_level & (boxes.scores < self.threshold), _MAX_REFINED_HEIGHT_PX, resolved_height)
        is_unresolved = boxes.heights * scale < max_heights
        bounds = np.concatenate([quads_to_bounds(boxes.quads[is_unresolved]), cells])
        if not len(bounds):
            return boxes
        regions = plan_regions(bounds, round(_REGION_MARGIN_PX / scale), pixels.shape[1::-1])
        mosaic_side = math.ceil(2 * scale * math.sqrt((regions[:, 2:] - regions[:, :2]).prod(1).sum()))
        if not len(regions) or (scale >= 1 and not self.is_size_allowed(mosaic_side, mosaic_side)):
            return boxes
        fine = detect_in_regions(self.detector, pixels, regions, 2 * scale)
        fine = fine.take(fine.heights >= _MIN_LEGIBLE_HEIGHT_PX)
        return merge_levels(boxes, fine, (scale, 2 * scale), is_unresolved, self.threshold)

    def _add_coarse_levels(self, pixels: np.ndarray, boxes: ScoredQuads, level: np.ndarray) -> ScoredQuads:
        """Merge in the large text of `level` at a quarter of its size, at a sixteenth and so on."""
        while min(level.shape[:2]) >= 4 * _MIN_LEVEL_SIDE_PX:
            level = downscale_by_four(level)
            scale, coarse = len(level) / len(pixels), _detect_in_level(self.detector, level, pixels)
            min_heights = np.where(coarse.scores >= _HIGH_SCORE, _MIN_RESOLVED_HEIGHT_PX, _MIN_COARSE_HEIGHT_PX)
            coarse = coarse.take(coarse.heights * scale >= min_heights)
            if len(coarse.scores):
                is_seen = np.ones(len(coarse.scores), bool)
                boxes = merge_levels(coarse, boxes, (scale, 4 * scale), is_seen, self.threshold)
            has_large_text = (coarse.heights * scale >= _MIN_COARSE_HEIGHT_PX).any()
            if min(level.shape[:2]) <= _MAX_RESPONDING_HEIGHT_PX and not has_large_text:
                break
        return boxes


def _resize_image(pixels: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return pixels
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, compute_scaled_size(pixels, scale), interpolation=interpolation)


def _detect_in_level(detector: SingleScaleDetector, level: np.ndarray, page: np.ndarray) -> ScoredQuads:
    """Detect in `level`, a resized copy of `page`, and return the boxes in the coordinates of `page`."""
    quads, scores = detector.detect_boxes(level)
    return ScoredQuads(quads * (page.shape[1] / level.shape[1], page.shape[0] / level.shape[0]), scores)
