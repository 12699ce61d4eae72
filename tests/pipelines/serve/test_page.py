"""The page and the API reference, in headless Chromium."""

import base64
import json
import re
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from east_core.imaging.decoding import decode_image
from tests.support import ROOT, wait_until
from tests.support.browser import get_scroll_width, launch_browser, open_url
from tests.support.documents import extract_with_pdfium
from tests.support.endpoint import run_server_process
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
DISPATCH_FILE_EVENT = """([kind, name, base64]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))], name));
    const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, init) : new ClipboardEvent(kind, init));
}"""
GET_BOUNDS = "element => ['x', 'y', 'width', 'height'].map(name => element.getBoundingClientRect()[name])"
GET_IMAGE_WIDTH = """async () => {
    const image = Object.assign(new Image(), { src: document.getElementById("page-image").href.baseVal });
    return image.decode().then(() => image.naturalWidth, () => 0);
}"""
GET_SCREEN_VERTICES = """boxes => boxes.map(
    box => [...box.points].map(point => point.matrixTransform(box.getScreenCTM())).map(({ x, y }) => [x, y])
)"""


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def recognizer_endpoint():
    with run_server_process("--recognizer", "tests.east_core.recognition.test_runner:IndexRecognizer") as (endpoint, _):
        yield endpoint


@contextmanager
def open_page(browser, endpoint, **context_options):
    with open_url(browser, endpoint.url, **context_options) as page:
        expect(page.get_by_role("slider")).to_be_enabled()
        yield page


@pytest.fixture
def page(browser, endpoint):
    with open_page(browser, endpoint) as page:
        yield page


@pytest.fixture
def recognizer_page(browser, recognizer_endpoint):
    with open_page(browser, recognizer_endpoint) as page:
        yield page


@pytest.fixture
def phone_page(browser, recognizer_endpoint):
    with open_page(browser, recognizer_endpoint, **PHONE) as page:
        yield page


def request_detection(endpoint, data, accept="application/json", **options):
    arguments = {"files": {"file": ("a.jpg", data)}, "params": options, "headers": {"Accept": accept}}
    return httpx.post(f"{endpoint.url}/v1/detect", timeout=300, trust_env=False, **arguments).raise_for_status()


def hold_requests(page, pattern):
    """Intercept the requests to `pattern`, and return a function that waits for the next one and returns its route."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    # `evaluate` runs Playwright's handlers.
    return lambda: wait_until(lambda: page.evaluate("true") and routes and routes.pop(0), "a request")


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def select_file(page, name, data):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})


def detect_file(page, name, data):
    select_file(page, name, data)
    expect(page.locator("#file-name")).to_have_text(name)
    expect(page.get_by_role("button", name="Copy")).to_be_enabled()


def get_image_bounds(page):
    """Return the page image's (x, y, width, height) on the screen."""
    return np.array(page.locator("#page-image").evaluate(GET_BOUNDS))


def get_displayed_quads(page, size):
    """Return the displayed quads in the pixel coordinates of an image of `size`."""
    bounds = get_image_bounds(page)
    return (np.array(page.locator("polygon").evaluate_all(GET_SCREEN_VERTICES)) - bounds[:2]) / bounds[2:] * size


def copy_output(page):
    page.get_by_role("button", name="Copy").click()
    return page.evaluate("navigator.clipboard.readText()")


def set_threshold(page, threshold):
    page.get_by_role("slider").fill(f"{threshold:g}")


def choose_splitting_threshold(row):
    """Return a slider value that removes some but not all boxes of `row`."""
    scores = [detection["score"] for detection in row["detections"]]
    threshold = round(np.mean(scores), 2)
    assert min(scores) < threshold <= max(scores)
    return threshold


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_boxes_align_with_words_on_each_page(page, rendered_page, kind):
    pages = [rendered_page, RenderedPage(480, 256, seed=1).fill(32)]
    detect_file(page, "scan", encode_pil_image(pages[0].image, kind, save_all=True, append_images=[pages[1].image]))
    expect(page.locator("#summary")).to_contain_text("on 2 pages")
    for index, expected in enumerate(pages):
        page.get_by_label("Page", exact=True).select_option(index=index)
        assert compute_f_score(get_displayed_quads(page, expected.image.size), expected.quads) > 0.9


def test_heic_is_shown(page, shared_directory):
    data = (shared_directory / "cases/phone.heic").read_bytes()
    detect_file(page, "phone.heic", data)
    expect(page.locator("polygon").first).to_be_visible()
    assert page.evaluate(GET_IMAGE_WIDTH) == decode_image(data).shape[1]


