"""An image that records the boxes of the words drawn on it, and color sampling."""

from random import Random

import numpy as np
from PIL import Image, ImageDraw

from east_core.datasets.synth.text_rendering import TextBlock
from east_core.geometry.quads import bounds_to_quads

Color = tuple[int, ...]

MIN_LUMA_CONTRAST = 85


class Canvas:
    """A Pillow image with its word labels."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.draw = image, ImageDraw.Draw(image)
        self.texts: list[str] = []
        self._quads = [np.empty((0, 4, 2), np.float32)]

    @property
    def quads(self) -> np.ndarray:
        """(N, 4, 2) float32, clockwise from the top left corner of the glyphs."""
        return np.concatenate(self._quads, dtype=np.float32)

    def paint_mask(self, mask: np.ndarray, x: float, y: float, color: Color) -> None:
        """Blend `color` through the uint8 coverage `mask`, whose top left corner is at (x, y). Adds no label."""
        if mask.size:
            self.image.paste(color, (int(x), int(y)), Image.fromarray(mask))

    def draw_text(self, block: TextBlock, x: float, y: float, color: Color) -> None:
        """Paint `block` with its top left corner at (x, y), and label its words."""
        self.paint_mask(block.mask, x, y, color)
        self.add_labels(bounds_to_quads(block.bounds + (int(x), int(y)) * 2), block.texts)

    def add_labels(self, quads: np.ndarray, texts: list[str]) -> None:
        """Record (N, 4, 2) `quads` with their N `texts`."""
        self._quads.append(quads)
        self.texts += texts

    def filter_labels(self, keep: np.ndarray) -> None:
        """Remove the labels for which the (N,) bool `keep` is False."""
        self._quads = [self.quads[keep]]
        self.texts = [text for text, is_kept in zip(self.texts, keep, strict=True) if is_kept]


def sample_color(rng: Random) -> Color:
    """Return a random RGB color of random saturation."""
    gray, saturation = rng.uniform(0, 255), rng.random()
    return tuple(round(gray + saturation * (rng.uniform(0, 255) - gray)) for _ in range(3))


def sample_paper_color(rng: Random) -> Color:
    """Return a white, gray or yellowed RGB color."""
    gray = rng.randint(220, 255)
    return gray, gray - rng.randint(0, 8), gray - rng.choice([0, 4, 30])


def sample_text_color(rng: Random, background: Color, color_probability: float = 0.4) -> Color:
    """Return an RGB color that contrasts with `background`: any hue with `color_probability`, else black or white."""
    if rng.random() < color_probability:
        while abs(_compute_luma(color := sample_color(rng)) - _compute_luma(background)) < MIN_LUMA_CONTRAST:
            pass
        return color
    return (rng.randint(0, 45) if _compute_luma(background) > 128 else rng.randint(215, 255),) * 3


def _compute_luma(color: Color) -> float:
    return 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]
