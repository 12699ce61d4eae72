"""Result rows with known words, and the words that Poppler and PDFium extract from a PDF."""

import io
import subprocess
from itertools import groupby

import numpy as np
import pypdfium2 as pdfium
from lxml import html

from east_core.geometry.quads import bounds_to_quads, canonicalize_quads, rotate_points
from tests.support import require_executable


def make_row(lines, size=(600, 400), angle=0, page=0, uri="/scan.png", member=None, separator=" ", reverse=False):
    """Return a row whose `lines` of words are laid out around the page's center, rotated clockwise by `angle`."""
    detections = []
    for line_index, words in enumerate(lines):
        left, top = -130, -40 + 30 * line_index
        for word in words:
            right = left + 11 * len(word)
            [quad] = bounds_to_quads([(-right, top, -left, top + 20) if reverse else (left, top, right, top + 20)])
            [quad] = canonicalize_quads(rotate_points(quad[None], np.radians(angle)) + np.divide(size, 2))
            box = {"quad": quad.tolist(), "score": 0.9, "line": line_index, "block": 0, "angle": angle}
            detections.append(box | {"text": word, "text_score": 0.75})
            left = right + 3 * len(separator)
    return {
        "uri": uri,
        "member": member,
        "page": page,
        "width": size[0],
        "height": size[1],
        "dpi": None,
        "detections": detections,
        "error": None,
        "error_code": None,
        "rotation": round(angle / 90) % 4 * 90,
        "text": "\n".join(map(separator.join, lines)),
    }


def run_program(*command, data=None):
    """Return the standard output of `command`, which must succeed. Skips the test if the program is missing."""
    require_executable(command[0])
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def extract_with_poppler(data, page_index=0):
    """Return each word with its center, as a fraction of the displayed page. Right-to-left words are reversed."""
    number = str(page_index + 1)
    output = run_program("pdftotext", "-bbox", "-cropbox", "-f", number, "-l", number, "-", "-", data=data)
    size, words = pdfium.PdfDocument(data)[page_index].get_size(), []
    for word in html.parse(io.StringIO(output.decode())).iter("word"):
        bounds = [float(word.get(name)) for name in ("xmin", "ymin", "xmax", "ymax")]
        words.append((word.text, np.reshape(bounds, (2, 2)).mean(0) / size))
    return words


def extract_with_pdfium(data, page_index=0):
    """Return each word with its center, as a fraction of the displayed page."""
    page = pdfium.PdfDocument(data)[page_index]
    text_page, converter = page.get_textpage(), pdfium.PdfPosConv(page, (0, 0, 10**6, 10**6, 0))
    characters = [chr(pdfium.raw.FPDFText_GetUnicode(text_page, index)) for index in range(text_page.count_chars())]
    words = []
    for is_space, group in groupby(range(len(characters)), key=lambda index: characters[index].isspace()):
        if not is_space:
            indices = list(group)
            center = np.reshape([text_page.get_charbox(index) for index in indices], (-1, 2)).mean(0)
            text = "".join(characters[index] for index in indices).encode("utf-16", "surrogatepass").decode("utf-16")
            words.append((text, np.divide(converter.to_bitmap(*center), 10**6)))
    return words


def list_missing_words(row, extracted_words):
    """Return the words of `row` that are not among `extracted_words` with their center in the bounds of their box."""
    missing_words = []
    for detection in row["detections"]:
        quad = np.divide(detection["quad"], (row["width"], row["height"]))
        inside = [
            text for text, center in extracted_words if (quad.min(0) <= center).all() and (center <= quad.max(0)).all()
        ]
        missing_words += [word for word in detection["text"].split() if word not in inside]
    return missing_words


def render_page(data, page_index=0, size=None):
    """Return a page as RGB pixels, stretched to `size` (width, height) or else at 72 dpi."""
    document = pdfium.PdfDocument(data)
    document.init_forms()
    page = document[page_index]
    return np.array(page.render((size[0] - 0.01) / page.get_width() if size else 1).to_pil().convert("RGB"))
