"""The bundled adapters, with the real Tesseract and RapidOCR."""

import functools
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from east_core import Detector, EastError
from east_core.geometry.quads import as_quads, bounds_to_quads
from east_core.model import onnx_session
from east_core.recognition.loading import load_recognizer
from east_core.recognition.page_reader import PageReader
from east_core.recognition.runner import RecognitionRunner
from tests.support import require_executable
from tests.support.pages import RenderedPage

LINES = ["Invoice number 10471", "Total due today 181.51", "Thank you very much"]


def render_lines(lines):
    image = Image.new("RGB", (520, 50 * len(lines) + 20), "white")
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((20, 20 + 50 * index), line, "black", font=ImageFont.load_default(28))
    return np.asarray(image)


@pytest.fixture(scope="module", params=["tesseract", "rapidocr"])
def recognizer(request):
    if request.param == "tesseract":
        require_executable("tesseract")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("the adapter opened a connection"))
        yield load_recognizer(request.param)


@pytest.mark.parametrize("lines", [False, True])
def test_page_text_is_in_reading_order(recognizer, lines, capfd):
    [page] = Detector(recognizer=recognizer, lines=lines).detect(render_lines(LINES))
    assert list(filter(None, page.text.splitlines())) == LINES
    assert page.text_scores.min() > 0.5
    assert page.texts == (LINES if lines else " ".join(LINES).split())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_page_gives_the_same_text(recognizer, quarter_turns):
    [page] = Detector(recognizer=recognizer).detect(np.rot90(render_lines(LINES), quarter_turns))
    assert list(filter(None, page.text.splitlines())) == LINES


def test_light_text_on_a_dark_page_gives_the_same_text(recognizer):
    [page] = Detector(recognizer=recognizer).detect(255 - render_lines(LINES))
    assert list(filter(None, page.text.splitlines())) == LINES


def test_threads_get_the_same_results(recognizer):
    crops = [render_lines([line]) for line in LINES]
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(functools.partial(recognizer, crops), [None] * 3))
    assert results == [recognizer(crops, None)] * 3


@pytest.mark.parametrize("width", [1, 48, 40_000])
def test_blank_crop_of_any_width_has_no_confident_text(recognizer, width):
    [spans] = recognizer([np.full((48, width, 3), 255, np.uint8)], None)
    assert all(span.score < 0.5 for span in spans if span.text != " ")


def read_boxes(recognizer, image, bounds, script):
    """Read the boxes `bounds` of `image` as one cell, without the detector."""
    quads, cells = as_quads(bounds_to_quads(bounds)), np.zeros(len(bounds), int)
    return PageReader(RecognitionRunner(recognizer), np.asarray(image), quads, cells, script, int).read_text()


def test_amount_in_overlapping_boxes_is_read_once_and_whole(recognizer):
    rendered = RenderedPage(300, 70).line(20, 20, 28, ["Total", "15.98"])
    label, (left, top, right, bottom) = rendered.bounds
    bounds = [label, (left, top, right - 12, bottom), (right - 25, top, right, bottom)]
    assert read_boxes(recognizer, rendered.image, bounds, "latin").texts == ["Total", "15.98", ""]


def test_lone_characters_without_a_box_are_read(recognizer):
    rendered = RenderedPage(400, 70).line(40, 20, 28, ["7", "DAY", "&", "NIGHT", "5"])
    texts = read_boxes(recognizer, rendered.image, rendered.bounds[1::2], "latin").texts
    assert " ".join(texts) == "7 DAY & NIGHT 5"


def test_wrong_script_guess_drops_no_text(recognizer):
    rendered = RenderedPage(400, 70).line(20, 20, 28, ["Thank", "you", "20471"])
    result = read_boxes(recognizer, rendered.image, rendered.bounds, "tamil")
    assert (result.texts, result.warning_code) == (["Thank", "you", "20471"], None)


def test_unsupported_script_gives_a_warning_code_and_keeps_the_digits(recognizer):
    rendered = RenderedPage(600, 70).line(20, 20, 28, ["20471", "שלום", "ישראל", "משפחה", "ברוכים"])
    result = read_boxes(recognizer, rendered.image, rendered.bounds, "hebrew")
    assert (result.texts[0], result.warning_code) == ("20471", "unsupported_script")


@pytest.mark.parametrize(
    ("device", "has_cuda", "expects_cuda"), [("gpu", True, True), ("gpu", False, False), ("cpu", True, False)]
)
def test_rapidocr_uses_cuda_only_on_a_gpu_with_its_provider(monkeypatch, device, has_cuda, expects_cuda):
    def open_cpu_session(graph, options, providers):
        is_int8 = b"DynamicQuantizeMatMul" in graph
        sessions.append((providers[0] != "CPUExecutionProvider" and providers[0][0], is_int8))
        return open_real_session(graph, options, providers=["CPUExecutionProvider"])

    runtime, sessions = onnx_session.onnxruntime, []
    open_real_session = runtime.InferenceSession
    monkeypatch.setattr(runtime, "InferenceSession", open_cpu_session)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider"] * has_cuda)
    adapter = load_recognizer("rapidocr", 1, device)
    assert sessions[-1] == (("CUDAExecutionProvider", False) if expects_cuda else (False, True))
    crops = [render_lines([word])[12:60, :width] for word, width in (("Invoice", 400), ("due", 90), ("181.51", 120))]
    texts = ["".join(span.text for span in spans if span.text != " ") for spans in adapter(crops, None)]
    assert texts == ["Invoice", "due", "181.51"]


@pytest.mark.slow
def test_rapidocr_graph_is_cached_and_loads_without_a_writable_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_recognizer("rapidocr")
    [path] = tmp_path.glob("east/graphs/*")
    modification_time = path.stat().st_mtime_ns
    load_recognizer("rapidocr")
    assert path.stat().st_mtime_ns == modification_time
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # a file, below which no directory can be created
    assert load_recognizer("rapidocr")([render_lines(["7"])[12:60, :60]], None)[0][0].text == "7"


@pytest.mark.parametrize("languages", ["xyz", "eng+xyz"])
def test_missing_tesseract_language_names_its_package(languages, capfd):
    require_executable("tesseract")
    with pytest.raises(EastError, match="apt install tesseract-ocr-xyz"):
        load_recognizer(f"tesseract:{languages}")
    assert capfd.readouterr().err == ""
