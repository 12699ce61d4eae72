"""Fonts for tests: the bundled ones, and generated ones for scripts that those lack."""

from pathlib import Path

import matplotlib
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from east_core.datasets.synth.fonts import Font


def get_bundled_font(name):
    return Font(Path(matplotlib.get_data_path(), "fonts", "ttf", name))


def make_block_font(directory, characters, empty_characters=""):
    """Write a font in which each of `characters` is a filled square and each of `empty_characters` has no outline."""
    pen = TTGlyphPen(None)
    pen.moveTo((100, -50))
    for point in ((100, 750), (900, 750), (900, -50)):
        pen.lineTo(point)
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "g1": pen.glyph(), "g2": TTGlyphPen(None).glyph()}
    builder = FontBuilder(unitsPerEm=1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(
        dict.fromkeys(map(ord, characters), "g1") | dict.fromkeys(map(ord, empty_characters), "g2")
    )
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 100)))
    builder.setupHorizontalHeader(ascent=850, descent=-150)
    builder.save(directory / "blocks.ttf")
    return Font(directory / "blocks.ttf")
