"""The page and the API reference, in headless Chromium."""

import base64
import json
import re
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from east_core import Detector
from east_core.imaging.decoding import decode_image
from tests.support import require_executable, wait_until
from tests.support.endpoint import run_server_process
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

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
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium"))


@contextmanager
def open_page(browser, endpoint, **context_options):
    """Load the web page. The test fails on a script error or a request to another host."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **context_options) as context:
        context.set_default_timeout(120_000)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.route(
            lambda url: not url.removeprefix("blob:").startswith(endpoint.url),
            lambda route: (errors.append(route.request.url), route.abort()),
        )
        page.goto(endpoint.url)
        expect(page.get_by_role("slider")).to_be_enabled()
        yield page
    assert not errors


@pytest.fixture
def page(browser, endpoint):
    with open_page(browser, endpoint) as page:
        yield page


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
    threshold = round(min(scores) + 0.01, 2)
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


def test_threshold_filters_without_a_request_and_copy_and_download_match_api(page, client, jpeg):
    def request_result(threshold):
        return client.post(f"/v1/detect?threshold={threshold}", files={"file": ("a.jpg", jpeg)}).json()

    def get_sorted_boxes(result):
        return sorted((box["quad"], box["score"]) for box in result["pages"][0]["detections"])

    detect_file(page, "a.jpg", jpeg)
    requests = []
    page.on("request", lambda request: "/v1/" in request.url and requests.append(request.url))
    for threshold in (choose_splitting_threshold(request_result(0)["pages"][0]), 0):
        expected = request_result(threshold)
        box_count = len(expected["pages"][0]["detections"])
        set_threshold(page, threshold)
        expect(page.locator("#summary")).to_contain_text(f"{box_count} words")
        expect(page.locator("polygon")).to_have_count(box_count)
        copied = json.loads(copy_output(page))
        assert get_sorted_boxes(copied) == get_sorted_boxes(expected)  # the server groups lines after it filters
        with page.expect_download() as download:
            page.get_by_role("button", name="Download JSON").click()
        assert download.value.suggested_filename == "a.json"
        assert json.loads(download.value.path().read_bytes()) == copied
    assert copied == expected
    assert not requests


def test_copy_is_disabled_during_an_update_and_a_failed_update_keeps_the_result(page, jpeg):
    detect_file(page, "a.jpg", jpeg)
    words, held_routes = copy_output(page), []
    page.route("**/v1/detect?*", lambda route: held_routes.append(route))
    page.get_by_label("Join words into lines").check()
    expect(page.locator("#copy")).to_be_disabled()
    expect(page.locator("#download")).to_be_disabled()

    wait_until(lambda: page.evaluate("true") and held_routes, "the request")  # evaluate runs Playwright's handlers
    held_routes[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("connection to the server failed")
    expect(page.get_by_label("Join words into lines")).not_to_be_checked()
    assert copy_output(page) == words

    page.unroute("**/v1/detect?*")
    page.get_by_label("Join words into lines").check()
    expect(page.locator("#summary")).to_contain_text("lines on 1 page")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_long_file_shows_progress_and_can_be_canceled(page, endpoint, make_blank_pdf):
    select_file(page, "long.pdf", make_blank_pdf(500))
    expect(page.locator("#progress-label")).to_contain_text("of 500")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#summary")).to_contain_text(re.compile(r"Stopped after \d+ of 500 pages"))
    expect(page.locator("#page-image")).to_be_visible()
    wait_until(lambda: endpoint.get_metric("east_ongoing_requests") == [0], "the gateway to cancel the request")


def test_summary_counts_unreadable_pages(page, pdf_with_oversized_page):
    detect_file(page, "a.pdf", pdf_with_oversized_page)
    expect(page.locator("#summary")).to_contain_text(re.compile("on 2 pages .* 1 page could not be read"))
    page.get_by_role("button", name="Next page").click()
    expect(page.locator("#page-error")).to_contain_text("max_pixels")


def test_error_is_shown_until_a_valid_file_is_selected(page, jpeg):
    select_file(page, "notes.txt", b"plain text")
    expect(page.get_by_role("alert")).to_contain_text("not a JPEG")
    detect_file(page, "a.jpg", jpeg)
    expect(page.locator("polygon").first).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_phone_keeps_errors_and_controls_in_view_and_zooms_by_pinch(browser, endpoint, jpeg):
    with open_page(browser, endpoint, viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True) as page:
        select_file(page, "notes.txt", b"plain text")
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        detect_file(page, "a.jpg", jpeg)
        for name in ("choose", "summary", "threshold", "lines", "copy", "download", "zoom-fit", "page-image"):
            expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)

        x, y, width, height = get_image_bounds(page)
        session = page.context.new_cdp_session(page)
        for kind, distance in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
            points = [{"id": side + 1, "x": x + width / 2 + side * distance, "y": y + height / 2} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        wait_until(lambda: get_image_bounds(page)[2] == pytest.approx(3 * width, rel=0.02), "the pinch")


def test_recognized_text_is_shown_and_follows_the_threshold(browser, jpeg):
    recognizer = "tests.east_core.recognition.test_runner:IndexRecognizer"
    [expected] = Detector(recognizer=recognizer, threshold=0).rows(jpeg)
    threshold = choose_splitting_threshold(expected)
    with run_server_process("--recognizer", recognizer) as (endpoint, _), open_page(browser, endpoint) as page:
        detect_file(page, "a.jpg", jpeg)
        set_threshold(page, 0)
        assert copy_output(page) == page.locator("#output").text_content() == expected["text"]

        set_threshold(page, threshold)
        kept = [word for word in expected["detections"] if word["score"] >= threshold and word["text"]]
        lines = [" ".join(word["text"] for word in words) for _, words in groupby(kept, itemgetter("line"))]
        expect(page.locator("#output")).to_have_js_property("textContent", "\n".join(lines))
        expect(page.locator("polygon title").first).to_contain_text(kept[0]["text"])


def test_api_reference_renders(page):
    page.get_by_role("link", name="API reference").click()
    page.get_by_text("Find the text", exact=True).click()
    expect(page.get_by_text("cell_threshold").first).to_be_visible()
