"""Printed pages and screens: columns that are filled from the top with random blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

import numpy as np
from PIL import Image

from east_core.datasets.synth.canvas import Canvas, Color, sample_color, sample_text_color
from east_core.datasets.synth.distractors import draw_icon, render_code, render_figure
from east_core.datasets.synth.rasterization import WordRasterizer
from east_core.datasets.synth.styles import StyleSampler, TextStyle
from east_core.datasets.synth.text_rendering import render_text, render_token
from east_core.datasets.synth.tokens import generate_amount

RULE_UNITS = ("=", "=", "=", "-", "-", "-", "*", "*", "*", "_", ".", "~", "#", "+", "- ", "* ", "= ", ". ", "-=", "*-")

BlockWeights = dict[Callable[["ColumnLayout"], None], float]


@dataclass
class ColumnLayout:
    """The unused area of a column, in canvas pixels. Each `add_` method draws a block at `y` and advances `y`."""

    rng: Random
    styles: StyleSampler
    canvas: Canvas
    style: TextStyle
    """The style of body text."""
    color: Color
    x: float
    y: float
    width: float
    bottom: float

    def fill_with_blocks(self, weights: BlockWeights, max_gap_em: float = 1.5) -> None:
        """Call `add_` methods, sampled by `weights`, until the column is full."""
        while self.width > 3 * self.style.size and self.bottom - self.y > 2 * self.style.size:
            [add_block] = self.rng.choices(list(weights), list(weights.values()))
            add_block(self)
            self.y += self.style.size * max_gap_em * self.rng.uniform(0.2, 1)

    def add_heading(self) -> None:
        style = self.styles.sample_style(self.style.size * self.rng.triangular(1.1, 4.5, 1.3), is_display=True)
        align = self.rng.choice([0, 0, 0.5])
        self.y += self._draw_text(style, 0, self.width, max_words=self.rng.randint(1, 5), align=align)

    def add_paragraph(self) -> None:
        align = int(self.style.system.is_right_to_left)
        self.y += self._draw_text(self.style, 0, self.width, max_lines=self.rng.randint(1, 9), align=align)

    def add_drop_cap(self) -> None:
        """Add a paragraph whose first letter spans several lines. That letter is a word of its own."""
        style, line_count = self.style, self.rng.randint(2, 5)
        letter = self.rng.choice(style.words)[0].upper()
        cap_size = round(style.size * (1 + (line_count - 1) * style.line_height_em / 0.7))
        cap = render_token(self.rng, TextStyle(style.font, cap_size), letter, self.width / 3, self.bottom - self.y)
        if cap.texts and letter.isupper():
            blank_height = round(0.35 * (cap_size - style.size))  # above the letter, more than above the first line
            self.y += max(0, blank_height - self.y)
            self.canvas.draw_text(cap, self.x, self.y - blank_height, self.color)
            self._draw_text(style, cap.width + self.rng.uniform(0, 0.2) * style.size, self.width, line_count)
            self.y += line_count * style.size * style.line_height_em
        self.add_paragraph()

    def add_priced_items(self) -> None:
        """Add rows with an optional quantity, a name, and a right-aligned amount."""
        style, row_height = self.style, self._sample_row_height(1.2, 1.7)
        name_left = self.rng.choice([0, 1.3, 1.3, 3]) * style.size
        for _ in range(self._sample_row_count(7, row_height)):
            max_height = self.bottom - self.y
            amount = render_token(self.rng, style, generate_amount(self.rng), self.width / 2, max_height)
            self.canvas.draw_text(amount, self.x + self.width - amount.width, self.y, self.color)
            quantity = render_token(self.rng, style, self.rng.choice("111234567789"), 0.8 * name_left, max_height)
            self.canvas.draw_text(quantity, self.x, self.y, self.color)
            self._draw_text(style, name_left, self.width - amount.width - style.size, max_words=self.rng.randint(1, 5))
            self.y += row_height

    def add_character_rule(self) -> None:
        """Add a rule of repeated characters, which is background, sometimes with a title in its middle."""
        style, unit = self.style, self.rng.choice(RULE_UNITS)
        title = render_text(self.rng, style, self.width / 3, self.bottom - self.y, max_words=self.rng.choice([0, 0, 1]))
        width = (self.width - title.width) / 2 - style.size / 2 if title.texts else self.width
        text = unit * max(4, round(width / style.size / len(unit) * self.rng.choice([4, 4, self.rng.uniform(0.5, 2)])))
        if style.font.can_render(unit.strip()):
            bitmap = WordRasterizer(style).rasterize(self.rng, text)
            mask, top = bitmap.mask[:, : int(width)], self.y + 1.05 * style.size + bitmap.top
            if title.texts:
                self.canvas.paint_mask(mask, self.x + width - mask.shape[1], top, self.color)
                self.canvas.draw_text(title, self.x + (self.width - title.width) / 2, self.y, self.color)
            self.canvas.paint_mask(mask, self.x + self.width - width, top, self.color)
        self.y += max(title.height, 1.15 * style.size)

    def add_code(self) -> None:
        mask = render_code(self.rng, int(self.width), int(self.bottom - self.y))
        self.canvas.paint_mask(mask, self.x + self.rng.random() * (self.width - mask.shape[1]), self.y, self.color)
        self.y += len(mask)

    def add_long_tokens(self) -> None:
        """Add URLs, hashes and similar tokens, at a size at which most fit the column."""
        size = min(self.style.size * self.rng.uniform(0.9, 1.6), max(11, self.width / 20))
        style = replace(self.styles.sample_style(size), long_token_probability=0.8)
        self.y += self._draw_text(style, 0, self.width, self.rng.randint(2, 6), self.rng.randint(1, 2))

    def add_bullet_list(self) -> None:
        size, row_height = self.style.size, self._sample_row_height(1.5, 2.6)
        for _ in range(self._sample_row_count(7, row_height)):
            draw_icon(self.rng, self.styles.assets, self.canvas, self.x, self.y + 0.25 * size, size, self.color)
            self._draw_text(self.style, 1.6 * size, self.width, max_words=self.rng.randint(1, 5))
            self.y += row_height

    def add_form_fields(self) -> None:
        """Add labels with their values, as on forms and receipts."""
        size, value_left = self.style.size, self.width * self.rng.uniform(0.3, 0.6)
        value_style = replace(self.styles.sample_style(size), number_probability=0.6, long_token_probability=0.15)
        row_height, align, is_ruled = (
            self._sample_row_height(1.45, 2.3),
            self.rng.randint(0, 1),
            self.rng.random() < 0.5,
        )
        rule_y = size * (1.5 if value_style.system.is_complex else 1.25)
        for _ in range(self._sample_row_count(8, row_height)):
            self._draw_text(self.style, 0, value_left - size, max_words=self.rng.randint(1, 3))
            self._draw_text(value_style, value_left, self.width, max_words=self.rng.randint(1, 2), align=align)
            if is_ruled:
                self._draw_line(value_left, rule_y, self.width, rule_y)
            self.y += row_height

    def add_table(self) -> None:
        size, row_height = self.style.size, self._sample_row_height(1.5, 2.2)
        edges = np.linspace(0, self.width, self.rng.randint(2, max(2, int(self.width / size / 3.5) + 1)))
        has_row_rules, has_column_rules = self.rng.random() < 0.7, self.rng.random() < 0.5
        align, number_style = self.rng.choice([0, 0.5, 1]), replace(self.style, number_probability=0.85)
        for row in range(self._sample_row_count(9, row_height)):
            for left, right in pairwise(edges):
                if self.rng.random() < 0.85:
                    style = number_style if row and left else self.style
                    self._draw_text(style, left + 0.3 * size, right - 0.3 * size, 1, 1 if left else 2, align)
            for x in edges if has_column_rules else ():
                self._draw_line(x, 0, x, row_height)
            for y in (0, row_height) if has_row_rules else ():
                self._draw_line(0, y, self.width, y)
            self.y += row_height

    def add_buttons(self) -> None:
        size, x, background = self.style.size, self.x, sample_color(self.rng)
        for _ in range(self.rng.randint(1, 6)):
            max_width = self.x + self.width - x - 2 * size
            block = render_text(self.rng, self.style, max_width, 1.7 * size, max_words=self.rng.randint(1, 2))
            if block.texts:
                bounds = (x, self.y, x + block.width + 2 * size, self.y + 1.9 * size)
                self.canvas.draw.rounded_rectangle(bounds, 0.4 * size, background)
                self.canvas.draw_text(block, x + size, self.y + 0.2 * size, sample_text_color(self.rng, background, 0))
                x += block.width + 3 * size
        self.y += 2 * size

    def add_divider(self) -> None:
        """Add a solid, dashed or dotted line."""
        period, dash_fraction = self.style.size * self.rng.uniform(0.3, 0.8), self.rng.choice([1, 0.6, 0.15])
        for left in np.arange(0, self.width - period, period):
            self._draw_line(left, 2, left + dash_fraction * period, 2)
        self.y += 4

    def add_figure(self) -> None:
        width = int(self.width * self.rng.uniform(0.5, 1))
        height = int(min(self.bottom - self.y, self.rng.uniform(50, 200)))
        figure = render_figure(self.rng, self.styles.assets, width, height, self.color)
        self.canvas.image.paste(figure, (int(self.x), int(self.y)), figure)
        self.y += height

    def _draw_text(
        self, style: TextStyle, left: float, right: float, max_lines: int = 1, max_words: int = 99, align: float = 0
    ) -> int:
        """Draw text between two offsets from `x`, and return its height. `align` is 0 for left, 1 for right."""
        block = render_text(self.rng, style, right - left, self.bottom - self.y, max_lines, max_words)
        self.canvas.draw_text(block, self.x + left + align * (right - left - block.width), self.y, self.color)
        return block.height

    def _draw_line(self, x0: float, y0: float, x1: float, y1: float) -> None:
        self.canvas.draw.line((self.x + x0, self.y + y0, self.x + x1, self.y + y1), self.color)

    def _sample_row_height(self, min_em: float, max_em: float) -> float:
        return self.style.size * (self.rng.uniform(min_em, max_em) + 0.3 * self.style.system.is_complex)

    def _sample_row_count(self, max_count: int, row_height: float) -> int:
        return min(self.rng.randint(2, max_count), int((self.bottom - self.y) / row_height))


PAGE_BLOCKS: BlockWeights = {
    ColumnLayout.add_heading: 2,
    ColumnLayout.add_paragraph: 4,
    ColumnLayout.add_drop_cap: 0.7,
    ColumnLayout.add_priced_items: 0.7,
    ColumnLayout.add_character_rule: 0.7,
    ColumnLayout.add_code: 0.7,
    ColumnLayout.add_long_tokens: 2,
    ColumnLayout.add_bullet_list: 1,
    ColumnLayout.add_form_fields: 2,
    ColumnLayout.add_table: 2,
    ColumnLayout.add_divider: 1,
    ColumnLayout.add_figure: 1.2,
}
SCREEN_BLOCKS: BlockWeights = {
    **PAGE_BLOCKS,
    ColumnLayout.add_paragraph: 1.5,
    ColumnLayout.add_bullet_list: 2.5,
    ColumnLayout.add_buttons: 3,
}


def render_page(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` printed page of one to three columns."""
    paper = tuple(rng.randint(243, 255) - tint for tint in (0, 0, rng.choice([0, 0, 20])))
    canvas = Canvas(Image.new("RGB", (size, size), paper))
    style, color = styles.sample_style(11 * 2.7 ** rng.random()), sample_text_color(rng, paper, 0.1)
    margin, gutter = size * rng.uniform(0.005, 0.08), style.size * rng.uniform(1.2, 3)
    column_count = rng.randint(1, max(1, min(3, size // (14 * style.size))))
    for left, right in pairwise(np.linspace(margin, size - margin + gutter, column_count + 1)):
        column = ColumnLayout(rng, styles, canvas, style, color, left, margin, right - left - gutter, size - margin)
        column.fill_with_blocks(PAGE_BLOCKS)
    return canvas


def render_screen(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` light or dark screen with a title bar, a sidebar and two panels."""
    canvas = Canvas(Image.new("RGB", (size, size)))
    style, gray = styles.sample_style(11 * 2 ** rng.random()), rng.choice([30, 240, 240])
    bar_height, sidebar_width = 3.4 * style.size, size * rng.choice([0, 0.22, 0.3])
    split_y = max(bar_height, size * rng.uniform(0.4, 1))
    panels: list[tuple[tuple[float, float, float, float], BlockWeights]] = [
        ((0, 0, size, bar_height), {ColumnLayout.add_buttons: 1, ColumnLayout.add_paragraph: 1}),
        ((0, bar_height, sidebar_width, size), {ColumnLayout.add_bullet_list: 5, ColumnLayout.add_divider: 1}),
        ((sidebar_width, bar_height, size, split_y), SCREEN_BLOCKS),
        ((sidebar_width, split_y, size, size), SCREEN_BLOCKS),
    ]
    for (left, top, right, bottom), weights in panels:
        background = sample_color(rng) if rng.random() < 0.25 else (gray + rng.randint(-15, 15),) * 3
        canvas.draw.rectangle((left, top, right, bottom), background)
        padding, color = 0.6 * style.size, sample_text_color(rng, background, 0.25)
        area = left + padding, top + padding, right - left - 2 * padding, bottom - padding
        ColumnLayout(rng, styles, canvas, style, color, *area).fill_with_blocks(weights)
    return canvas
