"""Shaping and rasterization of single words with HarfBuzz, which needs no system library for complex scripts."""

import math
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
import uharfbuzz as hb

from east_core.datasets.synth.noise import generate_noise
from east_core.datasets.synth.styles import TextEffect, TextStyle

SUBPIXELS = 64  # HarfBuzz positions are integers, so the font scale is set in 1/64 pixels
MIN_COVERAGE = 24  # of 255; fainter anti-aliasing does not count toward a word's extent


class WordBitmap(NamedTuple):
    """A rasterized word, cropped to its ink."""

    mask: np.ndarray
    """(height, width) uint8 coverage. It is empty if the glyphs have no outlines."""
    top: int
    """The y offset of the mask's first row from the baseline; negative above it."""


class WordRasterizer:
    """Rasterizes words in one style. An instance must not be shared between threads."""

    def __init__(self, style: TextStyle) -> None:
        self._style = style
        self._dot_pitch = round(style.size / style.dots_per_em) if style.effect == TextEffect.DOT_MATRIX else 1
        self._font = hb.Font(style.font.load().face)
        self._font.scale = (style.size * SUBPIXELS,) * 2
        if style.effect == TextEffect.BOLD:
            self._font.synthetic_bold = (0.03, 0.02, False)
        self._raster = hb.RasterDraw()

    @property
    def space_width(self) -> float:
        """The advance of the font's space character in pixels, before stretching."""
        return self._font.get_glyph_h_advance(self._font.get_nominal_glyph(ord(" ")) or 0) / SUBPIXELS

    @property
    def cap_height(self) -> int:
        """The height of a capital letter in pixels; a typical letter height for scripts without capitals."""
        if self._style.system.is_complex or not self._style.font.can_render("H"):
            return round(0.62 * self._style.size)
        return round(self._font.get_glyph_extents(self._font.get_nominal_glyph(ord("H"))).y_bearing / SUBPIXELS)

    def rasterize(self, rng: Random, text: str, *, is_vertical: bool = False) -> WordBitmap:
        """Shape and draw `text` with the style's effect. `is_vertical` stacks upright glyphs from top to bottom."""
        bitmap = self._draw_glyphs(text, is_vertical)
        if bitmap.mask.size and self._style.effect == TextEffect.DOT_MATRIX:
            bitmap = _expand_to_dots(bitmap, self._dot_pitch)
        elif bitmap.mask.size and self._style.effect == TextEffect.HANDWRITTEN:
            bitmap = _distort_elastically(rng, bitmap, self._style.size)
        if not bitmap.mask.size:
            return bitmap
        x, y, width, height = cv2.boundingRect((bitmap.mask >= MIN_COVERAGE).view(np.uint8))
        return WordBitmap(bitmap.mask[y : y + height, x : x + width], bitmap.top + y)

    def _draw_glyphs(self, text: str, is_vertical: bool) -> WordBitmap:
        """Draw `text` at one pixel per dot for the dot matrix effect, otherwise at full size."""
        style, buffer = self._style, hb.Buffer()
        buffer.add_str(text)
        if is_vertical:
            buffer.direction = "ttb"
        buffer.guess_segment_properties()
        hb.shape(self._font, buffer, {"liga": False} if style.letter_spacing_em else None)
        scale = 1 / SUBPIXELS / self._dot_pitch
        x_scale, spacing = scale * style.stretch, style.letter_spacing_em * style.size * SUBPIXELS
        x = y = 0.0  # the pen position in font units, with y up
        for glyph, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
            x_offset, y_offset = (x + position.x_offset) * x_scale, -(y + position.y_offset) * scale
            if self._dot_pitch > 1:
                x_offset = round(x_offset)  # a printer draws every instance of a letter with the same dots
            self._raster.transform = (x_scale, 0, scale * style.slant, -scale, x_offset, y_offset)
            self._raster.draw_glyph(self._font, glyph.codepoint)
            x += position.x_advance + spacing * bool(position.x_advance)
            y += position.y_advance - spacing * bool(position.y_advance)
        image = self._raster.render()
        if image is None or not image.extents.width * image.extents.height:
            return WordBitmap(np.zeros((0, 0), np.uint8), 0)
        extents = image.extents
        mask = np.frombuffer(image.buffer, np.uint8).reshape(extents.height, extents.stride)
        return WordBitmap(mask[:, : extents.width], extents.y_origin)


def _expand_to_dots(bitmap: WordBitmap, pitch: int) -> WordBitmap:
    """Replace each sufficiently covered pixel by a round dot in a `pitch` x `pitch` cell."""
    profile = np.sin(np.linspace(0.6, 2.9, pitch))
    dot = np.outer(profile, profile) ** (1.5 if pitch > 3 else 1)
    dot = (300 * dot / dot.max()).clip(0, 255).astype(np.uint8)
    return WordBitmap(np.kron(bitmap.mask > 0.4 * bitmap.mask.max(), dot), bitmap.top * pitch)


def _distort_elastically(rng: Random, bitmap: WordBitmap, size: int) -> WordBitmap:
    """Warp the strokes and shift the baseline, so that no two instances of a letter are equal."""
    padding = math.ceil(0.15 * size)
    mask = np.pad(bitmap.mask, padding)
    height, width = mask.shape
    grid = np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))
    grid += generate_noise(rng, width, height, 0.45 * size, 2) * size * rng.uniform(0.02, 0.06)
    top = bitmap.top - padding + round(rng.gauss(0, 0.06 * size))
    return WordBitmap(cv2.remap(mask, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR), top)
