"""Non-text content that resembles text: backgrounds, bar codes, icons, charts, halftones and sheet music."""

from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.assets import Assets
from east_core.datasets.synth.canvas import Canvas, Color, sample_color
from east_core.datasets.synth.noise import generate_noise
from east_core.datasets.synth.rasterization import WordRasterizer
from east_core.datasets.synth.styles import TextStyle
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


def draw_icon(rng: Random, assets: Assets, canvas: Canvas, x: float, y: float, side: int, color: Color) -> None:
    """Draw a pictogram, bullet or check box in the `side` x `side` square whose top left corner is (x, y)."""
    if assets.icon_fonts and rng.random() < 0.6:
        [font] = rng.choices(assets.icon_fonts, [len(font.load().icons) for font in assets.icon_fonts])
        mask = WordRasterizer(TextStyle(font, side)).rasterize(rng, rng.choice(font.load().icons)).mask
        canvas.paint_mask(mask[: side + side // 4, : side + side // 4], x, y, color)
        return
    radius, fill = side * rng.uniform(0.25, 0.5), rng.choice([color, color, None])
    center = (x + side / 2, y + side / 2)
    if fill and rng.random() < 0.4:  # an unfilled circle would be the letter O
        canvas.draw.circle(center, radius, fill)
    else:
        canvas.draw.regular_polygon((center, radius), rng.choice([3, 4, 4, 6]), rng.choice([0, 0, 90]), fill, color)


def render_figure(rng: Random, assets: Assets, width: int, height: int, color: Color) -> Image.Image:
    """Return a `width` x `height` RGBA photo, halftone, bar code, chart or sheet music, drawn mainly in `color`."""
    variant = rng.random()
    if variant < 0.3:
        return sample_background(rng, assets, width, height).convert("RGBA")
    canvas = Canvas(Image.new("RGBA", (width, height), (*color, 0)))
    if variant < 0.42:
        gray = np.asarray(sample_background(rng, assets, width, height).convert("L"))
        y, x = np.mgrid[:height, :width] * rng.uniform(0.5, 1.4)
        screen = 128 + 120 * np.sin(y + x) * np.sin(y - x)  # a halftone screen at 45 degrees
        canvas.paint_mask(np.where(gray < screen, 255, 0).astype(np.uint8), 0, 0, color)
    else:
        rng.choices([_draw_barcode, _draw_chart, _draw_sheet_music], (4, 3, 1))[0](rng, canvas, color)
    return canvas.image


def _draw_barcode(rng: Random, canvas: Canvas, color: Color) -> None:
    """Draw a linear or a two-dimensional code."""
    (width, height), is_linear = canvas.image.size, rng.random() < 0.5
    module_px = rng.randint(1, 3) if is_linear else rng.randint(2, 5)
    size = (min(width, 95 * module_px), min(height, 70)) if is_linear else (min(width, height, 33 * module_px),) * 2
    shape = (1 if is_linear else max(1, size[1] // module_px), max(1, size[0] // module_px))
    modules = np.random.default_rng(rng.getrandbits(64)).choice(np.array([0, 255], np.uint8), shape)
    canvas.paint_mask(cv2.resize(modules, size, interpolation=cv2.INTER_NEAREST), 0, 0, color)


def _draw_chart(rng: Random, canvas: Canvas, color: Color) -> None:
    """Draw a bar chart or a line chart with two axes."""
    (width, height), point_count, series_color = canvas.image.size, rng.randint(4, 30), sample_color(rng)
    points = [(width * index / point_count, height * rng.random()) for index in range(point_count)]
    if rng.random() < 0.5:
        canvas.draw.line(points, series_color, rng.randint(1, 3))
    else:
        for left, top in points:
            canvas.draw.rectangle((left, top, left + 0.7 * width / point_count, height), series_color)
    canvas.draw.line([(0, 0), (0, height - 1), (width, height - 1)], color)


def _draw_sheet_music(rng: Random, canvas: Canvas, color: Color) -> None:
    """Draw five-line staves with notes."""
    (width, height), line_gap = canvas.image.size, rng.uniform(4, 8)
    for staff_top in np.arange(2 * line_gap, height - 5 * line_gap, 10 * line_gap):
        for y in staff_top + line_gap * np.arange(5):
            canvas.draw.line((0, y, width, y), color)
        for left in np.arange(line_gap, width - 2 * line_gap, line_gap * rng.uniform(2, 4)):
            right, y = left + 1.3 * line_gap, staff_top + rng.randint(2, 9) * line_gap / 2
            canvas.draw.ellipse((left, y - line_gap / 2, right, y + line_gap / 2), color)
            canvas.draw.line((right, y, right, y - 3 * line_gap), color)
