"""Rendered pages with known word boxes."""

import io
import random
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from east_core.evaluation import PROTOCOLS
from east_core.geometry.quads import bounds_to_quads, canonicalize_quads, rotate_points

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
WORDS = (  # noqa: SIM905
    "harbour ledger window Pacific number orchard Tuesday signal copper north balance freight Museum paper "
    "thirty garden invoice silver 2048 market bridge yellow Station winter factor plain"
).split()


class RenderedPage:
    """A white page that records the box and line index of each word, in drawing order."""

    def __init__(self, width, height, seed=0, font="DejaVuSans.ttf"):
        self.image, self.font = Image.new("RGB", (width, height), "white"), font
        self.random, self.bounds, self.lines = random.Random(seed), [], []

    @property
    def quads(self):
        return bounds_to_quads(self.bounds)

    @property
    def pixels(self):
        return np.array(self.image)

    def line(self, x, y, size, words, right=None):
        """Draw `words` from (x, y) in a font of `size` pixels until one would cross `right`. Return the page."""
        font, draw, padding = ImageFont.truetype(FONTS / self.font, size), ImageDraw.Draw(self.image), 0.1 * size
        line_index = self.lines[-1] + 1 if self.lines else 0
        for word in words:
            left, top, end, bottom = draw.textbbox((x, y), word, font)
            if end > (right or self.image.width):
                break
            draw.text((x, y), word, "black", font)
            self.bounds.append((left - padding, min(top, y + 0.2 * size) - padding, end + padding, bottom + padding))
            self.lines.append(line_index)
            x = end + 0.4 * size
        return self

    def fill(self, size, area=None, spacing=1.5):
        """Fill `area` (left, top, right, bottom) with lines of random words. Return the page."""
        left, top, right, bottom = area or (10, 10, self.image.width - 10, self.image.height - 10)
        for y in np.arange(top, bottom - 1.2 * size, spacing * size):
            self.line(left, y, size, iter(lambda: self.random.choice(WORDS), None), right)
        return self

    def rotate_clockwise(self, degrees):
        """Return the image and its quads rotated clockwise about the center."""
        image = self.image.rotate(-degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        quads = rotate_points(self.quads - np.divide(self.image.size, 2), np.radians(degrees)) + np.divide(
            image.size, 2
        )
        return image, canonicalize_quads(quads)


def shows_word_upright(crop, word_image):
    """Return whether the ink of the array `crop` correlates with `word_image`, and better than when upside down."""
    grays = (image.convert("L") for image in (word_image, Image.fromarray(crop), Image.fromarray(crop).rotate(180)))
    thumbnails = [gray.crop(gray.point(lambda value: value < 128).getbbox()).resize((32, 6)) for gray in grays]
    _, upright, upside_down = np.corrcoef([np.ravel(thumbnail) for thumbnail in thumbnails])[0]
    return upright > max(0.5, upside_down)


def compute_f_score(predicted_quads, ground_truth_quads):
    return PROTOCOLS["icdar2015"](predicted_quads, ground_truth_quads, np.zeros(len(ground_truth_quads), bool)).f


def encode_pil_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()
