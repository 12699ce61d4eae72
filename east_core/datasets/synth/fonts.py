"""Font files and their character coverage."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Protocol

import uharfbuzz as hb
from fontTools import agl

from east_core.errors import EastError

FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
BUNDLED_FONT_PATTERNS = ("DejaVuS*.ttf", "STIXGeneral*.ttf", "cmr10.ttf", "cmss10.ttf", "cmtt10.ttf", "cmb10.ttf")
MAX_CACHED_FONTS = 1024
ZAPF_DINGBATS_GLYPH_NAME = re.compile(r"a\d+")
NASTALIQ_FAMILY_NAME = re.compile("nasta.?l(i|ee)q", re.IGNORECASE)
PRIVATE_USE_AREA = range(0xE000, 0xF900)
# Icons are rendered as background, so only those that contain no letter or digit qualify.
UNICODE_ICONS = "☀☁☂★☆☎☑☒☕☺♠♣♥♦♪♫⚑⚙⚠✂✈✉✎✔❄❤➔➤"
ICON_GLYPH_NAME = re.compile(
    "(account|arrow|bell|camera|car|chart|check|clock|cloud|cog|envelope|folder|heart|home|lock|map|phone|star|user|wifi)"
    "([-_]|$)"
)


class AssetFile(Hashable, Protocol):
    """A local path or an object in object storage."""

    @property
    def name(self) -> str: ...

    def read_bytes(self) -> bytes: ...


class LoadedFont:
    """The parsed content of a font file. Raises EastError if the file is not a font."""

    def __init__(self, file: AssetFile) -> None:
        self.face = hb.Face(file.read_bytes())
        if not self.face.glyph_count:
            raise EastError(f"{file.name}: not a TrueType or OpenType font; remove it from the fonts")
        self._font = hb.Font(self.face)
        self.has_glyph = cache(self._has_glyph)

    @cached_property
    def icons(self) -> str:
        """The characters whose glyphs are pictograms."""
        private = [chr(code) for code in sorted(self.face.unicodes) if code in PRIVATE_USE_AREA]
        named_icons = [character for character in private if ICON_GLYPH_NAME.match(self._get_glyph_name(character))]
        return "".join(filter(self.has_glyph, [*named_icons, *UNICODE_ICONS]))

    @cached_property
    def is_monospaced(self) -> bool:
        """Whether letters, digits and the decimal point have the same advance."""
        glyphs = [self._font.get_nominal_glyph(ord(character)) for character in "iW0."]
        return all(glyphs) and len(set(map(self._font.get_glyph_h_advance, glyphs))) == 1

    @cached_property
    def is_nastaliq(self) -> bool:
        """Whether this is a Nastaliq font, in which each word descends from the right to the baseline."""
        return bool(NASTALIQ_FAMILY_NAME.search(self.face.get_name(hb.OTNameIdPredefined.FONT_FAMILY) or ""))

    def _has_glyph(self, character: str) -> bool:
        """Return whether `character` has a real glyph.

        Some fonts map unsupported characters to empty glyphs, and symbol fonts map ASCII to glyphs with other names.
        """
        glyph = self._font.get_nominal_glyph(ord(character))
        if not glyph:
            return False
        # Generated names, such as "cid00042" or "g7", contain digits and say nothing about the glyph.
        name = self._get_glyph_name(character) if character.isascii() else ""
        if (name.isalpha() and agl.toUnicode(name) != character) or ZAPF_DINGBATS_GLYPH_NAME.fullmatch(name):
            return False
        extents = self._font.get_glyph_extents(glyph)
        return bool(extents and extents.width) or unicodedata.category(character) == "Cf"  # such as zero-width joiners

    def _get_glyph_name(self, character: str) -> str:
        return self._font.get_glyph_name(self._font.get_nominal_glyph(ord(character)) or 0) or ""


@dataclass(frozen=True)
class Font:
    """A font file. Only the location is pickled; each process loads the file on first use."""

    file: AssetFile

    def load(self) -> LoadedFont:
        """Return the cached content of the file. Raises EastError if it is not a font."""
        return _load_font(self.file)

    def can_render(self, text: str) -> bool:
        """Return whether the font has a glyph for every character of `text`."""
        return all(map(self.load().has_glyph, text))


@cache
def list_bundled_fonts() -> tuple[Font, ...]:
    """Return the DejaVu, STIX and Computer Modern fonts of the matplotlib package, identical on every machine."""
    directory = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))
    return tuple(Font(path) for pattern in BUNDLED_FONT_PATTERNS for path in sorted(directory.glob(pattern)))


_load_font = lru_cache(MAX_CACHED_FONTS)(LoadedFont)
