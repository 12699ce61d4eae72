"""PDF documents."""

import weakref
from typing import Any

import numpy as np

from east_core.imaging.document import DecodedPage, Document, TextLayer
from east_core.imaging.limits import Limits
from east_core.imaging.pdf_renderer import PdfRenderer, RenderedPdfPage, RenderRequest
from east_core.imaging.pdf_resolution import PdfMetrics
from east_core.imaging.pdf_text import read_text_layer


class PdfDocument(Document):
    """A PDF whose pages are rendered on demand.

    Args:
        data: The content of the file.
        dpi: The rendering resolution. None selects that of the image for a scanned page, and DEFAULT_DPI otherwise.
        limits: The size limits to enforce.

    Raises:
        FileError: The file is corrupt, encrypted or has too many pages.
    """

    paged = True

    def __init__(self, data: bytes, dpi: float | None, limits: Limits) -> None:
        self._data, self._requested_dpi, self._limits = data, dpi, limits
        self._renderer = PdfRenderer(data)
        weakref.finalize(self, self._renderer.close)  # pypdfium2's own finalizer would not hold the PDFium lock
        self.page_count = self._renderer.page_count
        limits.check_pages(self.page_count)
        self._metrics = PdfMetrics(data, self.page_count)
        self._page_dpis: dict[int, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PdfDocument, (self._data, self._requested_dpi, self._limits), {"_page_dpis": self._page_dpis}

    def decode(self, page_index: int) -> np.ndarray:
        return self._render_page(page_index, at_full_resolution=False).pixels

    def decode_at_full_resolution(self, page_index: int) -> DecodedPage:
        pixels, dpi, size = self._render_page(page_index, at_full_resolution=True)
        declared_dpi = 0 if self._requested_dpi else dpi * max(pixels.shape[:2]) / max(size)
        return DecodedPage(pixels, declared_dpi, None if size == pixels.shape[1::-1] else size)

    def get_dpi(self, page_index: int) -> float | None:
        return self._page_dpis.get(page_index)

    def read_text_layer(self, page_index: int) -> TextLayer | None:
        with self._renderer.load_page(page_index) as page:
            return read_text_layer(page)

    def _render_page(self, page_index: int, at_full_resolution: bool) -> RenderedPdfPage:
        request = RenderRequest(page_index, self._requested_dpi, self._metrics, self._limits, at_full_resolution)
        page = self._renderer.render_page(request)
        self._page_dpis[page_index] = float(page.dpi)
        return page
