import io
from pathlib import Path

import numpy as np
import pikepdf
import pytest
from pikepdf import Dictionary, Name
from PIL import ExifTags, Image, ImageCms

from east_core import EastError, FileError, build_document
from east_core.detection.rows import make_error_row
from east_core.errors import ErrorCode
from east_core.imaging.decoding import open_document
from tests.support.documents import (
    extract_with_pdfium,
    extract_with_poppler,
    list_missing_words,
    make_row,
    render_page,
    run_program,
)
from tests.support.pages import RenderedPage, encode_pil_image

LINES = [["Invoice", "(no.", "2048)", "a"], ["Größe", "\\x", "<b>&", "\N{CJK UNIFIED IDEOGRAPH-20BB7}"]]
WORDS = [word for line in LINES for word in line]
IMAGE = RenderedPage(600, 400).fill(30).image
JPEG = encode_pil_image(IMAGE, "JPEG")
HELVETICA = Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Helvetica)


def make_pdf(content=b"", **page_entries):
    pdf = pikepdf.new()
    page = pdf.add_blank_page(page_size=(600, 400))
    page.Resources, page.Contents = Dictionary(Font=Dictionary(East=HELVETICA)), pdf.make_stream(content)
    for name, value in page_entries.items():
        page.obj[f"/{name}"] = value
    return pdf


