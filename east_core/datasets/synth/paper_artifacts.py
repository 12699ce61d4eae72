"""Unlabeled marks on scanned paper: dirt, stamps, watermarks and show-through.

Each function takes and returns a square (size, size, 3) uint8 RGB image.
"""

from random import Random

import cv2
import numpy as np
from PIL import Image, ImageDraw

from east_core.datasets.synth.noise import generate_noise
from east_core.datasets.synth.styles import StyleSampler
from east_core.datasets.synth.text_rendering import render_text


def add_scanner_dirt(rng: Random, pixels: np.ndarray) -> np.ndarray:
    """Darken `pixels` with clusters of specks, blots, punch holes, broken rules, edge bands and stippled shading."""
    opacity = np.zeros(pixels.shape[:2], np.float32)
    for _ in range(rng.randint(2, 9)):
        rng.choices([_draw_specks, _draw_blot, _draw_streak], (1, 1, 4))[0](rng, opacity)
    return _darken(pixels, cv2.GaussianBlur(opacity, (0, 0), 0.5), (1, 1, 1))


def add_watermark(rng: Random, styles: StyleSampler, pixels: np.ndarray) -> np.ndarray:
    """Overlay a faint gray or red stamp ring, or a large diagonal word."""
    size = len(pixels)
    layer = Image.new("L", (size, size))
    if rng.random() < 0.4:
        center = (rng.randrange(size), rng.randrange(size))
        for radius in (110, 75):
            ImageDraw.Draw(layer).circle(center, radius, None, 255, 5)
    else:
        block = render_text(rng, styles.sample_style(rng.uniform(100, 200), is_display=True), size, size, max_words=1)
        layer.paste(Image.fromarray(block.mask), ((size - block.width) // 2, (size - block.height) // 2))
    opacity = np.asarray(layer.rotate(rng.uniform(20, 55), Image.Resampling.BILINEAR), np.float32) / 255
    return _darken(pixels, opacity * rng.uniform(0.08, 0.3), rng.choice([(1, 1, 1), (0, 1, 1)]))


def add_show_through(rng: Random, styles: StyleSampler, pixels: np.ndarray) -> np.ndarray:
    """Overlay other text, mirrored, faint and blurred, like print on the back of a thin sheet."""
    size, style = len(pixels), styles.sample_style(12 * 4 ** rng.random())
    block = render_text(rng, style, size * rng.uniform(0.6, 1), size, max_lines=size // style.size)
    back = np.zeros((size, size), np.float32)
    back[: block.height, : block.width] = block.mask / 255
    blurred = cv2.GaussianBlur(cv2.flip(back, 1), (0, 0), style.size * rng.uniform(0.02, 0.09))
    return _darken(pixels, blurred * rng.uniform(0.06, 0.4), rng.choice([(1, 1, 1), (0.7, 0.85, 1)]))


def _darken(pixels: np.ndarray, opacity: np.ndarray, absorption: tuple[float, float, float]) -> np.ndarray:
    """Multiply each channel by 1 - `opacity` * its `absorption`."""
    return cv2.multiply(pixels, cv2.merge([1 - opacity * value for value in absorption]), dtype=cv2.CV_8U)


def _draw_specks(rng: Random, opacity: np.ndarray) -> None:
    x, y = rng.randrange(len(opacity)), rng.randrange(len(opacity))
    std_x, std_y = rng.uniform(5, 150), rng.uniform(3, 100)
    for _ in range(rng.randint(5, 300)):
        center = (round(rng.gauss(x, std_x)), round(rng.gauss(y, std_y)))
        cv2.circle(opacity, center, rng.choice([0, 0, 0, 1, 1, 2]), (rng.uniform(0.3, 1),), cv2.FILLED)


def _draw_blot(rng: Random, opacity: np.ndarray) -> None:
    """Draw a filled or outlined ellipse or arc, often near the left or right edge like a punch hole."""
    size, radius = len(opacity), rng.choice([2, 3, 4, 6, 14])
    center = (rng.choice([rng.randrange(size), 25, size - 25]), rng.randrange(size))
    axes, thickness = (radius, round(radius * rng.uniform(0.6, 1.4))), rng.choice([cv2.FILLED, 2])
    cv2.ellipse(opacity, center, axes, rng.uniform(0, 180), 0, rng.choice([360, 200]), (1,), thickness)


def _draw_streak(rng: Random, opacity: np.ndarray) -> None:
    """Draw a horizontal or vertical strip of noise: a broken rule, a band at the edge, or light shading."""
    size, variant = len(opacity), rng.choice(["rule", "rule", "band", "shading"])
    thickness = rng.randint(*{"rule": (1, 3), "band": (5, 22), "shading": (18, 70)}[variant])
    top = rng.choice([0, 10, size - thickness - 8]) if variant == "band" else rng.randrange(size)
    left = rng.randrange(size // 2)
    strip = (opacity.T if rng.random() < 0.35 else opacity)[top : top + thickness, left : left + rng.randint(80, size)]
    height, width = strip.shape
    noise = generate_noise(rng, width, height, rng.uniform(1, 3))[..., 0]
    if variant != "shading":
        noise += generate_noise(rng, width, height, rng.uniform(8, 60))[..., 0]
    max_opacity = 0.45 if variant == "shading" else rng.uniform(0.4, 1)
    np.maximum(strip, (noise - rng.uniform(-0.3, 1)).clip(0, 1) * max_opacity, out=strip)
