"""Invisible text on the pages of a PDF, laid out so that viewers select and extract each word whole.

`glyphless.ttf` has one glyph for all characters: two isolated points, at the corners of a box that is half an em wide
and reaches from 0.2 em below the baseline to 0.8 em above it. The font's ToUnicode map carries the text.
"""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files

import pikepdf
from bidi import get_display
from pikepdf import Dictionary, Matrix, Name

from east_core.formats.words import Line, Word, is_right_to_left

_ADVANCE_EM, _DESCENT_EM = 0.5, 0.2
_MIN_GAP_EM = 0.2  # text extractors join words that are closer
_MAX_LEVELED_RISE_EM = 0.3
_MAX_CMAP_SECTION_ENTRIES = 100


@dataclass
class _TextBox:
    """The rectangle that a word's glyphs fill, in pixels."""

    center: complex
    direction: complex
    """The unit vector along the baseline."""
    length: float
    height: float

    @property
    def is_axis_aligned(self) -> bool:
        return not (self.direction.real and self.direction.imag)


class TextLayerWriter:
    """Adds text to pages of `pdf`, in one font that `finish` completes."""

    def __init__(self, pdf: pikepdf.Pdf) -> None:
        self._pdf = pdf
        self._font = pdf.make_indirect(Dictionary(Type=Name.Font))
        self._codes: dict[str, int] = {}

    def add_lines(self, page: pikepdf.Page, lines: Iterable[Line], to_page: Matrix) -> None:
        """Write `lines` on `page`. `to_page` maps their pixels to the page's default coordinates."""
        operations = [operation for line in lines for operation in self._format_line(line)]
        if not operations:
            return
        fonts, font_name = page.resources.get(Name.Font, Dictionary()), "/East"
        while font_name in fonts and fonts[font_name].objgen != self._font.objgen:
            font_name += "_"
        page.add_resource(self._font, Name.Font, Name(font_name))
        matrix = " ".join(f"{value:.6f}" for value in to_page.shorthand)
        content = "\n".join([f"q {matrix} cm BT 3 Tr {font_name} 1 Tf", *operations, "ET Q\n"])
        # In front of the page's own content, which may leave the graphics state in any condition.
        page.contents_add(content.encode(), prepend=True)

    def finish(self) -> None:
        """Complete the font for the characters that were written."""
        descriptor = Dictionary(
            Type=Name.FontDescriptor,
            FontName=Name.Glyphless,
            Flags=5,  # fixed pitch, symbolic
            FontBBox=[0, -200, 500, 800],
            Ascent=800,
            Descent=-200,
            CapHeight=800,
            ItalicAngle=0,
            StemV=80,
            FontFile2=self._pdf.make_stream((files(__package__) / "glyphless.ttf").read_bytes()),
        )
        cid_font = Dictionary(
            Type=Name.Font,
            Subtype=Name.CIDFontType2,
            BaseFont=Name.Glyphless,
            CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
            CIDToGIDMap=self._pdf.make_stream(b"\0\0" + b"\0\1" * len(self._codes)),
            DW=500,
            FontDescriptor=self._pdf.make_indirect(descriptor),
        )
        self._font.Subtype, self._font.BaseFont, self._font.Encoding = Name.Type0, Name.Glyphless, Name("/Identity-H")
        self._font.DescendantFonts = [self._pdf.make_indirect(cid_font)]
        self._font.ToUnicode = self._pdf.make_stream(self._format_unicode_map().encode())

    def _format_line(self, line: Line) -> Iterator[str]:
        words = [word for word in line if word.text]
        boxes = list(map(_fit_box, words))
        for index in range(len(words) - 1):
            if words[index].has_space_after:
                _separate_boxes(boxes[index], boxes[index + 1])
        is_reversed = is_right_to_left("".join(word.text for word in words))
        for word, box in zip(words, boxes, strict=True):
            yield self._format_word(word, box, is_reversed)

    def _format_word(self, word: Word, box: _TextBox, is_reversed: bool) -> str:
        """Return the operators that fill `box` with `word`. In a reversed line, its space is on its left."""
        text = word.text if word.text.isascii() else get_display(word.text)  # extractors expect the visual order
        before, after = "", " " if word.has_space_after else ""
        if is_reversed:
            before, after = after, before
        advance, down = box.length / len(text), box.direction * 1j
        origin = box.center - box.direction * (box.length / 2 + len(before) * advance)
        origin += down * box.height * (0.5 - _DESCENT_EM)
        x_axis, y_axis = box.direction * advance / _ADVANCE_EM, -down * box.height
        digits = 0 if box.is_axis_aligned and box.height >= 16 else 2
        matrix = f"{_format_point(x_axis, digits + 1)} {_format_point(y_axis, digits)} {_format_point(origin, digits)}"
        if box.is_axis_aligned:
            return f"{matrix} Tm{self._format_string(before + text + after)}"
        # Without ActualText, Poppler starts a new word at each glyph of a slanted baseline.
        span = f"/Span<</ActualText<feff{text.encode('utf-16-be').hex()}>>>BDC{self._format_string(text)} EMC"
        return f"{matrix} Tm{self._format_string(before)} {span}{self._format_string(after)}"

    def _format_string(self, text: str) -> str:
        codes = [self._codes.setdefault(character, len(self._codes) + 1) for character in text]
        return f"<{''.join(f'{code:04x}' for code in codes)}>Tj" if codes else ""

    def _format_unicode_map(self) -> str:
        entries = [f"<{code:04x}><{character.encode('utf-16-be').hex()}>" for character, code in self._codes.items()]
        lines = [
            "/CIDInit/ProcSet findresource begin 12 dict begin begincmap",
            "/CIDSystemInfo<</Registry(Adobe)/Ordering(UCS)/Supplement 0>>def",
            "/CMapName/Adobe-Identity-UCS def/CMapType 2 def",
            "1 begincodespacerange<0000><ffff>endcodespacerange",
        ]
        for start in range(0, len(entries), _MAX_CMAP_SECTION_ENTRIES):
            section = entries[start : start + _MAX_CMAP_SECTION_ENTRIES]
            lines += [f"{len(section)} beginbfchar", *section, "endbfchar"]
        return "\n".join([*lines, "endcmap CMapName currentdict/CMap defineresource pop end end"])


