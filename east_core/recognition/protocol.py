"""The interface between the detector and a text recognizer."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

Recognition = tuple[str, float]  # the text of one crop, and its score in 0..1
TextSource = Literal["recognizer", "pdf", "mixed"]

DEFAULT_CROP_HEIGHT = 48
DEFAULT_CROP_MARGIN = 0.15


class TextSpan(NamedTuple):
    """A character, a word or a space, with its score in 0..1 and its position in pixels from the crop's left edge."""

    text: str
    score: float
    left: float
    right: float


class Recognizer(Protocol):
    """A function or callable object that reads text crops.

    It may have these optional attributes:

    - `crop_height`: the height of its crops in pixels. Default: `DEFAULT_CROP_HEIGHT`.
    - `crop_margin`: the margin around a box, as a fraction of the text height. Default: `DEFAULT_CROP_MARGIN`.
    - `thread_safe`: True allows concurrent calls. By default, the detector serializes them.
    - `reads_lines`: True requests one crop for each run of adjacent words. By default, each box is a crop.
    - `scripts`: the names of the scripts that it can read. Default: all.
    """

    def __call__(
        self, crops: Sequence[np.ndarray], script: str | None, /
    ) -> Iterable[Recognition] | Iterable[Sequence[TextSpan]]:
        """Return one result for each crop, in order.

        A result is a (text, score) pair, whose text is empty if the crop has none. With `reads_lines`, it is a list of
        (text, score, left, right) spans in logical order, in which each space is a span of its own.

        Args:
            crops: Upright (H, W, 3) uint8 RGB arrays from one page, in reading order. Never empty.
            script: The page's main script, such as "latin" or "cjk"; None if unknown.
        """
