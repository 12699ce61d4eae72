"""The bundled adapters, with the real Tesseract and RapidOCR."""

import functools
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from east_core import Detector, EastError
from east_core.recognition.loading import load_recognizer
from tests.support import require_executable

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
    assert page.text == "\n".join(LINES)
    assert page.text_scores.min() > 0.5
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_page_gives_the_same_text(recognizer, quarter_turns):
    [page] = Detector(recognizer=recognizer).detect(np.rot90(render_lines(LINES), quarter_turns))
    assert page.text == "\n".join(LINES)


def test_threads_get_the_same_results(recognizer):
    crops = [render_lines([line]) for line in LINES]
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(functools.partial(recognizer, crops), [None] * 3))
    assert results == [recognizer(crops, None)] * 3


@pytest.mark.parametrize("width", [1, 48, 40_000])
def test_blank_crop_of_any_width_has_no_confident_text(recognizer, width):
    [(text, score)] = recognizer([np.full((48, width, 3), 255, np.uint8)], None)
    assert not text or score < 0.5


def test_unsupported_script_keeps_only_confident_texts(recognizer, caplog):
    noise = np.random.default_rng(0).integers(0, 2, (6, 25, 1), np.uint8).repeat(8, 0).repeat(8, 1).repeat(3, 2) * 255
    [(number, _), unreadable] = recognizer([render_lines(["20471"])[10:60, :130], noise], "tamil")
    assert (number, unreadable) == ("20471", ("", 0.0))
    assert "tamil text" in caplog.text


@pytest.mark.parametrize("languages", ["xyz", "eng+xyz"])
def test_missing_tesseract_language_names_its_package(languages, capfd):
    require_executable("tesseract")
    with pytest.raises(EastError, match="apt install tesseract-ocr-xyz"):
        load_recognizer(f"tesseract:{languages}")
    assert capfd.readouterr().err == ""