def test_zoom_loads_full_resolution_and_pan_keeps_boxes_aligned(page):
    large_page = RenderedPage(2400, 1200).line(900, 560, 48, ["north", "south", "east"])
    detect_file(page, "large.png", encode_pil_image(large_page.image, "PNG"))
    fitted = get_image_bounds(page)
    assert fitted[2] < page.evaluate(GET_IMAGE_WIDTH) < 2400

    page.get_by_role("button", name="Actual size").click()
    wait_until(lambda: page.evaluate(GET_IMAGE_WIDTH) == 2400, "the full resolution")
    zoomed = get_image_bounds(page)
    assert zoomed[2:] == pytest.approx((2400, 1200))

    page.mouse.move(400, 400)
    page.mouse.down()
    page.mouse.move(500, 350)
    page.mouse.up()
    panned = get_image_bounds(page)
    assert panned - zoomed == pytest.approx((100, -50, 0, 0), abs=0.1)

    page.mouse.wheel(0, -200)
    enlarged = np.array(wait_until(lambda: (bounds := get_image_bounds(page))[2] > 2401 and list(bounds), "the zoom"))
    fraction_under_cursor = [((500, 350) - bounds[:2]) / bounds[2:] for bounds in (panned, enlarged)]
    assert fraction_under_cursor[0] == pytest.approx(fraction_under_cursor[1], abs=1e-3)
    assert compute_f_score(get_displayed_quads(page, (2400, 1200)), large_page.quads) == 1

    page.get_by_label("Boxes", exact=True).uncheck()
    expect(page.locator("polygon").first).to_be_hidden()
    page.get_by_role("button", name="Fit").click()
    assert get_image_bounds(page) == pytest.approx(fitted, abs=0.1)


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_dropped_or_pasted_file_name_is_escaped(page, jpeg, kind):
    name = "<b>minutes<b> & <i>notes.jpg"
    page.evaluate(DISPATCH_FILE_EVENT, [kind, name, base64.b64encode(jpeg).decode()])
    expect(page.locator("polygon").first).to_be_visible()
    expect(page.locator("#file-name")).to_have_text(name)
    expect(page.locator("#output")).to_contain_text(name)
    assert page.locator("b, i").count() == 0


def test_failed_full_resolution_is_retried(page):
    detect_file(page, "large.png", encode_pil_image(RenderedPage(2400, 1200).image, "PNG"))
    wait_for_route = hold_requests(page, "**/v1/render?*")
    page.get_by_role("button", name="Actual size").click()
    wait_for_route().abort()
    expect(page.locator("#image-error")).to_contain_text("Cannot load the full resolution")
    wait_for_route().continue_()
    wait_until(lambda: page.evaluate(GET_IMAGE_WIDTH) == 2400, "the full resolution")
    expect(page.locator("#image-error")).to_be_hidden()


@pytest.mark.parametrize("lines", [False, True])
def test_boxes_and_text_equal_those_of_the_api_at_each_threshold(recognizer_page, recognizer_endpoint, lines):
    page, jpeg = recognizer_page, (ROOT / "examples/street.jpg").read_bytes()
    page.get_by_label("Join words into lines").set_checked(lines)
    detect_file(page, "a.jpg", jpeg)
    [words] = request_detection(recognizer_endpoint, jpeg).json()["pages"]
    for threshold in (choose_splitting_threshold(words), 0.1):
        expected = request_detection(recognizer_endpoint, jpeg, threshold=threshold, lines=lines).json()
        [row] = expected["pages"]
        set_threshold(page, threshold)
        assert copy_output(page) == page.locator("#output").text_content() == row["text"]
        assert json.loads(download_file(page, "Download JSON")[1]) == expected
        expect(page.locator("polygon")).to_have_count(len(row["detections"]))


def test_text_and_pdf_downloads_have_all_pages(recognizer_page, recognizer_endpoint, rendered_page):
    data = encode_pil_image(rendered_page.image, "TIFF", save_all=True, append_images=[rendered_page.image])
    detect_file(recognizer_page, "scan.tif", data)
    expected_text = request_detection(recognizer_endpoint, data, accept="text/plain").content
    assert download_file(recognizer_page, "Download text") == ("scan.txt", expected_text)

    name, pdf = download_file(recognizer_page, "Download PDF")
    assert name == "scan.searchable.pdf"
    words = [word for page_index in (0, 1) for word, _ in extract_with_pdfium(pdf, page_index)]
    assert sorted(words) == sorted(expected_text.decode().split()) != []


def test_page_without_text_says_so(recognizer_page, make_blank_pdf):
    detect_file(recognizer_page, "blank.pdf", make_blank_pdf(1))
    placeholder = recognizer_page.locator("#output").evaluate("output => getComputedStyle(output, '::before').content")
    assert placeholder == '"No text on this page."'


