"""Ink that is not text, but has its strokes and its rhythm: specks, curves, security print, textures and halftones."""

import math
from random import Random

import cv2
import numpy as np

from east_core.datasets.synth.assets import Assets
from east_core.datasets.synth.backgrounds import sample_background
from east_core.datasets.synth.noise import generate_noise

SUBPIXEL_BITS = 4  # of the coordinates that OpenCV draws


def render_pattern(rng: Random, assets: Assets, width: int, height: int) -> np.ndarray:
    """Return the (height, width) uint8 ink coverage of a random pattern.

    Half of the patterns are drawn smaller and enlarged, as a pattern appears on an upscaled level of detection.
    """
    zoom = rng.choice([1, rng.uniform(1, 3)])
    size = max(2, round(width / zoom)), max(2, round(height / zoom))
    if rng.random() < 0.25:
        mask = _binarize_photo(rng, np.asarray(sample_background(rng, assets, *size).convert("L")))
    else:
        [draw] = rng.choices(
            [_draw_specks, _draw_contours, _draw_curves, _draw_guilloche, _draw_tiles], (2, 4, 2, 3, 3)
        )
        mask = draw(rng, *size)
        if rng.random() < 0.65:
            mask = rng.choice([_break_strokes, _fade_strokes])(rng, mask)
    return cv2.resize(mask, (width, height))


def _to_coverage(is_ink: np.ndarray) -> np.ndarray:
    return is_ink.astype(np.uint8) * 255


def _break_strokes(rng: Random, mask: np.ndarray) -> np.ndarray:
    """Binarize `mask` at an uneven threshold, which leaves thin strokes as dashes and specks."""
    height, width = mask.shape
    noise = generate_noise(rng, width, height, rng.uniform(1, 5))[..., 0] * rng.uniform(20, 90)
    noise += generate_noise(rng, width, height, rng.uniform(20, 200))[..., 0] * rng.uniform(0, 50)
    blurred = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 1.2))
    return _to_coverage((blurred > 30) & (blurred + noise > rng.uniform(90, 220)))


def _fade_strokes(rng: Random, mask: np.ndarray) -> np.ndarray:
    """Keep random pixels from the middle of each stroke, as when a scanner binarizes a faint hairline."""
    height, width = mask.shape
    is_middle = mask >= max(1, np.percentile(mask[mask > 30], rng.uniform(30, 80))) if mask.max() > 30 else False
    return _to_coverage(is_middle & (generate_noise(rng, width, height, 1)[..., 0] > rng.uniform(-0.5, 0.8)))


def _draw_specks(rng: Random, width: int, height: int) -> np.ndarray:
    """Threshold noise whose density varies, and that is often stretched into streaks."""
    stretch = rng.choice([1, 1, rng.uniform(1, 4)])
    noise = generate_noise(rng, math.ceil(width / stretch), height, rng.uniform(1, 6))[..., 0]
    density = generate_noise(rng, width, height, rng.uniform(15, 250))[..., 0] * rng.uniform(0, 0.7)
    return _to_coverage(cv2.resize(noise, (width, height)) + density > rng.uniform(0.5, 2.6))


def _draw_contours(rng: Random, width: int, height: int) -> np.ndarray:
    """Draw the level lines of a smooth field, as on maps, wood, marbled paper and fingerprints."""
    cell_size = rng.uniform(30, 220)
    coarse = generate_noise(rng, math.ceil(width / 8), math.ceil(height / 8), cell_size / 8)[..., 0]
    field = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), cell_size / 24), (width, height), interpolation=cv2.INTER_CUBIC)
    field = field + np.linspace(0, rng.choice([0, 2]) * height / cell_size, height, dtype=np.float32)[:, None]
    slope = np.hypot(*np.gradient(field)) + 1e-6
    interval = float(np.median(slope[::8, ::8])) * 5 * 12 ** rng.random()  # 5 to 60 pixels between lines
    distance_px = np.abs(field % interval - interval / 2) / slope
    return ((rng.uniform(0.5, 1.8) - distance_px).clip(0, 1) * 255).astype(np.uint8)


