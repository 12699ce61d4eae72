"""Training examples for the orientation classifier, derived from the boxes and transcriptions of any dataset."""

import math
import re
from typing import NamedTuple

import numpy as np

from east_core.datasets.sample import Sample
from east_core.imaging.decoding import decode_image
from east_core.layout.patches import extract_patch
from east_core.model.orientation import PATCH_HEIGHT, PATCH_WIDTH, ROTATION_COUNT, SCRIPTS
from east_core.scripts import detect_script

UNKNOWN_LABEL = -1
MAX_PATCHES_PER_WORD = 4
MIN_BOX_SIDE_PX = 6
CORNER_JITTER = 0.04  # the standard deviation, in lengths of the box's short side
VERTICAL_SCRIPTS = ("cjk", "hangul")
# The ICDAR MLT datasets put one of these before each transcription.
MLT_LANGUAGE_PREFIX = re.compile("^(Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols),")


class LabeledPatches(NamedTuple):
    """N classifier inputs with their targets. One of the two targets may be `UNKNOWN_LABEL`."""

    patches: np.ndarray
    """(N, PATCH_HEIGHT, PATCH_WIDTH) uint8."""
    rotations: np.ndarray
    """(N,) int64: the clockwise rotation of the glyphs within the patch, in multiples of 90 degrees."""
    scripts: np.ndarray
    """(N,) int64 indices into `SCRIPTS`."""


def extract_labeled_patches(sample: Sample, rng: np.random.Generator, max_count: int) -> LabeledPatches:
    """Return up to `max_count` randomly jittered patches of the words of `sample` that are not ignored.

    The first edge of a quad is taken as the top of its glyphs. That holds for rendered data, and for the words of
    upright images that are within 45 degrees of horizontal. The script is that of the transcription.
    """
    words = []
    for quad, text, is_ignored in zip(sample.quads.astype(float), sample.texts, sample.ignored, strict=True):
        width, height = math.dist(quad[0], quad[1]), math.dist(quad[1], quad[2])
        text = MLT_LANGUAGE_PREFIX.sub("", text)
        script = detect_script(text)
        # A tall box is upright if it is one glyph or a CJK column. Otherwise it is a word rotated either way.
        has_direction = width >= height or len(text) == 1 or script in VERTICAL_SCRIPTS
        # Latin, Cyrillic and Greek share many single letters.
        has_script = script in SCRIPTS and (len(text) > 1 or script in VERTICAL_SCRIPTS)
        if not is_ignored and min(width, height) >= MIN_BOX_SIDE_PX and (has_direction or has_script):
            words.append((quad, min(width, height), has_direction, SCRIPTS.index(script) if has_script else None))

    word_indices = np.tile(rng.permutation(len(words)), MAX_PATCHES_PER_WORD)[:max_count]
    patches = np.empty((len(word_indices), PATCH_HEIGHT, PATCH_WIDTH), np.uint8)
    rotations, scripts = np.full((2, len(word_indices)), UNKNOWN_LABEL, np.int64)
    pixels = decode_image(sample.image)
    for index, word_index in enumerate(word_indices):
        quad, short_side, has_direction, script_index = words[word_index]
        jittered = quad + rng.normal(0, CORNER_JITTER * short_side, (4, 2))
        position, zoom, shift = rng.random(), rng.uniform(0.9, 1.4), rng.normal(0, 0.05)
        patches[index], patch_angle = extract_patch(pixels, jittered, position, zoom, shift)
        if has_direction:
            text_angle = math.atan2(*(quad[1] - quad[0])[::-1])
            rotations[index] = round((text_angle - patch_angle) / (math.pi / 2)) % ROTATION_COUNT
        if script_index is not None:
            scripts[index] = script_index
    return LabeledPatches(patches, rotations, scripts)
