"""Line layout: random tokens -> a coverage mask with a box for each token."""

from random import Random
from typing import NamedTuple

import numpy as np

from east_core.datasets.synth.noise import generate_noise
from east_core.datasets.synth.rasterization import WordBitmap, WordRasterizer
from east_core.datasets.synth.styles import TextEffect, TextStyle
from east_core.datasets.synth.tokens import ISOLATED_CHARACTERS

# A box extends this far beyond the ink, as in the training data of the bundled models.
MARGIN_X_EM, MARGIN_Y_EM = 0.08, 0.11
MAX_FAILURES_PER_LINE = 3
MIN_INK_SIZE_PX = 3


class TextBlock(NamedTuple):
    """Rendered lines of text."""

    mask: np.ndarray
    """(height, width) uint8 coverage, cropped to the boxes on the right and at the bottom."""
    bounds: np.ndarray
    """(N, 4): left, top, right and bottom of each token, in mask pixels."""
    texts: list[str]

    @property
    def width(self) -> int:
        return self.mask.shape[1]

    @property
    def height(self) -> int:
        return self.mask.shape[0]


class _PlacedWord(NamedTuple):
    text: str
    bitmap: WordBitmap
    left: int
    top: int
    """These two locate the bitmap in the block."""
    box_top: int
    box_bottom: int

    @property
    def right(self) -> int:
        return self.left + self.bitmap.mask.shape[1]


class _LineBuilder:
    """Places tokens on the lines of a `width` x `height` block."""

    def __init__(self, rng: Random, style: TextStyle, width: float, height: float) -> None:
        self.rng, self.style, self.height = rng, style, int(height)
        self.rasterizer = WordRasterizer(style)
        self.margin_x, self.margin_y = (max(1, round(margin * style.size)) for margin in (MARGIN_X_EM, MARGIN_Y_EM))
        self.max_right, self.cap_height = int(width) - self.margin_x, self.rasterizer.cap_height
        space_em = min(max(self.rasterizer.space_width / style.size, 0.26), 0.62) if style.system.has_spaces else 0.6
        self.space = (space_em * style.word_spacing + 2.2 * style.letter_spacing_em) * style.size * style.stretch

    def place_word(self, text: str, left: int, baseline: int) -> _PlacedWord | None:
        """Rasterize `text` at a position. Returns None if it has no ink or its box exceeds the block."""
        bitmap = self.rasterizer.rasterize(self.rng, text)
        top = baseline + bitmap.top
        box_top = min(top, baseline - self.cap_height) - self.margin_y
        box_bottom = max(top + len(bitmap.mask), baseline) + self.margin_y
        word = _PlacedWord(text, bitmap, left, top, box_top, box_bottom)
        fits = word.right <= self.max_right and box_top >= 0 and box_bottom <= self.height
        return word if fits and max(bitmap.mask.shape) >= MIN_INK_SIZE_PX else None

    def fill_line(self, baseline: int, max_words: int) -> list[_PlacedWord]:
        """Return random tokens placed from the left, until `max_words` are placed or several do not fit."""
        words: list[_PlacedWord] = []
        left, failure_count = self.margin_x, 0
        max_space_factor = 1.8 if self.style.effect == TextEffect.HANDWRITTEN else 1.15
        while failure_count < MAX_FAILURES_PER_LINE and len(words) < max_words:
            text = self.style.sample_token(self.rng, (self.max_right - left) / self.style.size)
            is_after_word = bool(words) and len(words[-1].text) > 1
            if is_after_word and self.rng.random() < self.style.isolated_character_probability:
                text = self.rng.choice(ISOLATED_CHARACTERS)
            if text and self.style.font.can_render(text) and (word := self.place_word(text, left, baseline)):
                words.append(word)
                space = round(self.space * self.rng.uniform(0.92, max_space_factor))
                left = word.right + max(2 * self.margin_x + 1, space)
            else:
                failure_count += 1
        return words

    def get_baseline(self, line_index: int) -> int:
        ascent_em = 1.3 + self.style.system.extra_ascent_em if self.style.system.is_complex else 1.05
        return round(self.style.size * (ascent_em + line_index * self.style.line_height_em))

    def compose_block(self, lines: list[list[_PlacedWord]]) -> TextBlock:
        """Draw `lines` into one mask. Right-to-left lines are mirrored in position, so that they align right."""
        words = [word for line in lines for word in line]
        if not words:
            return TextBlock(np.zeros((1, 1), np.uint8), np.empty((0, 4)), [])
        width, height = max(word.right for word in words) + self.margin_x, max(word.box_bottom for word in words)
        mask, bounds = np.zeros((height, width), np.uint8), []
        for line_index, line in enumerate(lines):
            if self.style.system.is_right_to_left:
                line = [word._replace(left=width - word.right) for word in line]
            for word in line:
                target = mask[word.top : word.top + len(word.bitmap.mask), word.left : word.right]
                np.maximum(target, word.bitmap.mask, out=target)
                bounds.append((word.left - self.margin_x, word.box_top, word.right + self.margin_x, word.box_bottom))
            if line and self.style.effect == TextEffect.UNDERLINE:
                rows = mask[self.get_baseline(line_index) + self.margin_y - 1 :][: max(1, self.style.size // 18)]
                rows[:, min(word.left for word in line) : max(word.right for word in line)] = 255
        if self.style.effect == TextEffect.FADED:
            noise = generate_noise(self.rng, width, height, self.rng.uniform(2, 30))[..., 0]
            mask = (mask * (self.rng.uniform(0.55, 0.9) + 0.15 * noise).clip(0.35, 1)).astype(np.uint8)
        return TextBlock(mask, np.array(bounds), [word.text for word in words])


def render_text(
    rng: Random, style: TextStyle, width: float, height: float, max_lines: int = 1, max_words: int = 99
) -> TextBlock:
    """Render up to `max_lines` lines of up to `max_words` random tokens within `width` x `height` pixels.

    The block has no tokens if none fits.
    """
    builder = _LineBuilder(rng, style, width, height)
    baselines = [builder.get_baseline(line_index) for line_index in range(max_lines)]
    lines = [builder.fill_line(baseline, max_words) for baseline in baselines if baseline + 0.3 * style.size <= height]
    return builder.compose_block(lines)


def render_token(rng: Random, style: TextStyle, text: str, width: float, height: float) -> TextBlock:
    """Render `text` as one token. The block is empty if it exceeds `width` x `height` or the font lacks a glyph."""
    builder = _LineBuilder(rng, style, width, height)
    word = builder.place_word(text, builder.margin_x, builder.get_baseline(0)) if style.font.can_render(text) else None
    return builder.compose_block([[word] if word else []])
