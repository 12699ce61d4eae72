"""Measure the skew of a page precisely enough to match the two ends of a table's row, and remove it."""

import cmath
import math

import numpy as np

from east_core.geometry.jit import kernel
from east_core.geometry.quads import as_complex, compute_sizes
from east_core.layout.text_boxes import TextBoxes, compute_group_mean, group_linked

_PRIOR_LENGTH = 5  # in text heights: shorter lines tell less about the skew than the angles of the words do
_SEARCH_OFFSETS = np.radians(np.linspace(-2, 2, 41))
_SEARCH_PRIOR = 1 - 0.1 * (_SEARCH_OFFSETS / _SEARCH_OFFSETS[-1]) ** 2
_BINS_PER_HEIGHT = 4


def deskew_words(quads: np.ndarray, pairs: np.ndarray, text_angle: float, mirror: bool) -> TextBoxes:
    """Return the boxes of `quads` in a frame whose lines are horizontal.

    Args:
        quads: (N, 4, 2) words, N >= 1.
        pairs: (M, 2) adjacent words.
        text_angle: The approximate direction of the text in radians.
        mirror: Negate x, for a page that is read from right to left.
    """
    corners, heights = as_complex(quads) * cmath.exp(-1j * text_angle), compute_sizes(quads)[1]
    centers, mean_height = corners.mean(1), heights.mean()

    # The least-squares slope of the lines is more precise than the angles of the words.
    lines = group_linked(len(quads), *pairs.T)
    dx = centers.real - compute_group_mean(lines, centers.real)[lines]
    slope_angle = math.atan2(dx @ centers.imag, dx @ dx + (_PRIOR_LENGTH * mean_height) ** 2)

    # Rows and aligned edges span the page, so they refine it further.
    starts, ends = (corners[:, 0] + corners[:, 3]) / 2, (corners[:, 1] + corners[:, 2]) / 2
    points = np.array([starts, ends, -1j * centers]) * (_BINS_PER_HEIGHT / mean_height)
    angles = slope_angle + _SEARCH_OFFSETS
    angle = angles[(_measure_alignment(points, angles) * _SEARCH_PRIOR).argmax()]

    corners = corners * cmath.exp(-1j * angle)
    xs = -corners.real if mirror else corners.real
    return TextBoxes(xs.min(1), xs.max(1), corners.imag.mean(1), heights)


@kernel
def _measure_alignment(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return for each angle the energy of the smoothed projection profiles of the rows of the complex `points`."""
    radius = 0.0
    for row in range(len(points)):
        for point in points[row]:
            radius = max(radius, abs(point - points[row, 0]))
    profile, energies = np.zeros(int(2 * radius) + 8), np.zeros(len(angles))
    for index in range(len(angles)):
        rotation = complex(math.cos(angles[index]), -math.sin(angles[index]))
        for row in range(len(points)):
            profile[:] = 0
            for point in points[row]:
                position = ((point - points[row, 0]) * rotation).real + radius + 3
                # A quadratic B-spline, whose energy hardly depends on the position within a bin.
                center = int(position + 0.5)
                fraction = position - center
                profile[center - 1] += (0.5 - fraction) ** 2 / 2
                profile[center] += 0.75 - fraction**2
                profile[center + 1] += (0.5 + fraction) ** 2 / 2
            for value in profile:
                energies[index] += value * value
    return energies
