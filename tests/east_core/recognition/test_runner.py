"""The recognizer protocol, as a plug-in author sees it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from east_core import Detector, ErrorCode, FileError
from east_core.detection.result_schema import rows_to_table
from east_core.recognition import runner
from east_core.recognition.runner import RecognitionRunner
from tests.support import ROOT
from tests.support.pages import WORDS, RenderedPage, encode_pil_image

RECEIPT = ROOT / "examples/receipt.jpg"
CROP = np.zeros((48, 100, 3), np.uint8)


class IndexRecognizer:
    """Reads each crop as its index, apart from the second, which it reads as empty."""

    crop_height = 20

    def __init__(self):
        self.calls = []

    def __call__(self, crops, script):
        self.calls.append((crops, script))
        return [("" if index == 1 else str(index), np.float32(0.25)) for index in range(len(crops))]


def test_recognizer_gets_a_page_in_one_call_and_its_texts_reach_the_row():
    recognizer = IndexRecognizer()
    [page] = Detector(recognizer=recognizer, crop_height=99).detect(RECEIPT)
    [(crops, script)] = recognizer.calls
    assert (len(crops), script) == (len(page.quads), page.script)
    assert {(crop.shape[0], crop.shape[2], crop.dtype.name) for crop in crops} == {(20, 3, "uint8")}

    row = json.loads(json.dumps(page.row()))
    assert [detection["text"] for detection in row["detections"]] == page.texts
    assert {detection["text_score"] for detection in row["detections"]} == {0.25}
    assert row["text"].split() == [str(index) for index in range(len(crops)) if index != 1]
    assert (row["text_score"], row["text_source"], row["warning_code"]) == (0.25, "recognizer", "low_text_score")
    [stored_row] = rows_to_table([row]).to_pylist()
    assert (stored_row["text"], stored_row["detections"][0]["text"]) == (row["text"], "0")


def test_blank_page_has_empty_text_without_a_call():
    recognizer = IndexRecognizer()
    [row] = Detector(recognizer=recognizer).rows(np.full((64, 64, 3), 255, np.uint8))
    assert (row["text"], recognizer.calls) == ("", [])


def test_rows_have_no_text_fields_without_a_recognizer():
    [row] = Detector().rows(RECEIPT)
    assert not {"text", "text_score"} & {*row, *row["detections"][0]}


def test_crops_beyond_the_memory_bound_are_split_over_calls(monkeypatch):
    monkeypatch.setattr(runner, "MAX_BYTES_PER_CALL", 2 * CROP.nbytes)
    recognizer = IndexRecognizer()
    recognitions = RecognitionRunner(recognizer).recognize_words([CROP] * 5, None)
    assert [text for text, _ in recognitions] == ["0", "", "0", "", "0"]


def test_calls_are_serialized_unless_the_recognizer_is_thread_safe():
    def call_concurrently(thread_safe, timeout_s):
        barrier = threading.Barrier(2, timeout=timeout_s)

        def recognize(crops, script):
            barrier.wait()
            return [("a", 1)]

        recognize.thread_safe = thread_safe
        with ThreadPoolExecutor(2) as executor:
            return list(executor.map(RecognitionRunner(recognize).recognize_words, [[CROP]] * 2, [None] * 2))

    assert len(call_concurrently(thread_safe=True, timeout_s=120)) == 2
    with pytest.raises(FileError, match="BrokenBarrierError"):
        call_concurrently(thread_safe=False, timeout_s=0.2)


def test_whitespace_in_a_text_is_normalized():
    assert RecognitionRunner(lambda crops, script: [[" a\n b\f", 1]]).recognize_words([CROP], None) == [("a b", 1)]


@pytest.mark.parametrize(
    "results", [None, [], [("a", 1)] * 2, ["ab"], [("a", 95)], [("a", float("nan"))], [(None, 0.5)], [(0.5, "a")]]
)
def test_invalid_results_are_rejected(results):
    with pytest.raises(FileError, match="the recognizer returned"):
        RecognitionRunner(lambda crops, script: results).recognize_words([CROP], None)


@pytest.mark.parametrize("results", [[None], [("a", 1)], [[("a", 95, 0, 1)]], [[("a", 1)]]])
def test_invalid_spans_are_rejected(results):
    with pytest.raises(FileError, match="the recognizer returned"):
        RecognitionRunner(lambda crops, script: results).recognize_lines([CROP], None)


def test_exception_of_a_recognizer_fails_one_page():
    def recognize(crops, script):
        if len(crops) != 3:
            raise RuntimeError("out of\nmemory")
        return [("word", 1)] * 3

    good, bad = (RenderedPage(420, 120).line(20, 40, 32, WORDS[:count]).image for count in (3, 2))
    detector = Detector(recognizer=recognize)
    rows = list(detector.rows(encode_pil_image(good, "TIFF", save_all=True, append_images=[bad, good])))
    assert [row["error_code"] for row in rows] == [None, "recognizer_failed", None]
    assert rows[1]["error"] == "the recognizer raised RuntimeError: out of memory"
    assert rows[2]["text"] == "word word word"
    assert [row["error_code"] for row in detector.rows(bad)] == [ErrorCode.RECOGNIZER_FAILED]


PLUGIN_SOURCE = """
def create():
    return lambda crops, script: [("word", 0.5)] * len(crops)

def create_nothing():
    return None

def recognize(crops, script):
    return []
"""


def test_cli_imports_a_factory_from_the_working_directory(east):
    Path("my_recognizer.py").write_text(PLUGIN_SOURCE)
    result = east("detect", RECEIPT, "--recognizer", "my_recognizer:create")
    assert set(json.loads(result.stdout)["text"].split()) == {"word"}


@pytest.mark.slow
def test_batch_adds_text_and_validates_the_name_before_overwriting(east, ray_cluster, tmp_path):
    import pyarrow.dataset

    arguments = ["batch", RECEIPT, "-o", tmp_path / "output"]
    assert east(*arguments, "--recognizer", f"{__name__}:IndexRecognizer").exit_code == 0
    assert "recognizer was" in east(*arguments).stderr
    assert "is unknown" in east(*arguments, "--overwrite", "--recognizer", "teseract").stderr
    [row] = pyarrow.dataset.dataset(tmp_path / "output").to_table().to_pylist()
    assert row["text"].split()[:2] == ["0", "2"]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("", "expected tesseract, rapidocr or MODULE:FACTORY"),
        ("teseract", "expected tesseract, rapidocr or MODULE:FACTORY"),
        ("absent_module:create", "No module named 'absent_module'"),
        ("my_recognizer.py:create", "cannot import"),
        ("my_recognizer:absent", "has no attribute 'absent'"),
        ("my_recognizer:recognize", "without arguments"),
        ("my_recognizer:create_nothing", "returned NoneType"),
    ],
)
def test_invalid_name_is_a_one_line_error(east, name, expected_message):
    Path("my_recognizer.py").write_text(PLUGIN_SOURCE)
    result = east("detect", RECEIPT, "--recognizer", name)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, expected_message in line) == (1, True), line
