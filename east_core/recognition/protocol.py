"""The interface between the detector and a text recognizer."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

Recognition = tuple[str, float]  # the text of one crop, and its score in 0..1

DEFAULT_CROP_HEIGHT = 48
DEFAULT_CROP_MARGIN = 0.15


class Recognizer(Protocol):
    """A function or callable object that reads text crops.

    It may have these optional attributes:

    - `crop_height`: the height of its crops in pixels. Default: `DEFAULT_CROP_HEIGHT`.
    - `crop_margin`: the margin around a box, as a fraction of the text height. Default: `DEFAULT_CROP_MARGIN`.
    - `thread_safe`: True allows concurrent calls. By default, the detector serializes them.
    """

    def __call__(self, crops: Sequence[np.ndarray], script: str | None, /) -> Iterable[Recognition]:
        """Return one (text, score) pair for each crop, in order. The text is empty if the crop has none.

        Args:
            crops: The boxes of one page, as upright (H, W, 3) uint8 RGB arrays, in reading order. Never empty.
            script: The page's main script, such as "latin" or "cjk"; None if unknown.
        """
