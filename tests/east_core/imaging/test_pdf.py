import io
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pikepdf
import psutil
import pypdf
import pypdf.annotations
import pypdfium2 as pdfium
import pytest
from PIL import Image
from pypdf.generic import FloatObject, NameObject, StreamObject

from east_core import Limits
from east_core.imaging.decoding import open_document
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

SCAN = RenderedPage(621, 877).fill(24)
DRAW_IMAGE = b"q %g 0 0 %g 0 0 cm /image Do Q "
DRAW_TEXT = b"BT %d Tr /F1 9 Tf 5 5 Td (page 1) Tj ET "


def encode_scan(dpi, *, user_unit=None, content=None, rotation=0):
    """Return a PDF of SCAN declared at `dpi`. `content` maps the page's (width, height) to another content stream."""
    writer = pypdf.PdfWriter(io.BytesIO(encode_pil_image(SCAN.image, "PDF", resolution=dpi, quality=95)))
    page = writer.pages[0].rotate(rotation)
    if user_unit:
        page[NameObject("/UserUnit")] = FloatObject(user_unit)
    if content:
        stream = StreamObject()
        stream.set_data(content(page.mediabox.width, page.mediabox.height))
        page.replace_contents(stream)
    return writer.write(io.BytesIO())[1].getvalue()


def render_first_page(data, **options):
    document = open_document(data, **options)
    return document.decode(0).shape[1::-1], document.get_dpi(0)


def encode_numbered_pages(page_count):
    """Return a PDF whose page k is k + 10 pixels wide at 72 dpi."""
    writer = pypdf.PdfWriter()
    for page_index in range(page_count):
        writer.add_blank_page(page_index + 10, 20)
    return writer.write(io.BytesIO())[1].getvalue()


@pytest.mark.parametrize(("declared_dpi", "user_unit"), [(10, None), (72, None), (300, None), (2400, None), (5400, 72)])
def test_scan_is_rendered_at_its_image_resolution(detector, declared_dpi, user_unit):
    [page] = detector.detect(encode_scan(declared_dpi, user_unit=user_unit))
    assert (page.width, page.height) == SCAN.image.size
    assert page.dpi == pickle.loads(pickle.dumps(page)).dpi == declared_dpi / (user_unit or 1)
    assert np.abs(page.pixels - SCAN.pixels.astype(int)).mean() < 1
    assert compute_f_score(page.quads, SCAN.quads) > 0.95


def test_paper_size_scan_is_detected_at_its_resolution_with_coordinates_at_default_dpi(detector):
    rendered = RenderedPage(600, 4800).line(40, 300, 12, ["harbour", "ledger", "2048"]).line(40, 900, 90, ["Museum"])
    data = encode_pil_image(rendered.image, "PDF", resolution=600, quality=95)
    [page] = detector.detect(data)
    assert (page.width, page.height, page.dpi, page.pixels.shape) == (200, 1600, 200, (1600, 200, 3))
    assert compute_f_score(page.quads, rendered.quads / 3) == 1
    assert open_document(data).decode_at_full_resolution(0)[0].shape == (4800, 600, 3)


def test_low_resolution_scan_with_annotation_is_rendered_at_default_dpi():
    writer = pypdf.PdfWriter(io.BytesIO(encode_scan(100)))
    writer.add_annotation(0, pypdf.annotations.FreeText(text="approved", rect=(10, 10, 90, 30)))
    assert render_first_page(writer.write(io.BytesIO())[1].getvalue()) == ((1242, 1754), 200)


@pytest.mark.parametrize("mask_key", ["/Mask", "/SMask"])
def test_mixed_raster_scan_is_rendered_at_the_resolution_of_its_text_mask(detector, mask_key):
    is_stencil = mask_key == "/Mask"
    with pikepdf.open(io.BytesIO(encode_scan(100))) as pdf:
        text = np.packbits(SCAN.pixels[..., 0] > 127, axis=1)
        size = {"Width": SCAN.image.width, "Height": SCAN.image.height, "BitsPerComponent": 1}
        kind = {"ImageMask": True} if is_stencil else {"ColorSpace": pikepdf.Name.DeviceGray, "Decode": [1, 0]}
        [color_layer] = pdf.pages[0].Resources.XObject.values()
        color_layer.write(bytes(3 * 207 * 292))
        color_layer.Width, color_layer.Height = 207, 292
        color_layer[mask_key] = pdf.make_stream(text.tobytes(), Subtype=pikepdf.Name.Image, **size, **kind)
        pdf.save(file := io.BytesIO())
    [page] = detector.detect(file.getvalue())
    assert (page.width, page.height, page.dpi) == (621, 877, 100)
    assert compute_f_score(page.quads, SCAN.quads) > 0.95


