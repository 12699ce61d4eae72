"""Pages with few words or none: certificates, maps, binarized illustrations and the backs of printed sheets."""

from dataclasses import replace
from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.canvas import Canvas, Color, sample_color, sample_paper_color
from east_core.datasets.synth.paper_artifacts import add_show_through
from east_core.datasets.synth.patterns import render_pattern
from east_core.datasets.synth.styles import StyleSampler
from east_core.datasets.synth.text_rendering import render_text

MAX_INK_UNDER_TEXT = 0.012  # darkening of an em square, per pixel of font size; on more, text gets a blank field


def render_patterned_page(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` page of patterns or show-through, with up to eight short blocks of text."""
    paper = sample_paper_color(rng)
    canvas = Canvas(Image.new("RGB", (size, size), paper))
    if rng.random() < 0.22:
        canvas.image.paste(Image.fromarray(add_show_through(rng, styles, np.asarray(canvas.image))))
    else:
        _draw_patterns(rng, styles, canvas, paper)
    top = rng.uniform(0, size / 3)
    for _ in range(rng.choice([0, 1, 2, 4, 8])):
        if top < size:
            top += _draw_text_block(rng, styles, canvas, top, paper) + rng.uniform(4, size / 5)
    return canvas


def _draw_patterns(rng: Random, styles: StyleSampler, canvas: Canvas, paper: Color) -> None:
    """Cover the page with one pattern, or draw several rectangles and strips of them."""
    size, count = canvas.image.width, rng.choice([1, 1, 3, 6])
    for _ in range(count):
        width = size if count == 1 else rng.randint(size // 4, size)
        height = size if count == 1 else rng.choice([rng.randint(8, 60), rng.randint(size // 6, size // 2)])
        x, y = rng.randint(0, size - width), rng.randint(0, size - height)
        opacity = rng.choice([1, 1, rng.uniform(0.15, 1)])
        mask = (render_pattern(rng, styles.assets, width, height) * opacity).astype(np.uint8)
        canvas.draw.rectangle((x, y, x + width, y + height), paper)
        canvas.paint_mask(mask, x, y, sample_color(rng) if rng.random() < 0.25 else (rng.randint(0, 50),) * 3)


def _draw_text_block(rng: Random, styles: StyleSampler, canvas: Canvas, top: float, paper: Color) -> int:
    """Draw a few words at `top`, directly on the pattern if they stay legible, and return their height."""
    size = canvas.image.width
    style = replace(styles.sample_style(11 * 5 ** rng.random(), is_display=rng.random() < 0.4), number_probability=0.2)
    block = render_text(rng, style, 0.9 * size, size - top, rng.choice([1, 1, 2, 4]), rng.randint(1, 7))
    if block.texts:
        left = rng.uniform(0, size - block.width)
        background = np.asarray(canvas.image.crop((left, top, left + block.width, top + block.height)))
        darkest_level = cv2.blur(background.mean(2), (style.size,) * 2).min()
        if 1 - darkest_level / np.mean(paper) > MAX_INK_UNDER_TEXT * min(style.size, 30):
            canvas.draw.rectangle((left - 3, top, left + block.width + 3, top + block.height + 3), paper)
        canvas.draw_text(block, left, top, (rng.randint(0, 40),) * 3)
    return block.height
