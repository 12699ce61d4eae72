"""Refit the boxes of words whose angle is near 45 degrees.

RBOX parameterizes a box at 46 degrees as one at -44 degrees with permuted sides. Cells near this discontinuity predict
a blend of both, which fits the word badly and survives NMS as a duplicate. The score map is unaffected: its cells fill
the shrunk word, so their second moments give the word's rectangle.
"""

import math

import numpy as np

from east_core.geometry.candidates import Candidates, find_adjacent_cells
from east_core.geometry.jit import kernel
from east_core.geometry.label_maps import SHRINK_RATIO
from east_core.geometry.output_channels import STRIDE
from east_core.geometry.quads import compute_axes, rectangles_to_quads
from east_core.geometry.spatial_index import label_connected_components

_DIAGONAL_TOLERANCE = math.radians(6)
_MIN_CELL_COUNT = 8
_MIN_ASPECT_RATIO = 2.5  # a less elongated component has no reliable angle
_MIN_FILL_RATIO = 0.85  # horizontal words that touch diagonally fill less of the fitted rectangle
_ANGLE_OUTLIER_THRESHOLD = math.radians(8)
_MIN_OUTLIER_FRACTION = 0.05


def refit_diagonal_boxes(candidates: Candidates) -> Candidates:
    """Replace the quads of each diagonal component that has outlier angles with the rectangle fitted to its cells."""
    quads, scores, centers = candidates
    if not _has_steep_quad(quads):  # the common case
        return candidates
    components = label_connected_components(len(quads), find_adjacent_cells(centers))
    rectangles, is_diagonal = _fit_diagonal_rectangles(centers, components)
    if not is_diagonal.any():
        return candidates
    along = compute_axes(quads)[0]
    angle_errors = (np.arctan2(along[:, 1], along[:, 0]) - rectangles[components, 4] + np.pi / 4) % (np.pi / 2)
    outlier_counts = np.bincount(components, abs(angle_errors - np.pi / 4) > _ANGLE_OUTLIER_THRESHOLD)
    has_outliers = outlier_counts[components] > _MIN_OUTLIER_FRACTION * np.bincount(components)[components]
    needs_refit, quads = is_diagonal[components] & has_outliers, quads.copy()
    quads[needs_refit] = rectangles_to_quads(rectangles[components[needs_refit]])
    return Candidates(quads, scores, centers)


@kernel
def _fit_diagonal_rectangles(centers: np.ndarray, components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 5) rectangle of each component's word, and whether it is a diagonal bar.

    Both results are indexed by `components`, which holds the index of the first cell of each cell's component.
    """
    sums = np.zeros((len(centers), 6))
    for k in range(len(centers)):
        first = components[k]
        x, y = centers[k, 0] - centers[first, 0], centers[k, 1] - centers[first, 1]
        for column, value in enumerate((1.0, x, y, x * x, y * y, x * y)):
            sums[first, column] += value
    rectangles, is_diagonal = np.zeros((len(centers), 5)), np.zeros(len(centers), np.bool_)
    for k in range(len(centers)):
        cell_count = sums[k, 0]
        if cell_count < _MIN_CELL_COUNT:
            continue
        x, y = sums[k, 1] / cell_count, sums[k, 2] / cell_count
        x_variance, y_variance = sums[k, 3] / cell_count - x * x, sums[k, 4] / cell_count - y * y
        double_covariance = 2 * (sums[k, 5] / cell_count - x * y)
        angle = math.atan2(double_covariance, x_variance - y_variance) / 2
        anisotropy = math.hypot(double_covariance, x_variance - y_variance)
        # A bar of length L has variance L * L / 12 along it.
        length = math.sqrt(6 * (x_variance + y_variance + anisotropy))
        thickness = math.sqrt(6 * max(x_variance + y_variance - anisotropy, 0.0))
        is_diagonal[k] = (
            (abs(abs(angle) - math.pi / 4) < _DIAGONAL_TOLERANCE)
            & (length > _MIN_ASPECT_RATIO * thickness)
            & (thickness > STRIDE / 2)
            & (cell_count * STRIDE**2 > _MIN_FILL_RATIO * length * thickness)
        )
        height = thickness / (1 - 2 * SHRINK_RATIO)
        rectangles[k, 0], rectangles[k, 1] = centers[k, 0] + x, centers[k, 1] + y
        rectangles[k, 2], rectangles[k, 3], rectangles[k, 4] = length + 2 * SHRINK_RATIO * height, height, angle
    return rectangles, is_diagonal


@kernel
def _has_steep_quad(quads: np.ndarray) -> bool:
    """Return whether the first edge of any quad has a slope above 1/2."""
    is_steep = False
    for k in range(len(quads)):
        is_steep |= abs(quads[k, 1, 1] - quads[k, 0, 1]) > 0.5 * abs(quads[k, 1, 0] - quads[k, 0, 0])
    return is_steep
