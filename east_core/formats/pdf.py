"""Searchable PDFs: the original's pages, with invisible text on each word that they do not have as text already."""

import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pikepdf
import pypdfium2 as pdfium
from pikepdf import Matrix, Name

from east_core.detection.rows import Row
from east_core.errors import ErrorCode, FileError
from east_core.formats.pdf_images import add_image_page
from east_core.formats.pdf_text_layer import TextLayerWriter
from east_core.formats.words import Line, Word, group_words
from east_core.imaging.decoding import open_document
from east_core.imaging.limits import Limits
from east_core.imaging.pdf_renderer import PdfRenderer
from east_core.imaging.raster import RasterImage
from east_core.imaging.signatures import identify_format
from east_core.imaging.tiff import TiffDocument

_SIZE_TOLERANCE_PX = 2
_Annotation = tuple[pikepdf.Rectangle, str]


def build_searchable_pdf(rows: Sequence[Row], data: bytes, upright: bool, limits: Limits) -> bytes:
    """Return the image or PDF `data` as a PDF with the text of `rows`. Equal arguments give equal bytes.

    Raises:
        FileError: `data` is signed, encrypted, corrupt or over `limits`, or its pages are not those of `rows`.
    """
    limits.check_bytes(len(data))
    is_pdf = identify_format(data) == "PDF"
    try:
        with pikepdf.open(io.BytesIO(data)) if is_pdf else pikepdf.new() as pdf:
            text_writer = TextLayerWriter(pdf)
            if is_pdf:
                _add_text_to_pdf(pdf, text_writer, rows, data)
            else:
                _add_image_pages(pdf, text_writer, rows, data, limits)
            text_writer.finish()
            if upright:
                for page, row in zip(pdf.pages, rows, strict=True):
                    page.rotate(-(row.get("rotation") or 0), relative=True)
            return _serialize_pdf(pdf)
    except pikepdf.PasswordError as error:
        raise _make_encryption_error() from error
    except (pikepdf.PikepdfError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        # pikepdf raises the built-in exceptions where an object in the file has an unexpected type.
        raise FileError(ErrorCode.CORRUPT, f"the file is corrupt: {str(error).split(': ')[-1]}") from error


def _add_image_pages(
    pdf: pikepdf.Pdf, text_writer: TextLayerWriter, rows: Sequence[Row], data: bytes, limits: Limits
) -> None:
    document = open_document(data, limits=limits)
    assert isinstance(document, RasterImage | TiffDocument)
    _check_page_numbers(rows, document.page_count)
    for page_index, row in enumerate(rows):
        page, size = add_image_page(pdf, document, page_index)
        if not row["error"]:
            _check_page_size(row, size, tolerance_px=0)
            to_page = _compute_page_matrix(pikepdf.Rectangle(page.mediabox), 0, row)
            text_writer.add_lines(page, _list_lines(row), to_page)


def _add_text_to_pdf(pdf: pikepdf.Pdf, text_writer: TextLayerWriter, rows: Sequence[Row], data: bytes) -> None:
    if pdf.is_encrypted:
        raise _make_encryption_error()
    if _is_signed(pdf):
        message = "the PDF is digitally signed, and added text would invalidate the signature; use an unsigned copy"
        raise FileError(ErrorCode.UNSUPPORTED_FORMAT, message)
    # The page geometry is PDFium's, because the rows' pixels are what PDFium rendered.
    with closing(PdfRenderer(data)) as renderer:
        _check_page_numbers(rows, renderer.page_count)
        if len(pdf.pages) != renderer.page_count:
            raise FileError(ErrorCode.CORRUPT, "the PDF's page tree is corrupt; repair it, and detect again")
        for page_index, (page, row) in enumerate(zip(pdf.pages, rows, strict=True)):
            if not row["detections"]:
                continue
            lines, annotations = _list_lines(row), _list_annotation_texts(page)
            with renderer.load_page(page_index) as pdfium_page, closing(pdfium_page.get_textpage()) as text_page:
                size = np.array(pdfium_page.get_size())
                _check_page_size(row, size * max(_get_size(row)) / size.max(), _SIZE_TOLERANCE_PX)
                box = pikepdf.Rectangle(*pdfium_page.get_bbox())
                to_page = _compute_page_matrix(box, pdfium_page.get_rotation(), row)
                if text_page.count_chars() or annotations:
                    lines = [
                        [word for word in line if not _is_present(word, to_page, text_page, annotations)]
                        for line in lines
                    ]
            text_writer.add_lines(page, lines, to_page)


def _list_lines(row: Row) -> list[Line]:
    return [line for block in group_words(row) for line in block]


def _compute_page_matrix(box: pikepdf.Rectangle, rotation: int, row: Row) -> Matrix:
    """Return the matrix from the pixels of `row` to a page that shows its `box`, rotated clockwise by `rotation`."""
    width, height = _get_size(row)
    to_centered_unit_square = Matrix(1 / width, 0, 0, -1 / height, -0.5, 0.5)
    to_box = Matrix(box.width, 0, 0, box.height, box.llx + box.width / 2, box.lly + box.height / 2)
    return to_centered_unit_square @ Matrix().rotated(rotation) @ to_box


def _is_present(word: Word, to_page: Matrix, text_page: pdfium.PdfTextPage, annotations: list[_Annotation]) -> bool:
    """Return whether the page has at least half of the characters of `word` at its position, visible or not.

    The mere presence of text would not do: it may be a watermark, or be in a font that maps to wrong characters.
    """
    xs, ys = zip(*(to_page.transform((corner.real, corner.imag)) for corner in word.corners), strict=True)
    present_text = text_page.get_text_bounded(min(xs), min(ys), max(xs), max(ys))
    for box, text in annotations:
        if box.llx <= sum(xs) / 4 <= box.urx and box.lly <= sum(ys) / 4 <= box.ury:
            present_text += text
    expected, present = (Counter(unicodedata.normalize("NFKD", text).casefold()) for text in (word.text, present_text))
    return 2 * (expected & present).total() >= expected.total()


def _list_annotation_texts(page: pikepdf.Page) -> list[_Annotation]:
    """Return the values of the page's form fields and free text comments. A copy would outlive an edit of them."""
    texts = []
    for annotation in _list_dictionaries(page.obj.get(Name.Annots)):
        if annotation.get(Name.Subtype) == Name.FreeText:
            text = annotation.get(Name.Contents)
        else:
            text = annotation.get(Name.V, annotation.get(Name.Parent, pikepdf.Dictionary()).get(Name.V))
        if isinstance(text, pikepdf.String) and len(annotation.get(Name.Rect, ())) == 4:
            texts.append((pikepdf.Rectangle(pikepdf.Array(annotation.Rect)), str(text)))
    return texts


def _list_dictionaries(array: object) -> list[pikepdf.Dictionary]:
    return [item for item in array if isinstance(item, pikepdf.Dictionary)] if isinstance(array, pikepdf.Array) else []


def _is_signed(pdf: pikepdf.Pdf) -> bool:
    """Return whether `pdf` has a signature. An empty signature field does not count."""
    dictionaries = (item for item in pdf.objects if isinstance(item, pikepdf.Dictionary))
    values = (item.get(Name.V, item) for item in dictionaries)  # a signature is its field's value, direct or indirect
    return Name.Perms in pdf.Root or any(
        isinstance(value, pikepdf.Dictionary) and Name.ByteRange in value for value in values
    )


def _serialize_pdf(pdf: pikepdf.Pdf) -> bytes:
    # Object streams make the file smaller, but PDF/A-1 forbids them.
    is_pdf_a_1 = Name.Metadata in pdf.Root and pdf.open_metadata().pdfa_status.startswith("1")
    mode = pikepdf.ObjectStreamMode.preserve if is_pdf_a_1 else pikepdf.ObjectStreamMode.generate
    buffer = io.BytesIO()
    pdf.save(buffer, object_stream_mode=mode, fix_metadata_version=False, deterministic_id=True)
    return buffer.getvalue()


def _get_size(row: Row) -> tuple[int, int]:
    return row["width"] or 1, row["height"] or 1


def _check_page_numbers(rows: Sequence[Row], page_count: int) -> None:
    if [row["page"] for row in rows] != list(range(page_count)):
        message = f"the file has changed, or its rows are incomplete (pages: {page_count}, rows: {len(rows)})"
        raise FileError(ErrorCode.UNREADABLE, f"{message}; detect it again")


def _check_page_size(row: Row, size: Sequence[float] | np.ndarray, tolerance_px: float) -> None:
    if np.abs(np.subtract(size, _get_size(row))).max() > tolerance_px:
        message = f"the file has changed since its rows were made: page {row['page']} has another size"
        raise FileError(ErrorCode.UNREADABLE, f"{message}; detect it again")


def _make_encryption_error() -> FileError:
    return FileError(ErrorCode.ENCRYPTED, "the PDF is encrypted; save a copy without a password or restrictions")
