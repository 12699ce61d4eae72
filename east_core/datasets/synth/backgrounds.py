"""Backgrounds of scenes and banners: crops of photographs, and procedural facades."""

from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.assets import Assets
from east_core.datasets.synth.canvas import Canvas, sample_color
from east_core.datasets.synth.noise import generate_noise
from east_core.errors import EastError, FileError
from east_core.imaging.decoding import decode_image

PHOTO_PROBABILITY = 0.7  # the other backgrounds are procedural, for their repeating patterns


def sample_background(rng: Random, assets: Assets, width: int, height: int) -> Image.Image:
    """Return a random crop of one of `assets.backgrounds`, or a procedural street scene.

    Raises:
        EastError: the background file cannot be decoded.
    """
    if not assets.backgrounds or rng.random() >= PHOTO_PROBABILITY:
        return _draw_facades(rng, width, height)
    file = rng.choice(assets.backgrounds)
    try:
        photo = Image.fromarray(decode_image(file.read_bytes()))
    except FileError as error:
        raise EastError(f"{file.name}: {error}; remove it from the backgrounds") from error
    scale = min(photo.width / width, photo.height / height) * rng.uniform(0.4, 0.99)
    x, y = rng.uniform(0, photo.width - scale * width), rng.uniform(0, photo.height - scale * height)
    region = (x, y, x + scale * width, y + scale * height)
    return photo.resize((width, height), Image.Resampling.BILINEAR, region, reducing_gap=2)


def _draw_facades(rng: Random, width: int, height: int) -> Image.Image:
    """Draw walls with windows, railings and foliage: repeating patterns that cause false positives."""
    canvas = Canvas(Image.new("RGB", (width, height), sample_color(rng)))
    for _ in range(rng.randint(4, 12)):
        x, y = rng.uniform(-0.2, 0.9) * width, rng.uniform(-0.2, 0.9) * height
        wall_width, wall_height = rng.uniform(0.15, 0.7) * width, rng.uniform(0.15, 0.7) * height
        detail_color, variant = sample_color(rng), rng.random()
        if variant < 0.2:
            for _ in range(rng.randint(30, 200)):
                center, shade = (rng.gauss(x, wall_width / 4), rng.gauss(y, wall_height / 4)), rng.uniform(0.4, 1)
                canvas.draw.circle(center, rng.uniform(2, 12), tuple(int(level * shade) for level in detail_color))
            continue
        canvas.draw.rectangle((x, y, x + wall_width, y + wall_height), sample_color(rng))
        if variant < 0.75:
            step_x, step_y, fill_fraction = rng.uniform(8, 70), rng.uniform(14, 120), rng.uniform(0.15, 0.9)
            for left in np.arange(x, x + wall_width - step_x, step_x):
                for top in np.arange(y, y + wall_height - step_y, step_y):
                    canvas.draw.rectangle((left, top, left + step_x * fill_fraction, top + step_y * 0.8), detail_color)
    for _ in range(rng.randint(0, 8)):
        endpoints = [(rng.uniform(0, width), rng.uniform(0, height)) for _ in range(2)]
        canvas.draw.line(endpoints, sample_color(rng), rng.randint(1, 7))
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.gauss(0, 8), 1)
    pixels = cv2.warpAffine(np.asarray(canvas.image), rotation, (width, height), borderMode=cv2.BORDER_REFLECT)
    texture = generate_noise(rng, width, height, 150, 3) * 14
    texture += generate_noise(rng, width, height, rng.uniform(2, 12)) * rng.uniform(0, 12)
    return Image.fromarray(cv2.add(pixels, texture, dtype=cv2.CV_8U))
