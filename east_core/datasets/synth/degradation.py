"""Simulation of scanners, cameras and resizing. No step moves pixels, so the boxes stay valid."""

from enum import Enum, auto
from random import Random

import cv2
import numpy as np

from east_core.datasets.synth.canvas import Canvas
from east_core.datasets.synth.noise import generate_noise
from east_core.datasets.synth.paper_artifacts import add_scanner_dirt, add_show_through, add_watermark
from east_core.datasets.synth.styles import StyleSampler

MIN_DOWNSCALED_HEIGHT_PX = 7.5  # of the boxes at the 10th percentile of height
MIN_LEGIBLE_CORRELATION = 0.72  # between a word's clean and degraded pixels
MIN_LEGIBLE_STD = 2.5  # gray levels


class Medium(Enum):
    """What an image depicts, which determines its degradations."""

    PAPER = auto()
    FADED_PAPER = auto()  # as faint as show-through, so that a network does not take all faint text for background
    PHOTO = auto()
    SCREEN = auto()
    WEB = auto()


def degrade_image(
    rng: Random, styles: StyleSampler, pixels: np.ndarray, quads: np.ndarray, medium: Medium
) -> np.ndarray:
    """Apply random degradations typical of `medium` to (size, size, 3) uint8 RGB `pixels`.

    `quads` (N, 4, 2) limit the loss of resolution, so that most words stay legible.
    """
    if medium == Medium.FADED_PAPER:
        pixels = degrade_image(rng, styles, pixels, quads, Medium.PAPER)
        return _reduce_contrast(pixels, 0.06 * 5 ** rng.random(), rng.triangular(150, 255, 245))
    if medium == Medium.PAPER:
        pixels = add_scanner_dirt(rng, pixels) if rng.random() < 0.45 else pixels
        pixels = add_watermark(rng, styles, pixels) if rng.random() < 0.12 else pixels
        pixels = add_show_through(rng, styles, pixels) if rng.random() < 0.12 else pixels
    if medium == Medium.PAPER and rng.random() < 0.38:
        pixels = _simulate_photocopy(rng, pixels)
    elif rng.random() < {Medium.PAPER: 0.5, Medium.PHOTO: 0.75}.get(medium, 0.25):
        pixels = _simulate_camera(rng, pixels)
    if len(quads) and rng.random() < (0.6 if medium == Medium.WEB else 0.25):
        box_heights = np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1)
        scale = min(1, max(rng.uniform(0.4, 0.8), MIN_DOWNSCALED_HEIGHT_PX / float(np.percentile(box_heights, 10))))
        downscaled = cv2.resize(pixels, (round(scale * len(pixels)),) * 2, interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(downscaled, pixels.shape[:2])
    if rng.random() < 0.08:
        pixels = _reduce_contrast(pixels, rng.uniform(0.25, 0.6), rng.uniform(60, 255))
    return pixels


def _reduce_contrast(pixels: np.ndarray, contrast: float, gray_level: float) -> np.ndarray:
    """Blend `pixels`, with the weight `contrast`, into a uniform `gray_level`."""
    return cv2.convertScaleAbs(pixels, alpha=contrast, beta=(1 - contrast) * gray_level)


def clear_margin(rng: Random, canvas: Canvas) -> None:
    """Erase a band along one edge and every word that touches it, so that dirt also occurs far from text."""
    size, quads = canvas.image.width, canvas.quads
    paper = tuple(np.median(np.asarray(canvas.image)[::8, ::8], axis=(0, 1)).astype(int).tolist())
    axis, thickness = rng.randrange(2), round(size * rng.uniform(0.08, 0.4))
    start = rng.choice([0, size - thickness])
    keep = (quads[..., axis].max(axis=1) <= start) | (quads[..., axis].min(axis=1) >= start + thickness)
    canvas.image.paste(paper, (0, start, size, start + thickness) if axis else (start, 0, start + thickness, size))
    for top_left, _, bottom_right, _ in quads[~keep].astype(int).tolist():
        canvas.image.paste(paper, (*top_left, *bottom_right))
    canvas.filter_labels(keep)


def find_erased_words(clean: np.ndarray, degraded: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """Return (N,) bool: which of the (N, 4, 2) `quads` are legible in the RGB image `clean` but not in `degraded`.

    Such words must be ignored in training: as positives, they teach the network to detect specks.
    """
    clean, degraded = (
        cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), 0.8).astype(np.float32)
        for image in (clean, degraded)
    )
    is_erased = np.zeros(len(quads), bool)
    bounds = np.hstack([np.floor(quads.min(axis=1)), np.ceil(quads.max(axis=1))]).clip(0).astype(int).tolist()
    for index, (left, top, right, bottom) in enumerate(bounds):
        before, after = clean[top:bottom, left:right], degraded[top:bottom, left:right]
        (mean_before, std_before), (mean_after, std_after) = cv2.meanStdDev(before), cv2.meanStdDev(after)
        covariance = cv2.mean(before * after)[0] - mean_before.item() * mean_after.item()
        min_covariance = MIN_LEGIBLE_CORRELATION * std_before.item() * std_after.item()
        is_erased[index] = std_after.item() < MIN_LEGIBLE_STD or covariance <= min_covariance
    return is_erased


def _simulate_photocopy(rng: Random, pixels: np.ndarray) -> np.ndarray:
    """Convert to high-contrast gray or to black and white, with ragged strokes and toner specks."""
    height, width = pixels.shape[:2]
    gray = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (0, 0), rng.uniform(0.3, 0.7))
    noisy = gray + generate_noise(rng, width, height, 1.7)[..., 0] * rng.uniform(3, 18)
    gain = rng.choice([rng.uniform(2, 8), 255])
    copy = ((noisy - rng.uniform(155, 195)) * gain + 128).clip(0, 255).astype(np.uint8)
    for _ in range(int(rng.expovariate(1 / 80))):
        center = (rng.randrange(width), rng.randrange(height))
        cv2.circle(copy, center, rng.choice([0, 0, 1]), (rng.randint(0, 150),), cv2.FILLED)
    return cv2.cvtColor(copy, cv2.COLOR_GRAY2RGB)


def _simulate_camera(rng: Random, pixels: np.ndarray) -> np.ndarray:
    """Apply uneven illumination, defocus and sensor noise."""
    height, width = pixels.shape[:2]
    illumination = (0.9 + generate_noise(rng, width, height, width / 2) * rng.uniform(0.02, 0.13)).clip(0.55, 1.05)
    noise = generate_noise(rng, width, height, 1.5) * rng.uniform(0, 6)
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 0.9))
    shaded = cv2.multiply(blurred, cv2.cvtColor(illumination, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_32F)
    return cv2.add(shaded, cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)
