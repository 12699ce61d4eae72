"""The physical size of PDF pages, and the resolution of those that are scans."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import pypdfium2 as pdfium

from east_core.imaging.limits import DEFAULT_DPI

PixelSize = tuple[int, int]

POINTS_PER_INCH = 72

_MIN_IMAGE_COVERAGE = 0.5  # of the page area
_PLAUSIBLE_PAGE_INCHES = (2, 30)  # of the longer side; a scan outside this range declares a wrong resolution
_MIN_SCAN_DPI = 70  # a page-size image with a lower resolution is the background of a poster


class PdfMetrics:
    """The sizes in the PDF `data` that PDFium does not report. Each is read on first use.

    A file that only PDFium can repair has none.
    """

    def __init__(self, data: bytes, page_count: int) -> None:
        self._data, self._page_count = data, page_count

    @cached_property
    def user_units(self) -> dict[int, float]:
        """The /UserUnit (points per unit) of the pages where it is not 1, by page index."""
        units = []
        if b"/UserUnit" in self._data or b"/ObjStm" in self._data:  # an object stream may hold it in compressed form
            import pikepdf

            with suppress(pikepdf.PikepdfError, TypeError, ValueError), pikepdf.open(io.BytesIO(self._data)) as pdf:
                units = [float(page.obj.get("/UserUnit", 1)) for page in pdf.pages]
        return {index: unit for index, unit in enumerate(units) if len(units) == self._page_count and 0 < unit != 1}

    @cached_property
    def mask_sizes(self) -> dict[PixelSize, PixelSize]:
        """The size of the largest mask that an image of each size has, if it is larger than the image.

        A scan with mixed raster content (MRC) stores its text as the mask of a color layer of lower resolution.
        """
        sizes: dict[PixelSize, PixelSize] = {}
        if b"/Mask" in self._data or b"/SMask" in self._data:  # a stream's dictionary is never compressed
            import pikepdf

            with suppress(pikepdf.PikepdfError, TypeError, ValueError), pikepdf.open(io.BytesIO(self._data)) as pdf:
                for image in (item for item in pdf.objects if isinstance(item, pikepdf.Stream)):
                    if isinstance(mask := image.get("/SMask", image.get("/Mask")), pikepdf.Stream):
                        size, mask_size = (
                            (int(item.get("/Width", 0)), int(item.get("/Height", 0))) for item in (image, mask)
                        )
                        sizes[size] = max(sizes.get(size, size), mask_size)
        return sizes


def find_scan_dpi(page: pdfium.PdfPage, user_unit: float, metrics: PdfMetrics) -> float | None:
    """Return the resolution of the scanned image on `page`, or None if the page is not a scan.

    A scan consists of images that cover most of the page: one, several strips, or layers. It may have an invisible OCR
    layer. Other content, such as a stamped page number, needs the default resolution, so it is accepted only on a page
    whose declared size is implausible.
    """
    width, height = page.get_size()
    min_inches, max_inches = _PLAUSIBLE_PAGE_INCHES
    is_plausible = min_inches <= max(width, height) * user_unit / POINTS_PER_INCH <= max_inches
    images, has_other_content = [], False
    for page_object in _iter_visible_objects(page):
        if isinstance(page_object, pdfium.PdfImage):
            images.append(page_object)
        elif is_plausible:
            return None
        else:
            has_other_content = True
    measures = [_measure_image(image, metrics) for image in images]
    if not images or sum(area for area, _ in measures) <= _MIN_IMAGE_COVERAGE * width * height:
        return None
    max_area = max(area for area, _ in measures)
    dpi = max(density for area, density in measures if area >= max_area / 2) * POINTS_PER_INCH / user_unit
    if is_plausible and pdfium.raw.FPDFPage_GetAnnotCount(page):  # such as the text of form fields
        dpi = max(dpi, DEFAULT_DPI)
    return None if has_other_content and dpi < _MIN_SCAN_DPI else float(f"{dpi:.5g}") or None


def _iter_visible_objects(page: pdfium.PdfPage) -> Iterator[pdfium.PdfObject]:
    """Yield the objects of `page` and of its form XObjects, except invisible text."""
    for page_object in page.get_objects():
        is_invisible_text = (
            page_object.type == pdfium.raw.FPDF_PAGEOBJ_TEXT
            and pdfium.raw.FPDFTextObj_GetTextRenderMode(page_object) == pdfium.raw.FPDF_TEXTRENDERMODE_INVISIBLE
        )
        if page_object.type != pdfium.raw.FPDF_PAGEOBJ_FORM and not is_invisible_text:
            yield page_object


def _measure_image(image: pdfium.PdfImage, metrics: PdfMetrics) -> tuple[float, float]:
    """Return the image's area in square page units, and its or its mask's pixels per unit along the denser axis."""
    matrix, container = image.get_matrix(), image.container
    while container is not None:
        matrix, container = matrix.multiply(container.get_matrix()), container.container
    area = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    if not area:
        return 0, 0
    pixel_width, pixel_height = metrics.mask_sizes.get(image.get_px_size(), image.get_px_size())
    return area, max(pixel_width / math.hypot(matrix.a, matrix.b), pixel_height / math.hypot(matrix.c, matrix.d))
