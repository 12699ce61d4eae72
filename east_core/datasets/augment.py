"""Data augmentation: a labeled image -> one random training crop with its labels."""

import math
from functools import cache
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from east_core.datasets.sample import Sample
from east_core.geometry.label_maps import CompactLabels, build_labels
from east_core.geometry.output_channels import Geometry
from east_core.imaging.decoding import decode_image
from east_core.imaging.downscaling import downscale_by_two
from east_core.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]
AffineMatrix = list[tuple[float, float, float]]  # two rows (a, b, offset): x' = a * x + b * y + offset, likewise y'

BORDER_VALUES = (0, 0, 128, 255)  # gray levels for padding outside the image
ALIASING_SCALE = 0.55  # below about this scale, bilinear sampling skips source pixels and breaks thin strokes
EXTRA_NOISE_ROWS = 257  # each crop takes its noise from a random row offset below this


class AugmentConfig(Settings):
    """Ranges and probabilities of the random transforms applied to training crops."""

    scale: tuple[PositiveFloat, PositiveFloat] = (0.65, 2.8)
    """Minimum and maximum zoom factor, sampled log-uniformly."""
    stretch: float = Field(1.2, ge=1)
    """Maximum change of the aspect ratio, as a factor."""
    tilt_degrees: float = Field(10.0, ge=0, le=180)
    """Maximum of the small rotation that is applied to every crop."""
    turned: Probability = 0.14
    """Probability of an additional large rotation: a multiple of 90 degrees or, equally often, any angle."""
    on_text: Probability = 0.75
    """Probability that a crop is centered near a word. Otherwise its position is uniform."""
    blurred: Probability = 0.12
    """Probability of Gaussian blur."""
    colour: Probability = 1.0
    """Strength of the hue, saturation, contrast and brightness jitter, and of the noise."""

    @field_validator("scale", mode="before")
    @classmethod
    def _parse_scale_range(cls, scale: object) -> object:
        """Accept `0.5,2` as a range, and a single number as both bounds."""
        if isinstance(scale, str) and "," in scale:
            return scale.split(",")
        return (scale, scale) if isinstance(scale, str | int | float) else scale


class Crop(NamedTuple):
    """One augmented training example."""

    pixels: np.ndarray
    """(size, size, 3) uint8 RGB."""
    labels: CompactLabels
    quads: np.ndarray
    """(N, 4, 2) in crop pixels: all boxes of the image, including those outside the crop."""


def make_crop(
    sample: Sample,
    rng: np.random.Generator,
    config: AugmentConfig,
    size: int,
    geometry: Geometry,
    image: np.ndarray | None = None,
) -> Crop:
    """Cut a randomly transformed `size` x `size` crop from `sample`, and build its labels for `geometry`.

    The result is deterministic for a given state of `rng`. Pass the decoded `image` to reuse it for several crops.

    Raises:
        FileError: The image cannot be decoded.
    """
    image = decode_image(sample.image) if image is None else image
    affine = _sample_affine(sample, rng, config, size)
    pixels = _warp_image(image, affine, size, BORDER_VALUES[rng.integers(len(BORDER_VALUES))])
    if rng.random() < config.blurred:
        pixels = cv2.GaussianBlur(pixels, (5, 5), _sample_uniform(rng, 0.4, 1.1))
    if config.colour:
        pixels = _add_noise(cv2.transform(pixels, _sample_color_matrix(rng, config.colour)), rng, config.colour)
    quads = cv2.transform(sample.quads, np.array(affine)) if len(sample.quads) else sample.quads
    return Crop(pixels, build_labels(quads, sample.ignored, size, geometry), quads)


