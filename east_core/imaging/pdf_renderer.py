"""Rendering of PDF pages with PDFium."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium

from east_core.errors import ErrorCode, FileError
from east_core.imaging.limits import DEFAULT_DPI, PAPER_INCHES, Limits
from east_core.imaging.pdf_resolution import POINTS_PER_INCH, PdfMetrics, find_scan_dpi

# PDFium is not thread-safe, even across documents. Reentrant, because garbage collection can call `close`.
_PDFIUM_LOCK = threading.RLock()
_ENCRYPTION_ERROR_CODES = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
_OPENS_PER_DOCUMENT = 100
_MIN_PAGES_PER_OPEN = 8
_SIZE_TOLERANCE_PX = 0.05  # PDFium rounds sizes up, and page sizes have few digits: 2480.01 must give 2480 pixels


class RenderRequest(NamedTuple):
    """The arguments for rendering one page."""

    page_index: int
    dpi: float | None
    """None selects the resolution of a scanned page's image, and DEFAULT_DPI for other pages."""
    metrics: PdfMetrics
    limits: Limits
    at_full_resolution: bool
    """Whether to render a scan at its own resolution even if that is above the resolution of its coordinates."""


class RenderedPdfPage(NamedTuple):
    """uint8 RGB pixels, with the resolution and the (width, height) of the page's coordinate system."""

    pixels: np.ndarray
    dpi: float
    size: tuple[int, int]


class PdfRenderer:
    """Renders the pages of one PDF at a cost per page that does not depend on the page count. Thread-safe.

    Opening a document takes time proportional to its page count, and an open document retains every object that it
    has parsed. So it is reopened after each 1% of its pages.

    Raises:
        FileError: The file is corrupt or encrypted.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._pdf: pdfium.PdfDocument | None = None
        self._load_count = 0
        with self._lock_document() as pdf:
            self.page_count = len(pdf)

    def render_page(self, request: RenderRequest) -> RenderedPdfPage:
        """Render one page. Raises FileError if it is corrupt or exceeds `request.limits`."""
        with self.load_page(request.page_index) as page:
            return _render_page(page, request)

    @contextmanager
    def load_page(self, page_index: int) -> Iterator[pdfium.PdfPage]:
        """Hold the PDFium lock and yield a newly loaded page. Raises FileError if it is corrupt."""
        with _PDFIUM_LOCK:
            if self._load_count >= max(_MIN_PAGES_PER_OPEN, self.page_count / _OPENS_PER_DOCUMENT):
                self.close()
            self._load_count += 1
            with self._lock_document() as pdf, closing(pdf[page_index]) as page:
                yield page

    def close(self) -> None:
        """Release PDFium's memory. A later `load_page` reopens the document."""
        with _PDFIUM_LOCK:
            if self._pdf is not None:
                self._pdf.close()
            self._pdf, self._load_count = None, 0

    @contextmanager
    def _lock_document(self) -> Iterator[pdfium.PdfDocument]:
        """Hold the PDFium lock, open the document if it is closed, and convert PDFium's exceptions to FileError."""
        try:
            with _PDFIUM_LOCK:
                if self._pdf is None:
                    self._pdf = pdfium.PdfDocument(self._data)
                    self._pdf.init_forms()  # required to render the values of form fields
                yield self._pdf
        except pdfium.PdfiumError as error:
            self.close()
            if error.err_code in _ENCRYPTION_ERROR_CODES:
                raise FileError(ErrorCode.ENCRYPTED, "the PDF needs a password: save a copy without one") from error
            raise FileError(ErrorCode.CORRUPT, "the PDF is corrupt or truncated") from error


def _render_page(page: pdfium.PdfPage, request: RenderRequest) -> RenderedPdfPage:
    user_unit = request.metrics.user_units.get(request.page_index, 1)
    inches = np.array(page.get_size()) * user_unit / POINTS_PER_INCH

    def compute_size(dpi: float) -> tuple[int, int]:
        width, height = np.ceil(inches * dpi * compute_shrink_factor(dpi))
        return int(width), int(height)

    def compute_shrink_factor(dpi: float) -> float:
        return 1 - _SIZE_TOLERANCE_PX / max(1, inches.max() * dpi)

    scan_dpi = None if request.dpi else find_scan_dpi(page, user_unit, request.metrics)
    if scan_dpi and scan_dpi > DEFAULT_DPI and not request.limits.allows(*compute_size(scan_dpi)):
        scan_dpi = None
    dpi = request.dpi or scan_dpi or DEFAULT_DPI
    if scan_dpi and PAPER_INCHES[0] <= inches.max() <= PAPER_INCHES[1]:
        dpi = min(scan_dpi, DEFAULT_DPI)
    render_dpi = scan_dpi if scan_dpi and request.at_full_resolution else dpi
    request.limits.check_pixels(*compute_size(render_dpi))
    if render_dpi == scan_dpi:
        _shrink_page_objects(page, compute_shrink_factor(render_dpi))
    scale = render_dpi * user_unit / POINTS_PER_INCH * compute_shrink_factor(render_dpi)
    with closing(page.render(scale, force_bitmap_format=pdfium.raw.FPDFBitmap_BGR, rev_byteorder=True)) as bitmap:
        pixels = np.ascontiguousarray(bitmap.to_numpy())  # Python owns the buffer, which outlives the bitmap
    return RenderedPdfPage(pixels, dpi, compute_size(dpi) if dpi != render_dpi else (pixels.shape[1], pixels.shape[0]))


def _shrink_page_objects(page: pdfium.PdfPage, factor: float) -> None:
    """Scale the loaded page's objects about its center.

    PDFium rounds an image's bounds outward, so a rounding error would stretch a scan by one pixel, which blurs it.
    """
    x, y = np.reshape(page.get_bbox(), (2, 2)).mean(0)
    matrix = pdfium.PdfMatrix().translate(-x, -y).scale(factor, factor).translate(x, y)
    for page_object in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE, pdfium.raw.FPDF_PAGEOBJ_FORM], max_depth=1):
        page_object.transform(matrix)
