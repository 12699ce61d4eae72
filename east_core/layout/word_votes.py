"""The outputs of the orientation classifier for the words of one page, computed on demand."""

import math
from collections.abc import Callable

import numpy as np

from east_core.layout.patches import extract_patch
from east_core.model.orientation import ROTATION_COUNT, SCRIPTS

PatchClassifier = Callable[[np.ndarray], np.ndarray]
"""Maps patches to logits, as defined in `east_core.model.orientation`."""

QUARTER_TURN = math.pi / 2

_BATCH_SIZE = 32  # bounds the classifier's memory
_ERROR_PROBABILITY = 0.02  # limits the evidence of one patch, since the classifier is sometimes confidently wrong


class WordVotes:
    """Classifies each word at most twice: a patch from its middle, and one from its end, rotated by 180 degrees.

    Args:
        classify: The orientation classifier.
        pixels: (H, W, 3) uint8 RGB page.
        quads: (N, 4, 2) clockwise quads with positive areas.
        skew: The angle in radians from which rotations are counted.

    Attributes:
        rotations: (N, 4) log-likelihoods that a word's glyphs are rotated by 0 to 3 quarter turns, summed over its
            patches; 0 without any.
        follows_long_axis: (N,) whether a word's text runs along its box, unlike a single glyph or a CJK column.
        patch_counts: (N,) the number of classified patches.
    """

    def __init__(self, classify: PatchClassifier, pixels: np.ndarray, quads: np.ndarray, skew: float) -> None:
        self._classify, self._pixels, self._quads, self._skew = classify, pixels, quads, skew
        self._script_sums = np.zeros((len(quads), len(SCRIPTS)))
        self.rotations = np.zeros((len(quads), ROTATION_COUNT))
        self.follows_long_axis = np.zeros(len(quads), bool)
        self.patch_counts = np.zeros(len(quads), np.int64)

    def collect(self, words: np.ndarray, patch_count: int = 1) -> None:
        """Classify the distinct indices `words` until each has `patch_count` patches, which is 1 or 2."""
        for index in range(patch_count):
            pending = words[self.patch_counts[words] == index]
            for start in range(0, len(pending), _BATCH_SIZE):
                self._classify_batch(pending[start : start + _BATCH_SIZE], is_flipped=index == 1)

    def get_scripts(self, words: np.ndarray) -> np.ndarray:
        """Return the (M, len(SCRIPTS)) script probabilities of `words`; 0 for a word without a patch."""
        return self._script_sums[words] / self.patch_counts[words, None].clip(1)

    def _classify_batch(self, words: np.ndarray, is_flipped: bool) -> None:
        position = 0.0 if is_flipped else 0.5
        patches, angles = zip(
            *(extract_patch(self._pixels, quad, position) for quad in self._quads[words]), strict=True
        )
        batch = np.array(patches)
        logits = self._classify(batch[:, ::-1, ::-1].copy() if is_flipped else batch)
        patch_turns = np.rint((np.array(angles) - self._skew) / QUARTER_TURN).astype(np.int64) + 2 * is_flipped
        classes = (np.arange(ROTATION_COUNT) - patch_turns[:, None]) % ROTATION_COUNT
        probabilities = _softmax(logits[:, :ROTATION_COUNT])
        self.rotations[words] += np.log(np.take_along_axis(probabilities, classes, axis=1) + _ERROR_PROBABILITY)
        self.follows_long_axis[words] = probabilities[:, ::2].sum(1) > 0.5
        self._script_sums[words] += _softmax(logits[:, ROTATION_COUNT:])
        self.patch_counts[words] += 1


def _softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)