def _fit_box(word: Word) -> _TextBox:
    """Return the rectangle in the word's quad. It is axis-aligned if the slant allows, which extractors handle best."""
    top_left, top_right, bottom_right, bottom_left = word.corners
    along = (top_right - top_left + bottom_right - bottom_left) / 2
    length, angle = cmath.polar(along)
    direction = cmath.rect(1, angle)
    height = abs(((bottom_left - top_left + bottom_right - top_right) / 2 / direction).imag)
    axis = 1j ** round(angle / (math.pi / 2))
    if (rise := abs((along / axis).imag)) <= _MAX_LEVELED_RISE_EM * height:
        direction, height = axis, height - rise
    return _TextBox(sum(word.corners) / 4, direction, max(length, 1), max(height, 1))


def _separate_boxes(first: _TextBox, second: _TextBox) -> None:
    """Shorten two neighboring boxes, each by up to a third, until there is a word space between them."""
    distance = ((second.center - first.center) / first.direction).real
    gap = abs(distance) - (first.length + second.length) / 2
    shortfall = max(0, _MIN_GAP_EM * max(first.height, second.height) - gap)
    total_length, toward_second = first.length + second.length, first.direction * math.copysign(1, distance)
    for box, inward in (first, -toward_second), (second, toward_second):
        cut = box.length * min(shortfall / total_length, 1 / 3)
        box.length -= cut
        box.center += inward * cut / 2


def _format_point(point: complex, digits: int) -> str:
    return " ".join(f"{round(value, digits) + 0.0:.9g}" for value in (point.real, point.imag))  # + 0.0 turns -0 into 0
