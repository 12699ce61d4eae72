"""Dense text in a single style: books and newspapers, handwritten letters, and vertical CJK."""

from dataclasses import replace
from random import Random

import numpy as np
from PIL import Image

from east_core.datasets.synth.backgrounds import sample_background
from east_core.datasets.synth.canvas import Canvas, Color, sample_color, sample_paper_color, sample_text_color
from east_core.datasets.synth.rasterization import WordRasterizer
from east_core.datasets.synth.styles import StyleSampler, TextStyle
from east_core.datasets.synth.text_rendering import MARGIN_Y_EM, TextBlock, render_text

PAGE_MARGIN_PX = 8


def render_prose(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` page that is filled with one to three columns of printed text."""
    paper, style = sample_paper_color(rng), styles.sample_style(11 * 3.2 ** rng.random())
    return _render_columns(rng, style, size, paper, sample_text_color(rng, paper, 0.05), is_ruled=rng.random() < 0.05)


def render_handwriting(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` page that is filled with handwriting in blue or black, often on ruled paper."""
    style = styles.sample_handwriting_style(rng.uniform(20, 52))
    color = (rng.randint(0, 50), rng.randint(0, 60), rng.randint(40, 170))
    return _render_columns(rng, style, size, sample_paper_color(rng), color, is_ruled=rng.random() < 0.6)


def render_vertical_text(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render columns of upright CJK glyphs, on paper or on signboards, with one box for each run of glyphs."""
    is_scene = rng.random() < 0.3
    background = sample_color(rng) if is_scene else sample_paper_color(rng)
    canvas = Canvas(
        sample_background(rng, styles.assets, size, size) if is_scene else Image.new("RGB", (size, size), background)
    )
    style = styles.sample_style(15 * 3 ** rng.random(), allow_latin=False)
    style = replace(style, stretch=1, slant=0, letter_spacing_em=rng.uniform(0, 0.12))
    style = replace(style, number_probability=0, long_token_probability=0)
    em, color, rasterizer = style.size, sample_text_color(rng, background, 0.1), WordRasterizer(style)
    margin = max(1, round(MARGIN_Y_EM * em))
    column_pitch = em * (rng.uniform(2.5, 6) if is_scene else rng.uniform(1.4, 2))
    for center_x in np.arange(PAGE_MARGIN_PX + em, size - em, column_pitch):
        top = PAGE_MARGIN_PX + em * rng.choice([0, 0, 1, rng.randint(0, 6)])
        while size - top > 3 * em:
            text = style.sample_token(rng, (size - top) / em - 1) or ""
            mask = np.pad(rasterizer.rasterize(rng, text, is_vertical=True).mask, margin) if text else np.zeros((0, 0))
            (height, width), left = mask.shape, center_x - mask.shape[1] / 2
            if height > 2 * margin and top + height <= size and 0 <= left <= size - width:
                if is_scene:
                    board = (left - margin, top - margin, left + width + margin, top + height + margin)
                    canvas.draw.rectangle(board, background)
                canvas.draw_text(TextBlock(mask, np.array([[0, 0, width, height]]), [text]), left, top, color)
            top += height + round(em * rng.uniform(0.8, 4))
    return canvas


def _render_columns(rng: Random, style: TextStyle, size: int, paper: Color, color: Color, is_ruled: bool) -> Canvas:
    canvas = Canvas(Image.new("RGB", (size, size), paper))
    line_height = style.size * style.line_height_em
    if is_ruled:
        rule_color, has_grid = tuple(level - rng.randint(25, 80) for level in paper), rng.random() < 0.4
        for offset in np.arange(PAGE_MARGIN_PX + 1.15 * style.size, size, line_height / rng.choice([1, 1, 2])):
            canvas.draw.line((0, offset, size, offset), rule_color)
            if has_grid:
                canvas.draw.line((offset, 0, offset, size), rule_color)
    column_count, gutter = rng.randint(1, max(1, min(3, size // (15 * style.size)))), style.size * rng.uniform(0.9, 2.5)
    text_size = size - 2 * PAGE_MARGIN_PX
    column_pitch = (text_size + gutter) / column_count
    for index in range(column_count):
        block = render_text(rng, style, column_pitch - gutter, text_size, max_lines=int(size / line_height) + 1)
        canvas.draw_text(block, PAGE_MARGIN_PX + index * column_pitch, PAGE_MARGIN_PX, color)
    return canvas
