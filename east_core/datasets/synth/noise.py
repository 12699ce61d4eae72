"""Smooth random fields."""

from random import Random

import cv2
import numpy as np


def generate_noise(rng: Random, width: int, height: int, cell_size: float, channels: int = 1) -> np.ndarray:
    """Return (height, width, channels) float32 noise of about unit variance, smooth over `cell_size` pixels."""
    shape = (int(height / cell_size) + 2, int(width / cell_size) + 2, channels)
    coarse = np.random.default_rng(rng.getrandbits(64)).standard_normal(shape, np.float32)
    return cv2.resize(coarse, (width, height)).reshape(height, width, channels)
