"""Downscaling of uint8 RGB images by area averaging. A side of the result is the rounded quotient."""

import cv2
import numpy as np

from east_core.geometry.jit import kernel


def downscale_by_two(pixels: np.ndarray) -> np.ndarray:
    """Halve both sides. OpenCV is several times faster for this factor than for others."""
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def downscale_by_four(pixels: np.ndarray) -> np.ndarray:
    """Like halving twice, in one pass and half the time. Both sides must be at least 4 pixels."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels).reshape(height, 3 * width)
    rows.flags.writeable = False  # numba would compile one version for writable arrays and one for read-only ones
    output = np.empty((round(height / 4), round(width / 4), 3), np.uint8)
    _average_blocks(rows, output)
    return output


@kernel
def _average_blocks(rows: np.ndarray, output: np.ndarray) -> None:
    """Write the mean of each 4x4 block of the (H, 3 * W) RGB `rows`. The last block of a side ends at the edge."""
    height, length = rows.shape
    pair_sums, means = np.empty(length, np.uint16), np.empty(length, np.uint8)
    for y in range(output.shape[0]):
        top = min(4 * y, height - 4)
        a, b, c, d = rows[top], rows[top + 1], rows[top + 2], rows[top + 3]
        # Averaging a block at every column, in 16 bits, lets the compiler vectorize these two loops.
        for i in range(length - 3):
            upper, lower = np.uint16(a[i] + a[i + 3] + b[i] + b[i + 3]), np.uint16(c[i] + c[i + 3] + d[i] + d[i + 3])
            pair_sums[i] = (np.uint16(upper + 2) >> 2) + (np.uint16(lower + 2) >> 2)
        for i in range(length - 9):
            means[i] = np.uint16(pair_sums[i] + pair_sums[i + 6] + 2) >> 2
        for x in range(output.shape[1]):
            left = np.uint32(min(12 * x, length - 12))
            for channel in range(3):
                output[y, x, channel] = means[left + channel]