def _draw_curves(rng: Random, width: int, height: int) -> np.ndarray:
    """Scatter short arcs, like fibers, cracks and scratches."""
    mask, radius = np.zeros((height, width), np.uint8), 4 * 15 ** rng.random()
    thickness = rng.choice([1, 1, 2])
    for _ in range(min(2500, round(width * height / radius**2 * rng.uniform(0.02, 0.4)))):
        center, start = (rng.randrange(width), rng.randrange(height)), rng.uniform(0, 360)
        axes = round(radius * rng.uniform(0.5, 2)), round(radius * rng.uniform(0.1, 1))
        end = start + rng.uniform(30, 180)
        cv2.ellipse(mask, center, axes, rng.uniform(0, 180), start, end, (255,), thickness, cv2.LINE_AA)
    return mask


def _draw_guilloche(rng: Random, width: int, height: int) -> np.ndarray:
    """Draw phase-shifted sine waves in bands or in rings, as on certificates and checks."""
    mask, extent = np.zeros((height, width), np.uint8), max(width, height)
    amplitude = 3 * 12 ** rng.random()
    wavelength, is_rosette = amplitude * rng.uniform(1.5, 10), rng.random() < 0.4
    center = complex(rng.uniform(0, width), rng.uniform(0, height))
    phases = np.linspace(0, 2 * np.pi, rng.randint(1, 2 + int(amplitude / 3)), endpoint=False)[:, None]
    position, thickness = np.linspace(0, 1, 1200), rng.choice([1, 1, 2])
    for offset in np.arange(amplitude, extent, amplitude * rng.uniform(1, 5)):
        cycle_count = round((2 * np.pi * offset if is_rosette else extent) / wavelength)
        waves = offset + amplitude * np.sin(2 * np.pi * cycle_count * position + phases)
        curves = center + waves * np.exp(2j * np.pi * position) if is_rosette else extent * position + 1j * waves
        points = (np.dstack([curves.real, curves.imag]) * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(mask, list(points), False, (255,), thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    return mask


def _draw_tiles(rng: Random, width: int, height: int) -> np.ndarray:
    """Repeat one random motif, as in hatching, fabric, brickwork, grilles and ornamental borders."""
    motif = np.zeros((64, 64), np.uint8)
    for _ in range(rng.randint(1, 3)):
        first, second = ((rng.choice([0, 16, 32, 48, 63]), rng.choice([0, 16, 32, 48, 63])) for _ in range(2))
        thickness, variant = rng.randint(3, 16), rng.random()
        if variant < 0.45:
            cv2.line(motif, first, second, (255,), thickness)
        elif variant < 0.75:
            cv2.rectangle(motif, first, second, (255,), rng.choice([thickness, cv2.FILLED]))
        else:
            cv2.circle(motif, (32, 32), rng.randint(8, 30), (255,), rng.choice([thickness, cv2.FILLED]))
    tile_width = round(4 * 10 ** rng.random())
    tile_height = max(3, round(tile_width * rng.choice([1, rng.uniform(0.4, 2)])))
    tile = cv2.resize(motif, (tile_width, tile_height), interpolation=cv2.INTER_AREA)
    tile = np.pad(tile, ((0, rng.choice([0, 0, rng.randint(1, 3 * tile_height)])), (0, rng.choice([0, 2]))))
    tile = np.vstack([tile, np.roll(tile, rng.choice([0, tile_width // 2]), axis=1)])
    rotation = cv2.getRotationMatrix2D((0, 0), rng.choice([0, 0, 45, rng.uniform(0, 180)]), 1)
    return cv2.warpAffine(tile, rotation, (width, height), borderMode=cv2.BORDER_WRAP)


def _binarize_photo(rng: Random, gray: np.ndarray) -> np.ndarray:
    """Reduce a photo to ink as a press or a scanner does: by a halftone screen, dithering or a threshold."""
    (height, width), variant = gray.shape, rng.random()
    if variant < 0.3:
        y, x = np.mgrid[:height, :width].astype(np.float32) * rng.uniform(0.3, 1.4)
        return _to_coverage(gray < 128 + 120 * np.sin(y + x) * np.sin(y - x))  # a screen at 45 degrees
    noisy = gray + generate_noise(rng, width, height, rng.uniform(1, 3))[..., 0] * rng.uniform(0, 15)
    if variant < 0.45:
        return _to_coverage(noisy < np.random.default_rng(rng.getrandbits(64)).uniform(0, 255, gray.shape))
    if variant < 0.65:
        return _to_coverage(noisy < np.percentile(gray[::4, ::4], rng.uniform(15, 65)))
    return _to_coverage(noisy < cv2.blur(gray, (rng.randint(7, 45),) * 2) - rng.uniform(2, 18))
