"""Web graphics: a mosaic of panels with stacked lines of mixed sizes and colors."""

from random import Random

from east_core.datasets.synth.backgrounds import sample_background
from east_core.datasets.synth.canvas import Canvas, sample_color, sample_text_color
from east_core.datasets.synth.styles import StyleSampler
from east_core.datasets.synth.text_rendering import render_text

MIN_PANEL_WIDTH_PX, MIN_PANEL_HEIGHT_PX = 100, 40
PADDING_PX = 6


def render_banners(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render `size` x `size` pixels of banners. The background shows through one panel in five."""
    canvas, top = Canvas(sample_background(rng, styles.assets, size, size)), 0
    while size - top > MIN_PANEL_HEIGHT_PX:
        bottom, left = min(size, top + rng.randint(60, 330)), 0
        while size - left > MIN_PANEL_WIDTH_PX:
            right = min(size, left + rng.randint(200, 768))
            if rng.random() < 0.8:
                _draw_panel(rng, styles, canvas, left, top, right, bottom)
            left = right
        top = bottom
    return canvas


def _draw_panel(
    rng: Random, styles: StyleSampler, canvas: Canvas, left: int, top: int, right: int, bottom: int
) -> None:
    background = sample_color(rng) if rng.random() < 0.7 else (255, 255, 255)
    canvas.draw.rectangle((left, top, right, bottom), background)
    y, width, align = top + rng.randint(2, 12), right - left - 2 * PADDING_PX, rng.choice([0, 0.5, 0.5])
    while bottom - y > 22:
        size = min((bottom - y) / 1.4, 14.5 * 6 ** (rng.random() ** 2))
        style = styles.sample_style(size, is_display=rng.random() < 0.6)
        block = render_text(rng, style, width, bottom - y, rng.choice([1, 1, 2]), rng.randint(1, 7))
        x = left + PADDING_PX + align * (width - block.width)
        canvas.draw_text(block, x, y, sample_text_color(rng, background, 0.5))
        y += max(4, block.height) + rng.randint(0, 14)
