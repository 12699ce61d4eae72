import io

import httpx
import pypdfium2 as pdfium
import pytest
from PIL import Image

from tests.support.endpoint import run_server_process
from tests.support.pages import RenderedPage, encode_pil_image


@pytest.fixture(scope="package")
def endpoint():
    """One `east serve` for all the tests that do not change its state."""
    limits = ("--max-bytes", 2_000_000, "--max-buffered-bytes", 20_000_000, "--max-response-bytes", 3_000_000)
    with run_server_process(*limits, "--max-pages", 500, "--dpi", 150) as (endpoint, _):
        yield endpoint


@pytest.fixture
def client(endpoint):
    with httpx.Client(base_url=endpoint.url, timeout=300, trust_env=False) as client:
        yield client


@pytest.fixture(scope="package")
def rendered_page():
    return RenderedPage(640, 352).fill(36)


@pytest.fixture(scope="package")
def jpeg(rendered_page):
    return encode_pil_image(rendered_page.image, "JPEG")


@pytest.fixture(scope="package")
def make_blank_pdf():
    def make_pdf(page_count):
        page = Image.new("1", (288, 288), 1)
        return encode_pil_image(page, "PDF", save_all=True, append_images=[page] * (page_count - 1))

    return make_pdf


@pytest.fixture(scope="package")
def pdf_with_oversized_page(rendered_page):
    """Three pages, of which the second exceeds max_pixels at the server's dpi."""
    document = pdfium.PdfDocument(
        encode_pil_image(rendered_page.image, "PDF", save_all=True, append_images=[rendered_page.image], resolution=150)
    )
    document.new_page(14_400, 14_400, index=1)
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()