def test_explicit_dpi_overrides_scan_resolution():
    assert render_first_page(encode_scan(100), dpi=200) == ((1242, 1754), 200)
    assert render_first_page(encode_scan(1000, user_unit=10), dpi=200) == ((1242, 1754), 200)


def test_rotated_scan_keeps_its_resolution():
    assert render_first_page(encode_scan(100, rotation=90)) == ((877, 621), 100)


def test_scan_inside_scaled_form_xobject_keeps_its_resolution():
    with pdfium.PdfDocument(encode_scan(72)) as source, pdfium.PdfDocument.new() as target:
        page, form = target.new_page(621 / 2, 877 / 2), source.page_as_xobject(0, target).as_pageobject()
        form.transform(pdfium.PdfMatrix().scale(0.5, 0.5))
        page.insert_obj(form)
        page.gen_content()
        target.save(file := io.BytesIO())
    assert render_first_page(file.getvalue()) == ((621, 877), 144)


@pytest.mark.parametrize(
    ("declared_dpi", "content", "expected_dpi"),
    [
        pytest.param(100, lambda *size: DRAW_IMAGE % size + DRAW_TEXT % 3, 100, id="invisible OCR layer"),
        pytest.param(100, lambda *size: DRAW_IMAGE % size + DRAW_TEXT % 0, 200, id="text on a background"),
        pytest.param(900, lambda *size: DRAW_IMAGE % size + DRAW_TEXT % 0, 900, id="stamp on an implausible size"),
        pytest.param(100, lambda width, height: DRAW_IMAGE % (width / 4, height / 4), 200, id="small illustration"),
    ],
)
def test_other_content_determines_whether_page_is_scan(declared_dpi, content, expected_dpi):
    assert render_first_page(encode_scan(declared_dpi, content=content))[1] == expected_dpi


def test_user_unit_scales_vector_page():
    data = encode_scan(1000, user_unit=10, content=lambda *_: DRAW_TEXT % 0)
    assert render_first_page(data) == ((1242, 1754), 200)


def test_scan_over_max_pixels_falls_back_to_default_dpi():
    assert render_first_page(encode_scan(600), limits=Limits(max_pixels=100_000)) == ((207, 293), 200)


def test_each_page_has_its_own_dpi(detector):
    writer = pypdf.PdfWriter()
    for dpi in (150, 400):
        writer.append(io.BytesIO(encode_pil_image(Image.new("L", (300, 200)), "PDF", resolution=dpi)))
    writer.add_blank_page(72, 72)
    rows = detector.rows(writer.write(io.BytesIO())[1].getvalue())
    assert [(row["width"], row["dpi"]) for row in rows] == [(300, 150), (300, 400), (200, 200)]


@pytest.mark.parametrize("page_count", [1000, 3000])
@pytest.mark.slow
def test_open_count_is_independent_of_page_count(monkeypatch, page_count):
    opened, open_pdf = [], pdfium.PdfDocument
    monkeypatch.setattr(pdfium, "PdfDocument", lambda data: opened.append(open_pdf(data)) or opened[-1])
    document = open_document(encode_numbered_pages(page_count), dpi=10)
    for page_index in range(page_count):
        document.decode(page_index)
    assert len(opened) == 100
    del document
    assert not any(handle.raw for handle in opened)


def test_threads_render_in_this_process_also_with_a_default_socket_timeout():
    documents = [open_document(encode_scan(dpi)) for dpi in range(100, 106)]
    expected, existing_processes = documents[0].decode(0), set(psutil.Process().children())
    socket.setdefaulttimeout(0.001)
    try:
        with ThreadPoolExecutor(8) as threads:
            pages = list(threads.map(lambda document: document.decode(0), documents * 3))
    finally:
        socket.setdefaulttimeout(None)
    assert all(np.array_equal(pixels, expected) for pixels in pages)
    assert [document.get_dpi(0) for document in documents] == list(range(100, 106))
    assert set(psutil.Process().children()) <= existing_processes