def test_copy_is_disabled_during_an_update_and_a_failed_update_keeps_the_result(page, jpeg):
    detect_file(page, "a.jpg", jpeg)
    expect(page.get_by_role("button", name="Download PDF")).to_be_hidden()  # the server has no recognizer
    words, wait_for_route = copy_output(page), hold_requests(page, "**/v1/detect?*")
    page.get_by_label("Join words into lines").check()
    expect(page.locator("#copy")).to_be_disabled()
    expect(page.locator("#download-json")).to_be_disabled()

    wait_for_route().abort()
    expect(page.get_by_role("alert")).to_contain_text("connection to the server failed")
    expect(page.get_by_label("Join words into lines")).not_to_be_checked()
    assert copy_output(page) == words

    page.unroute("**/v1/detect?*")
    page.get_by_label("Join words into lines").check()
    expect(page.locator("#summary")).to_contain_text("lines on 1 page")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_canceled_file_keeps_its_finished_pages_through_an_update(page, endpoint, make_blank_pdf):
    select_file(page, "long.pdf", make_blank_pdf(500))
    expect(page.locator("#progress-label")).to_contain_text("of 500")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#summary")).to_contain_text(re.compile(r"Stopped after \d+ of 500 pages"))
    expect(page.locator("#page-image")).to_be_visible()
    wait_until(lambda: endpoint.get_metric("east_ongoing_requests") == [0], "the gateway to cancel the request")
    finished_count = len(json.loads(copy_output(page))["pages"])
    expect(page.locator("#output-note")).to_contain_text(f"only the {finished_count} finished page")

    wait_for_route = hold_requests(page, "**/v1/detect?*")
    page.get_by_label("Join words into lines").check()
    route = wait_for_route()
    expect(page.locator("#page-image")).to_be_visible()
    expect(page.locator("#page-select option")).to_have_count(finished_count)
    route.continue_()
    expect(page.locator("#page-caption")).to_contain_text("lines")
    page.get_by_role("button", name="Cancel").click()
    assert len(json.loads(copy_output(page))["pages"]) >= finished_count


def test_summary_counts_unreadable_pages(page, pdf_with_oversized_page):
    detect_file(page, "a.pdf", pdf_with_oversized_page)
    expect(page.locator("#summary")).to_contain_text(re.compile("on 2 pages .* 1 page could not be read"))
    page.get_by_role("button", name="Next page").click()
    expect(page.locator("#page-error")).to_have_text("The page is too large. This server accepts up to 150 megapixels.")


def test_error_is_shown_until_a_valid_file_is_selected(page, jpeg):
    select_file(page, "notes.txt", b"plain text")
    expect(page.get_by_role("alert")).to_contain_text("not a JPEG")
    for data, message in [
        (b"%PDF-1.7 truncated", "This file is corrupt or incomplete."),
        (jpeg[:300], "This file is corrupt or incomplete."),
        (jpeg + bytes(2_000_000), "The file is too large. This server accepts up to 1.91 MiB."),
    ]:
        select_file(page, "upload", data)
        expect(page.get_by_role("alert")).to_have_text(message)
    detect_file(page, "a.jpg", jpeg)
    expect(page.locator("polygon").first).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_phone_keeps_errors_and_controls_in_view_and_zooms_by_pinch(phone_page, jpeg):
    page = phone_page
    select_file(page, "notes.txt", b"plain text")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    detect_file(page, "a.jpg", jpeg)
    for name in ("choose", "summary", "threshold", "lines", "copy", "download-json", "zoom-fit", "page-image"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)

    x, y, width, height = get_image_bounds(page)
    session = page.context.new_cdp_session(page)
    for kind, distance in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
        points = [{"id": side + 1, "x": x + width / 2 + side * distance, "y": y + height / 2} for side in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    wait_until(lambda: get_image_bounds(page)[2] == pytest.approx(3 * width, rel=0.02), "the pinch")


def test_phone_shows_rotation_and_whole_text_without_scrolling_sideways(phone_page):
    assert get_scroll_width(phone_page) == 320
    image, _ = RenderedPage(480, 416).fill(26).rotate_clockwise(90)
    detect_file(phone_page, f"{'long' * 30}.tif", encode_pil_image(image, "TIFF", save_all=True, append_images=[image]))
    expect(phone_page.get_by_text("rotated 90°")).to_be_in_viewport(ratio=1)
    output = phone_page.locator("#output")
    assert output.text_content().count("\n") > 5
    assert output.evaluate("output => output.scrollHeight == output.clientHeight")
    assert get_scroll_width(phone_page) == 320


def test_api_reference_renders(page):
    page.get_by_role("link", name="API reference").click()
    page.get_by_text("Find the text", exact=True).click()
    expect(page.get_by_text("cell_threshold").first).to_be_visible()
