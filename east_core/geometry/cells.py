"""The sparse form of the network's output: only the cells that score above a threshold."""

import math
from typing import NamedTuple

import numpy as np


class Cells(NamedTuple):
    """N cells of one image's output maps, in row-major order."""

    rows: np.ndarray
    """(N,) int64."""
    cols: np.ndarray
    """(N,) int64."""
    values: np.ndarray
    """(N, C): the raw channels that `output_channels` defines."""


def compute_logit(score: float) -> float:
    """Return the raw value of channel 0 that corresponds to `score`, which lies strictly between 0 and 1."""
    return math.log(score / (1 - score))


def select_cells(maps: np.ndarray, threshold: float) -> Cells:
    """Return the cells of raw maps (C, rows, cols) whose score is above `threshold`."""
    rows, cols = np.divmod(np.flatnonzero(maps[0] > compute_logit(threshold)), maps.shape[2])
    return Cells(rows, cols, maps[:, rows, cols].T)
