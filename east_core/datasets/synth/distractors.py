"""Non-text content of pages that resembles text: icons, bar codes, charts and sheet music."""

from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.assets import Assets
from east_core.datasets.synth.backgrounds import sample_background
from east_core.datasets.synth.canvas import Canvas, Color, sample_color
from east_core.datasets.synth.patterns import render_pattern
from east_core.datasets.synth.rasterization import WordRasterizer
from east_core.datasets.synth.styles import TextStyle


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
    """Return a `width` x `height` RGBA photo, pattern, chart or sheet music, drawn mainly in `color`."""
    variant = rng.random()
    if variant < 0.3:
        return sample_background(rng, assets, width, height).convert("RGBA")
    canvas = Canvas(Image.new("RGBA", (width, height), (*color, 0)))
    if variant < 0.7:
        canvas.paint_mask(render_pattern(rng, assets, width, height), 0, 0, color)
    else:
        rng.choices([_draw_chart, _draw_sheet_music], (3, 1))[0](rng, canvas, color)
    return canvas.image


def render_code(rng: Random, max_width: int, max_height: int) -> np.ndarray:
    """Return the uint8 ink coverage of a linear, stacked or square bar code of at most this size in pixels."""
    generator, module_px, variant = np.random.default_rng(rng.getrandbits(64)), 5 ** rng.random(), rng.random()
    if variant < 0.45:
        bar_widths = generator.choice([1, 1, 1, 2, 2, 3, 4], rng.randint(30, 120))
        modules = np.repeat(np.arange(len(bar_widths)) % 2 == 0, bar_widths)[None]
        width, height = modules.size * module_px, rng.uniform(12, 110)
    elif variant < 0.6:
        modules = generator.random((rng.randint(3, 14), rng.randint(50, 120))) < 0.5
        width, height = modules.shape[1] * module_px, len(modules) * module_px * 3
    else:
        modules = generator.random((rng.randint(16, 49),) * 2) < 0.5
        if rng.random() < 0.7:  # the three finder patterns of a QR code
            finder = np.isin(np.abs(np.mgrid[-3:4, -3:4]).max(0), (0, 1, 3))
            modules[:7, :7] = modules[-7:, :7] = modules[:7, -7:] = finder
        width = height = len(modules) * module_px * 2
    size = round(width), round(height)
    return cv2.resize(modules.astype(np.uint8) * 255, size, interpolation=cv2.INTER_AREA)[:max_height, :max_width]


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
