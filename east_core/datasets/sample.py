"""One labeled image, as datasets store it and as training and evaluation read it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Sample:
    """An encoded image and its words, in pixels of the image as displayed (EXIF orientation applied)."""

    id: str
    """The image's relative path."""
    image: bytes = field(repr=False)
    width: int
    height: int
    quads: np.ndarray
    """(N, 4, 2) float32, clockwise."""
    ignored: np.ndarray
    """(N,) bool: boxes that are excluded from the loss and from the metrics."""
    texts: list[str]
    """N transcriptions, empty where there is none."""
    repairs: list[str] = field(default_factory=list)
    """The source location and defect of each box that was repaired or dropped during import."""
