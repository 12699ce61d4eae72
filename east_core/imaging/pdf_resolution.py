"""The physical size of PDF pages, and the resolution of those that are scans."""

import io
import math
from collections.abc import Iterator

import pypdfium2 as pdfium

from east_core.imaging.limits import DEFAULT_DPI

POINTS_PER_INCH = 72

_MIN_IMAGE_COVERAGE = 0.5  # of the page area
_PLAUSIBLE_PAGE_INCHES = (2, 30)  # of the longer side; a scan outside this range declares a wrong resolution
_MIN_SCAN_DPI = 70  # a page-size image with a lower resolution is the background of a poster


def read_user_units(data: bytes, page_count: int) -> dict[int, float]:
    """Return the /UserUnit (points per unit) of the pages where it is not 1, by page index. PDFium ignores it."""
    if b"/UserUnit" not in data and b"/ObjStm" not in data:  # an object stream may hold it in compressed form
        return {}
    import pypdf

    try:
        units = [float(page.user_unit) for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except Exception:  # PDFium repairs files that pypdf rejects
        return {}
    return {index: unit for index, unit in enumerate(units) if len(units) == page_count and 0 < unit != 1}


def find_scan_dpi(page: pdfium.PdfPage, user_unit: float) -> float | None:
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
            images.append(_measure_image(page_object))
        elif is_plausible:
            return None
        else:
            has_other_content = True
    if not images or sum(area for area, _ in images) <= _MIN_IMAGE_COVERAGE * width * height:
        return None
    max_area = max(area for area, _ in images)
    dpi = max(density for area, density in images if area >= max_area / 2) * POINTS_PER_INCH / user_unit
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


def _measure_image(image: pdfium.PdfImage) -> tuple[float, float]:
    """Return the image's area in square page units, and its pixels per unit along its denser axis."""
    matrix, container = image.get_matrix(), image.container
    while container is not None:
        matrix, container = matrix.multiply(container.get_matrix()), container.container
    area = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    if not area:
        return 0, 0
    pixel_width, pixel_height = image.get_px_size()
    return area, max(pixel_width / math.hypot(matrix.a, matrix.b), pixel_height / math.hypot(matrix.c, matrix.d))