def _sample_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a Python float in [low, high). NumPy calls on tiny arrays would add about 25% of the decode time."""
    return low + (high - low) * rng.random()


def _sample_affine(sample: Sample, rng: np.random.Generator, config: AugmentConfig, size: int) -> AffineMatrix:
    """Return a random transform from image coordinates to crop coordinates."""
    scale = math.exp(_sample_uniform(rng, *map(math.log, config.scale)))
    degrees = _sample_uniform(rng, -config.tilt_degrees, config.tilt_degrees)
    if rng.random() < config.turned:
        degrees += 90 * int(rng.integers(1, 4)) if rng.random() < 0.5 else _sample_uniform(rng, 0, 360)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    stretch = config.stretch ** _sample_uniform(rng, -0.5, 0.5)
    x, y = _sample_center(sample, rng, config, half_side=size / 2 / scale)
    linear = [(cos * scale * stretch, -sin * scale / stretch), (sin * scale * stretch, cos * scale / stretch)]
    return [(a, b, size / 2 - a * x - b * y) for a, b in linear]


def _sample_center(sample: Sample, rng: np.random.Generator, config: AugmentConfig, half_side: float) -> list[float]:
    """Return the crop's center [x, y] in image pixels. `half_side` is half of the crop's side in image pixels."""
    margin = 0.85 * half_side  # crops may extend slightly past the image, like padded pages at inference
    ranges = [(min(margin, side / 2), max(side - margin, side / 2)) for side in (sample.width, sample.height)]
    [word_indices] = (~sample.ignored).nonzero()
    if not len(word_indices) or rng.random() >= config.on_text:
        return [_sample_uniform(rng, *bounds) for bounds in ranges]
    word_coordinates = sample.quads[word_indices[rng.integers(len(word_indices))]].T.tolist()
    center = [sum(axis) / 4 + _sample_uniform(rng, -0.8, 0.8) * half_side for axis in word_coordinates]
    return [min(max(value, low), high) for value, (low, high) in zip(center, ranges, strict=True)]


def _warp_image(image: np.ndarray, affine: AffineMatrix, size: int, border_value: int) -> np.ndarray:
    """Apply `affine` to `image`, halving the image first as often as needed to avoid aliasing."""
    while math.hypot(*affine[0][:2]) < ALIASING_SCALE and min(image.shape[:2]) > 1:
        image = downscale_by_two(image)
        affine = [(2 * a, 2 * b, offset) for a, b, offset in affine]
    # OpenCV puts pixel centers at integer coordinates; quads have them at half-integers.
    matrix = np.array([(a, b, offset + (a + b - 1) / 2) for a, b, offset in affine])
    return cv2.warpAffine(image, matrix, (size, size), borderValue=(border_value,) * 3)


def _sample_color_matrix(rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return all color jitter as one (3, 4) affine transform of RGB, so that it takes one pass over the pixels."""

    def sample_bernoulli(probability: float) -> bool:
        return rng.random() < probability * strength

    channels = (2, 1, 0) if sample_bernoulli(0.2) else (0, 1, 2)
    saturation = 0.0 if sample_bernoulli(0.1) else 1 + strength * _sample_uniform(rng, -0.6, 0.5)
    contrast = 1 + strength * _sample_uniform(rng, -0.4, 0.35)
    brightness = 115 * (1 - contrast) + strength * _sample_uniform(rng, -30, 30)  # contrast keeps gray level 115 fixed
    rows = []
    for channel in channels:
        tint = 1 + strength * _sample_uniform(rng, -0.08, 0.08)
        weights = [saturation * (other == channel) + (1 - saturation) / 3 for other in range(3)]
        rows.append([tint * contrast * weight for weight in weights] + [tint * brightness])
    return (0, 0, 0, 255) - np.array(rows) if sample_bernoulli(0.04) else np.array(rows)


def _add_noise(pixels: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Add Gaussian noise to a square image, with probability 7/19."""
    sigma = strength * _sample_uniform(rng, -12, 7)  # gray levels
    if sigma <= 0:
        return pixels
    first_row = rng.integers(EXTRA_NOISE_ROWS)
    noise = _get_noise_field(len(pixels))[first_row : first_row + len(pixels)]
    return cv2.addWeighted(pixels, 1.0, noise, sigma / 32, -128 * sigma / 32)


@cache
def _get_noise_field(size: int) -> np.ndarray:
    """Return uint8 Gaussian noise with mean 128 and sigma 32. Sampling it per crop would dominate the crop's cost."""
    shape = (size + EXTRA_NOISE_ROWS, size, 3)
    return np.random.default_rng(0).normal(128.5, 32, shape).clip(0, 255).astype(np.uint8)
