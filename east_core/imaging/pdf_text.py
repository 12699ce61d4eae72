"""The visible characters of a PDF page."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import closing

import cv2
import numpy as np
import pypdfium2 as pdfium

from east_core.imaging.document import TextLayer

_MAX_CHARACTER_COUNT = 200_000  # reading more would hold the PDFium lock for seconds
_RENDER_SIDE_PX = 1200
_MIN_VISIBLE_DIFFERENCE = 6  # mean over a character's bounds, in gray levels
_REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}"


def read_text_layer(page: pdfium.PdfPage) -> TextLayer | None:
    """Return the characters that `page` shows, or None if it shows none. This modifies the loaded page.

    A character is visible if the rendered page changes within its bounds when all text is removed. That excludes an
    OCR layer, text in the color of its background, and text that is clipped or covered.
    """
    text_objects = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_TEXT]))
    if not any(map(_is_painted, text_objects)):
        return None
    with closing(page.get_textpage()) as text_page:
        if text_page.count_chars() > _MAX_CHARACTER_COUNT or not (records := list(_iter_characters(text_page))):
            return None
    characters, bounds, words, fonts = map(np.array, zip(*records, strict=True))
    bounds = _to_page_fractions(page, bounds)
    with_text = _render_gray(page)
    for text_object in text_objects:
        pdfium.raw.FPDFPageObj_SetIsActive(text_object, False)
    difference = cv2.absdiff(with_text, _render_gray(page))
    is_visible = _average_within_bounds(difference, bounds) >= _MIN_VISIBLE_DIFFERENCE
    if not is_visible.any():
        return None
    return TextLayer(characters[is_visible], bounds[is_visible], words[is_visible], fonts[is_visible])


def _is_painted(text_object: object) -> bool:
    return pdfium.raw.FPDFTextObj_GetTextRenderMode(text_object) != pdfium.raw.FPDF_TEXTRENDERMODE_INVISIBLE


def _iter_characters(text_page: pdfium.PdfTextPage) -> Iterator[tuple[str, list[float], int, int]]:
    """Yield each painted character with its (left, bottom, right, top) in page units, its word and its font."""
    raw, handle = pdfium.raw, text_page.raw
    left, bottom, right, top = (ctypes.c_double() for _ in range(4))
    word_index, font_indices = 0, dict[bytes, int]()
    for index in range(text_page.count_chars()):
        code_point = raw.FPDFText_GetUnicode(handle, index)
        character = chr(code_point) if 0 < code_point <= sys.maxunicode else _REPLACEMENT_CHARACTER
        text_object = raw.FPDFText_GetTextObject(handle, index)
        if character.isspace() or not _is_painted(text_object):
            word_index += 1
            continue
        is_line_end = not character.isprintable() and raw.FPDFText_IsHyphen(handle, index) == 1
        if is_line_end or character == "\N{SOFT HYPHEN}":
            character = "-"
        elif raw.FPDFText_HasUnicodeMapError(handle, index) == 1 and not character.isascii():
            character = _REPLACEMENT_CHARACTER
        raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
        font_index = font_indices.setdefault(bytes(raw.FPDFTextObj_GetFont(text_object)), len(font_indices))
        yield character, [left.value, bottom.value, right.value, top.value], word_index, font_index
        word_index += is_line_end


def _to_page_fractions(page: pdfium.PdfPage, bounds: np.ndarray) -> np.ndarray:
    """Convert (N, 4) bounds in page units to (x0, y0, x1, y1) as fractions of the displayed page's size."""
    converter = pdfium.PdfPosConv(page, (0, 0, 1, 1, 0))
    origin, right, bottom = (np.array(converter.to_page(*corner)) for corner in ((0, 0), (1, 0), (0, 1)))
    corners = (bounds.reshape(-1, 2, 2) - origin) @ np.linalg.inv([right - origin, bottom - origin])
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


def _render_gray(page: pdfium.PdfPage) -> np.ndarray:
    with closing(page.render(_RENDER_SIDE_PX / max(page.get_size()), grayscale=True)) as bitmap:
        return np.array(bitmap.to_numpy())


def _average_within_bounds(image: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the (N,) means of the (H, W) `image` within `bounds`, given as fractions; 0 for bounds outside it."""
    size, sums = image.shape[::-1], cv2.integral(image)
    x0, y0 = np.floor(bounds[:, :2].clip(0, 1) * size).astype(int).T
    x1, y1 = np.ceil(bounds[:, 2:].clip(0, 1) * size).astype(int).T
    return (sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]) / np.maximum(1, (x1 - x0) * (y1 - y0))
