"""The interface that all input formats share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class ImageHeader(NamedTuple):
    """The displayed size in pixels, and the EXIF orientation (1 to 8) that maps the stored pixels to it."""

    width: int
    height: int
    orientation: int


class DecodedPage(NamedTuple):
    """The pixels to detect in, as uint8 RGB of shape (height, width, 3)."""

    pixels: np.ndarray
    declared_dpi: float = 0
    """The resolution of `pixels` according to the file, which may be wrong; 0 if it states none."""
    coordinate_size: tuple[int, int] | None = None
    """The (width, height) of the page's coordinates, for a PDF scan whose resolution is above theirs."""


class TextLayer(NamedTuple):
    """The visible characters that a page stores as text, without whitespace, in the order of the file."""

    characters: np.ndarray
    """(N,) str. A character that the file does not map to Unicode is U+FFFD."""
    bounds: np.ndarray
    """(N, 4) x0, y0, x1, y1 of each glyph, as fractions of the displayed page's width and height."""
    words: np.ndarray
    """(N,) ascending indices, which change at whitespace."""
    fonts: np.ndarray
    """(N,) indices that identify each character's font within the page."""


class Document(ABC):
    """A sequence of pages that are decoded on demand, in any order and from any thread."""

    page_count: int = 1
    paged: bool = False
    """Whether a decoding error applies to one page only, rather than to the whole file."""

    @abstractmethod
    def decode_at_full_resolution(self, page_index: int) -> DecodedPage:
        """Return a page with all of its pixels. Raises FileError."""

    def decode(self, page_index: int) -> np.ndarray:
        """Return a page in its own coordinates, as uint8 RGB of shape (height, width, 3). Raises FileError."""
        return self.decode_at_full_resolution(page_index).pixels

    def get_dpi(self, page_index: int) -> float | None:
        """Return the resolution of a PDF page's coordinates; None for other formats and before it is decoded."""
        return None

    def read_text_layer(self, page_index: int) -> TextLayer | None:
        """Return the text that a PDF page shows; None if it shows none, and for other formats. Raises FileError."""
        return None


@dataclass
class ArrayDocument(Document):
    """A single image that is already decoded."""

    pixels: np.ndarray
    declared_dpi: float = 0

    def decode_at_full_resolution(self, page_index: int) -> DecodedPage:
        return DecodedPage(self.pixels, self.declared_dpi)
