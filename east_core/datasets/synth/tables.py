"""Tables and grids of short numbers, from which the network learns not to merge a column into a vertical word."""

from dataclasses import replace
from random import Random

import numpy as np
from PIL import Image

from east_core.datasets.synth.canvas import Canvas, Color
from east_core.datasets.synth.styles import StyleSampler, TextStyle
from east_core.datasets.synth.text_rendering import render_text, render_token

MARGIN_PX = 10
CELL_PADDING_PX = 3
MIN_TABLE_HEIGHT_PX = 80


def render_digit_tables(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` page of tables whose cells mostly have a single digit."""
    canvas, color = Canvas(Image.new("RGB", (size, size), (rng.randint(235, 255),) * 3)), (rng.randint(0, 60),) * 3
    top = float(rng.randint(4, 40))
    while size - top > MIN_TABLE_HEIGHT_PX:
        top = _draw_table(rng, styles, canvas, top, color) + rng.randint(20, 60)
    return canvas


def _draw_table(rng: Random, styles: StyleSampler, canvas: Canvas, top: float, color: Color) -> float:
    """Draw one table across the canvas, starting at `top`, and return its bottom."""
    size = canvas.image.width
    label_style = styles.sample_style(12 * 3.5 ** (rng.random() ** 1.5))
    em = label_style.size
    digit_style = TextStyle(styles.sample_digit_font(label_style.font), em, stretch=label_style.stretch)
    row_height = em * rng.uniform(1.1, 2.2)
    column_width = max(1.6 * em, row_height if rng.random() < 0.25 else em * rng.uniform(1.8, 6))
    label_width = 7 * em if size > 12 * em and row_height > 1.3 * em and rng.random() < 0.4 else 0
    fill_probability, align = rng.choice([1, 1, 0.85, 0.4, 0.1]), rng.choice([0.5, 0.5, 1, 0])
    column_edges = np.arange(MARGIN_PX + label_width, size - 1, column_width)
    digit_counts = [rng.choice([1, 1, 1, 2, 3]) if column_width > 3 * em else 1 for _ in column_edges[1:]]
    row_edges = np.arange(top, size - em / 2, row_height)[: rng.randint(4, 17)]
    cell_width = column_width - 2 * CELL_PADDING_PX
    for row_top in row_edges[:-1]:
        y = max(0, row_top + (row_height - 1.35 * em) / 2)
        if label_width:
            style = replace(label_style, long_token_probability=0)
            label = render_text(rng, style, label_width - em, min(2 * em, size - y), max_words=2)
            canvas.draw_text(label, MARGIN_PX, y, color)
        for left, digit_count in zip(column_edges[:-1], digit_counts, strict=True):
            if rng.random() < fill_probability:
                text = str(rng.randrange(10**digit_count)) if rng.random() < 0.93 else rng.choice("1IXAx7")
                cell = render_token(rng, digit_style, text, cell_width, size - y)
                canvas.draw_text(cell, left + CELL_PADDING_PX + align * (cell_width - cell.width), y, color)
    for y in row_edges if rng.random() < 0.5 else ():
        canvas.draw.line((MARGIN_PX, y, column_edges[-1], y), color)
    for x in column_edges if rng.random() < 0.5 else ():
        canvas.draw.line((x, top, x, row_edges[-1]), color)
    return row_edges[-1]
