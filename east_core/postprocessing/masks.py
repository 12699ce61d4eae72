"""Rasterize quads."""

import math

import numpy as np

from east_core.geometry.jit import kernel


@kernel
def rasterize_quads(quads: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the (height, width) bool mask of the pixels whose centers lie in one of the (N, 4, 2) convex quads.

    `cv2.fillPoly` also sets the pixels that an outline touches, which adds a tenth to the area of a small word.
    """
    mask = np.zeros((height, width), np.bool_)
    for k in range(len(quads)):
        top, bottom = float(height), 0.0
        for i in range(4):
            top, bottom = min(top, quads[k, i, 1]), max(bottom, quads[k, i, 1])
        for row in range(max(0, math.ceil(top - 0.5)), min(height, math.ceil(bottom - 0.5))):
            y, left, right = row + 0.5, float(width), 0.0
            for i in range(4):
                x0, y0, x1, y1 = quads[k, i - 1, 0], quads[k, i - 1, 1], quads[k, i, 0], quads[k, i, 1]
                if (y0 <= y) != (y1 <= y):
                    x = x0 + (y - y0) / (y1 - y0) * (x1 - x0)
                    left, right = min(left, x), max(right, x)
            for column in range(max(0, math.ceil(left - 0.5)), min(width, math.ceil(right - 0.5))):
                mask[row, column] = True
    return mask
