"""The input patch of the orientation classifier, shared by inference and training."""

import cmath
import math

import cv2
import numpy as np

from east_core.model.orientation import PATCH_HEIGHT, PATCH_WIDTH

_MAX_SUPERSAMPLING = 6


def extract_patch(
    pixels: np.ndarray, quad: np.ndarray, position: float = 0.5, zoom: float = 1.15, shift: float = 0.0
) -> tuple[np.ndarray, float]:
    """Sample a gray patch along the long axis of a word.

    Args:
        pixels: uint8 image, gray (H, W) or RGB (H, W, 3).
        quad: (4, 2) clockwise quad with a positive area.
        position: Where the patch lies in a word that is longer than the patch, from 0 (start) to 1 (end).
        zoom: Height of the patch, in lengths of the word's short axis.
        shift: Offset of the patch along the short axis, in the same unit.

    Returns:
        The uint8 patch of shape (PATCH_HEIGHT, PATCH_WIDTH), and the clockwise angle of its x axis in radians.
    """
    # Points are complex scalars, which are an order of magnitude faster than NumPy arrays of two elements.
    a, b, c, d = (complex(x, y) for x, y in quad.tolist())
    along, across = (b - a + c - d) / 2, (c - b + d - a) / 2
    if abs(along) < abs(across):
        along, across = across, -along
    step = abs(across) * zoom / PATCH_HEIGHT  # image pixels per patch pixel
    x_axis, y_axis = along / abs(along) * step, across / abs(across) * step
    offset = (position - 0.5) * max(0.0, abs(along) / step - PATCH_WIDTH)
    center = (a + b + c + d) / 4 + x_axis * offset + across * shift

    # Warp only the surrounding region: OpenCV rejects source images with a side above 32,767 pixels.
    radius, (image_height, image_width) = step * (PATCH_WIDTH + PATCH_HEIGHT) / 2 + 2, pixels.shape[:2]
    left = min(max(int(center.real - radius), 0), image_width - 1)
    top = min(max(int(center.imag - radius), 0), image_height - 1)
    region = pixels[top : top + math.ceil(2 * radius), left : left + math.ceil(2 * radius)]

    factor = min(max(int(step), 1), _MAX_SUPERSAMPLING)  # supersample large text, to avoid aliasing
    origin = center - (x_axis * PATCH_WIDTH + y_axis * PATCH_HEIGHT) / 2 - complex(left + 0.5, top + 0.5)
    x_axis, y_axis = x_axis / factor, y_axis / factor
    origin += (x_axis + y_axis) / 2
    matrix = np.array([[x_axis.real, y_axis.real, origin.real], [x_axis.imag, y_axis.imag, origin.imag]])
    size, flags = (PATCH_WIDTH * factor, PATCH_HEIGHT * factor), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(region, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    if patch.ndim == 3:
        patch = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
    if factor > 1:
        patch = cv2.resize(patch, (PATCH_WIDTH, PATCH_HEIGHT), interpolation=cv2.INTER_AREA)
    return patch, cmath.phase(along)
