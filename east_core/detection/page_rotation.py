"""Detect a rotated page upright. On a sideways page the network joins more words, and F on forms is 0.05 lower."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from east_core.detection.single_scale import ScoredQuads
from east_core.geometry.quads import rotate_points

_INVERSE_ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


def detect_upright(detect_boxes: Callable[[np.ndarray], ScoredQuads], pixels: np.ndarray, rotation: int) -> ScoredQuads:
    """Return the boxes of a page whose text is rotated by `rotation` degrees clockwise, in its own coordinates."""
    if not rotation:
        return detect_boxes(pixels)
    upright = cv2.rotate(pixels, _INVERSE_ROTATIONS[rotation])
    quads, scores = detect_boxes(upright)
    upright_center, center = (np.divide(image.shape[1::-1], 2) for image in (upright, pixels))
    return ScoredQuads(rotate_points(quads - upright_center, math.radians(rotation)) + center, scores)
