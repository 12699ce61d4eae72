"""Calibration images, which determine the int8 activation ranges."""

from collections.abc import Sequence
from random import Random

import numpy as np

from east_core.datasets.sample import Sample
from east_core.datasets.synth import render_sample
from east_core.imaging.decoding import decode_image

CROP_PX = 512
RENDERED_IMAGE_COUNT = 24


def build_calibration_images(samples: Sequence[Sample]) -> list[np.ndarray]:
    """Return an RGB crop of at most CROP_PX around one word of each sample and of RENDERED_IMAGE_COUNT rendered ones.

    Rendered images are always included: sharp print and saturated colors cause larger activations than photos do.
    """
    rng = Random(0)
    return [_crop_around_word(rng, sample) for sample in (*samples, *map(render_sample, range(RENDERED_IMAGE_COUNT)))]


def _crop_around_word(rng: Random, sample: Sample) -> np.ndarray:
    words = sample.quads[~sample.ignored]
    size = np.array([sample.width, sample.height])
    center = words[rng.randrange(len(words))].mean(0) if len(words) else size / 2
    x, y = np.clip(center - CROP_PX / 2, 0, np.maximum(size - CROP_PX, 0)).astype(int)
    crop = decode_image(sample.image)[y : y + CROP_PX, x : x + CROP_PX]
    return np.pad(crop, [(0, -side % 32) for side in crop.shape[:2]] + [(0, 0)], mode="edge")