def serialize(pdf, **options):
    pdf.save(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def assert_words_are_found(row, data, page_index=0):
    Path("result.pdf").write_bytes(data)
    run_program("qpdf", "--check", "result.pdf")
    assert list_missing_words(row, extract_with_poppler(data, page_index)) == []
    assert list_missing_words(row, extract_with_pdfium(data, page_index)) == []


@pytest.mark.parametrize("angle", [0, 1, 4, 12, 30, 90, 180, 270, 350])
def test_words_are_found_on_their_boxes_at_any_angle(angle):
    row = make_row([LINES[0], LINES[1][:3]], angle=angle)
    assert_words_are_found(row, build_document([row], "pdf", JPEG))


def test_words_are_extracted_in_reading_order():
    data = build_document([make_row(LINES)], "pdf", JPEG)
    assert run_program("pdftotext", "-", "-", data=data).decode().strip() == "\n".join(map(" ".join, LINES))
    assert [text for text, _ in extract_with_pdfium(data)] == WORDS


@pytest.mark.parametrize(
    ("lines", "layout"),
    [
        ([["שלום", "עולם", "יפה"], ["مرحبا", "بالعالم"]], {"reverse": True}),
        ([["吾輩は", "猫である"], ["名前は", "まだ無い"]], {"separator": ""}),
        ([["吾輩は", "猫である"], ["名前は", "まだ無い"]], {"separator": "", "angle": 90}),
    ],
    ids=["right to left", "without spaces", "vertical"],
)
def test_phrases_of_other_scripts_are_extracted_whole(lines, layout):
    row = make_row(lines, **layout)
    data = build_document([row], "pdf", JPEG)
    poppler_text = run_program("pdftotext", "-", "-", data=data).decode()
    pdfium_text = " ".join(text for text, _ in extract_with_pdfium(data))
    for phrase in row["text"].splitlines():
        assert phrase in poppler_text
        assert phrase in pdfium_text


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_page_geometry_is_followed_and_the_page_looks_the_same(rotation):
    unbalanced_content = b"q 2 0 0 2 9 9 cm 0 0 m 200 150 l S"
    source = serialize(make_pdf(unbalanced_content, Rotate=rotation, CropBox=[50, -20, 500, 360], UserUnit=2))
    row = make_row([LINES[0]], open_document(source, dpi=50).decode(0).shape[1::-1])
    data = build_document([row], "pdf", source)
    assert_words_are_found(row, data)
    np.testing.assert_array_equal(render_page(data), render_page(source))


def test_upright_undoes_the_rotation_of_the_text():
    data = build_document([make_row(LINES, (400, 600), angle=270)], "pdf", serialize(make_pdf(Rotate=90)), upright=True)
    with pikepdf.open(io.BytesIO(data)) as pdf:
        assert pdf.pages[0].Rotate == 180
    centers = dict(extract_with_poppler(data))
    assert centers["Invoice"][0] < centers["2048)"][0]
    assert centers["Invoice"][1] < centers["Größe"][1]


@pytest.mark.parametrize("render_mode", [0, 3])
def test_existing_text_is_not_doubled_and_a_watermark_hides_no_word(render_mode):
    content = b"BT %d Tr/East 20 Tf 170 223 Td(Invoice)Tj/East 90 Tf 60 -20 Td(WW)Tj ET" % render_mode
    rows = [make_row([["Invoice", "number", "2048"]])]
    data = build_document(rows, "pdf", serialize(make_pdf(content)))
    for document in data, build_document(rows, "pdf", data):
        assert sorted(text for text, _ in extract_with_poppler(document)) == ["2048", "Invoice", "WW", "number"]


def test_bookmarks_forms_and_metadata_are_kept_and_field_values_are_not_copied():
    pdf = make_pdf()
    field = Dictionary(Subtype=Name.Widget, FT=Name.Tx, T="name", V="Invoice", Rect=[160, 210, 250, 250])
    empty_signature = Dictionary(Subtype=Name.Widget, FT=Name.Sig, T="signature", Rect=[0, 0, 9, 9])
    pdf.pages[0].Annots = fields = [pdf.make_indirect(field), pdf.make_indirect(empty_signature)]
    pdf.Root.AcroForm = Dictionary(Fields=fields)
    with pdf.open_outline() as outline, pdf.open_metadata() as metadata:
        outline.root.append(pikepdf.OutlineItem("Chapter", 0))
        metadata["dc:title"] = "Title"
    source = serialize(pdf)
    data = build_document([make_row([["Invoice", "number"]])], "pdf", source)
    original, result = pikepdf.open(io.BytesIO(source)), pikepdf.open(io.BytesIO(data))
    assert dict(result.docinfo) == dict(original.docinfo)
    assert result.Root.Metadata.read_bytes() == original.Root.Metadata.read_bytes()
    assert result.Root.Outlines.First.Dest[0].objgen == result.pages[0].obj.objgen
    assert result.Root.AcroForm.Fields[0].V == "Invoice"
    assert [text for text, _ in extract_with_pdfium(data)] == ["number"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_embedded_unchanged_in_any_orientation(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    source = encode_pil_image(IMAGE, "JPEG", exif=exif, dpi=(300, 300))
    expected = open_document(source).decode(0)
    data = build_document([make_row(LINES, size := expected.shape[1::-1])], "pdf", source)
    assert source in data
    assert max(render_page(data).shape) == 600 / 300 * 72
    assert np.abs(render_page(data, size=size) - expected.astype(int)).mean() < 0.1


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA", "I;16")),
        ("PNG", "RGB", {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"tiffinfo": {ExifTags.Base.Orientation: 6}}),
        ("GIF", "P", {}),
        ("JPEG2000", "RGB", {}),
    ],
)
def test_other_images_keep_their_pixels(image_format, mode, options):
    image = IMAGE.convert("L").convert(mode) if mode == "I;16" else IMAGE.convert(mode)
    source = encode_pil_image(image, image_format, **options)
    expected = open_document(source).decode(0)
    data = build_document([make_row(LINES, size := expected.shape[1::-1])], "pdf", source)
    np.testing.assert_array_equal(render_page(data, size=size), expected)
    assert len(data) < 1.3 * len(source) + 3000


def test_tiff_becomes_one_pdf_that_keeps_a_page_without_a_result():
    source = encode_pil_image(IMAGE, "TIFF", save_all=True, append_images=[IMAGE.rotate(180), IMAGE])
    failed_row = make_error_row(FileError(ErrorCode.TIMEOUT, "too slow"), "/scan.png", page=1)
    rows = [make_row([["first"]]), failed_row, make_row([["third"]], page=2)]
    data = build_document(rows, "pdf", source)
    assert [[text for text, _ in extract_with_pdfium(data, index)] for index in range(3)] == [["first"], [], ["third"]]
    np.testing.assert_array_equal(render_page(data, 1, IMAGE.size), IMAGE.rotate(180))
    assert data == build_document(rows, "pdf", source)


def make_signed_pdf():
    pdf = make_pdf()
    field = pdf.make_indirect(Dictionary(FT=Name.Sig, T="signature", V=Dictionary(ByteRange=[0, 1, 2, 3])))
    pdf.Root.AcroForm = Dictionary(Fields=[field])
    return serialize(pdf)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (make_signed_pdf(), "digitally signed"),
        (serialize(make_pdf(), encryption=pikepdf.Encryption(owner="owner", user="")), "encrypted"),
        (serialize(make_pdf(), encryption=pikepdf.Encryption(owner="owner", user="user")), "encrypted"),
        (b"%PDF-1.7 and nothing else", "corrupt"),
        (serialize(make_pdf(Rotate=90)), "has changed"),
        (encode_pil_image(IMAGE.resize((300, 200)), "PNG"), "has changed"),
        (encode_pil_image(IMAGE, "TIFF", save_all=True, append_images=[IMAGE]), "has changed"),
    ],
    ids=["signed", "restricted", "password", "corrupt", "rotated", "resized", "more pages"],
)
def test_unsuitable_source_is_rejected(source, message):
    with pytest.raises(FileError, match=message):
        build_document([make_row(LINES)], "pdf", source)


def test_rows_without_text_are_rejected():
    with pytest.raises(EastError, match="--recognizer"):
        build_document([make_row([]) | {"text": None}], "pdf", JPEG)
