"""Adapter for the recognition model that the `rapidocr` package bundles."""

import math
import statistics
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from east_core.concurrency import map_with_prefetch
from east_core.devices import Device
from east_core.errors import EastError
from east_core.model.onnx_session import has_cuda_provider, open_session
from east_core.recognition.protocol import TextSpan
from east_core.scripts import detect_script

_MODEL_FILE = "models/PP-OCRv6_rec_small.onnx"
_INSTALL_HINT = "run `pip install 'rapidocr~=3.10.0' onnx`"

_FULL_HEIGHT = 48  # the model's training size
_REDUCED_HEIGHT = 32
_TRIMMED_ROW_COUNT = 4  # of the margin, above and below, before a crop is reduced
_MIN_REDUCED_SCORE = 0.65  # a crop with a less certain character is read again at full height
_MIN_LINE_SCORE = 0.5  # as in RapidOCR; such a line is noise
_COLUMN_WIDTH = 8  # input pixels for each output column
_MIN_INPUT_WIDTH = 32
_MAX_INPUT_WIDTH = 4800  # the memory of the model's attention layers is quadratic in the width
_CUDA_WIDTH_STEP = 160  # cuDNN plans each new input shape
_CUDA_BATCH_WIDTH = 9600  # summed over a batch

_MIN_SPACE_PROBABILITY = 0.01
_MIN_DECIMAL_POINT_PROBABILITY = 0.1
_FULLWIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # the model also emits these in Latin text


class RapidOcrRecognizer:
    """Reads Latin, Greek, Chinese and Japanese text. It never downloads a model.

    Most lines read as well without their margin and at a reduced height, which takes half the time.

    Args:
        threads: Crops that one call reads in parallel on the CPU; by default, the number of available CPUs.
        device: "gpu" selects ONNX Runtime's CUDA provider if that is installed. The CPU runs an int8 graph.

    Raises:
        EastError: The `rapidocr` package or its bundled model is missing.
    """

    crop_height = _FULL_HEIGHT
    crop_margin = 0.15
    thread_safe = True
    reads_lines = True
    scripts = frozenset(["latin", "greek", "cjk"])

    def __init__(self, threads: int | None = None, device: Device = "cpu") -> None:
        model_path = _find_model()
        from east_core.recognition.rapidocr_graph import load_graph  # imports onnx, which `_find_model` checks for

        use_cuda = device == "gpu" and has_cuda_provider()
        self._session = open_session(load_graph(model_path, is_int8=not use_cuda), threads=1, use_cuda=use_cuda)
        self._threads = 1 if use_cuda else threads
        # On a CPU, a batch is no faster than its crops one by one.
        self._width_step, self._batch_width = (_CUDA_WIDTH_STEP, _CUDA_BATCH_WIDTH) if use_cuda else (_COLUMN_WIDTH, 0)
        characters = self._session.get_modelmeta().custom_metadata_map["character"].splitlines()
        self._alphabet = ["", *characters, " "]  # class 0 is CTC's blank
        self._point_label = self._alphabet.index(".")

    def __call__(self, crops: Sequence[np.ndarray], script: str | None) -> list[list[TextSpan]]:
        lines = self._read_crops([crop[_TRIMMED_ROW_COUNT:-_TRIMMED_ROW_COUNT] for crop in crops], _REDUCED_HEIGHT)
        uncertain = [index for index, spans in enumerate(lines) if _find_min_score(spans) < _MIN_REDUCED_SCORE]
        for index, spans in zip(uncertain, self._read_crops([crops[i] for i in uncertain], _FULL_HEIGHT), strict=True):
            lines[index] = max(spans, lines[index], key=_average_letter_score)
            if statistics.fmean([span.score for span in lines[index] if span.text != " "] or [0.0]) < _MIN_LINE_SCORE:
                lines[index] = []
        return lines

    def _read_crops(self, crops: list[np.ndarray], height: int) -> list[list[TextSpan]]:
        """Return the spans of each crop, read at `height` in batches of equal padded width."""
        padded_widths = np.array([_compute_input_width(crop, height, self._width_step) for crop in crops])
        batches = []
        for width in np.unique(padded_widths).tolist():
            indices, batch_size = np.flatnonzero(padded_widths == width).tolist(), max(1, self._batch_width // width)
            batches += [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]

        def read_batch(batch: list[int]) -> list[list[TextSpan]]:
            return self._run_model([crops[index] for index in batch], height, padded_widths[batch[0]])

        lines: dict[int, list[TextSpan]] = {}
        for batch, batch_lines in zip(batches, map_with_prefetch(read_batch, batches, self._threads), strict=True):
            lines.update(zip(batch, batch_lines, strict=True))
        return [lines[index] for index in range(len(crops))]

    def _run_model(self, crops: list[np.ndarray], height: int, padded_width: int) -> list[list[TextSpan]]:
        inputs, column_widths = np.zeros((len(crops), 3, height, padded_width), np.float32), []
        for crop, crop_input in zip(crops, inputs, strict=True):
            width = _compute_input_width(crop, height, _COLUMN_WIDTH)
            bgr = cv2.resize(crop, (width, height))[..., ::-1]
            crop_input[..., :width] = bgr.transpose(2, 0, 1) / np.float32(127.5) - 1
            column_widths.append(_COLUMN_WIDTH * crop.shape[1] / width)
        [probabilities] = self._session.run(None, {"x": inputs})
        return list(map(self._decode_columns, probabilities, column_widths))

    def _decode_columns(self, probabilities: np.ndarray, column_width: float) -> list[TextSpan]:
        """Decode (columns, classes) CTC probabilities greedily."""
        spans: list[TextSpan] = []
        previous_end = end = 0
        for label, columns in groupby(probabilities.argmax(1).tolist()):
            start, end = end, end + len(list(columns))
            if not (character := self._alphabet[label].strip()):
                continue
            score = min(1.0, float(probabilities[start:end, label].max()))
            span = TextSpan(character, score, start * column_width, end * column_width)
            if spans:
                spans += self._decode_gap(probabilities[previous_end - 1 : start + 1], spans[-1], span)
            spans.append(span)
            previous_end = end
        if detect_script("".join(span.text for span in spans)) == "cjk":
            return spans
        return [span._replace(text=span.text.translate(_FULLWIDTH_TO_ASCII)) for span in spans]

    def _decode_gap(self, probabilities: np.ndarray, before: TextSpan, after: TextSpan) -> list[TextSpan]:
        """Return the faint decimal point or the possible space between two characters, scored by its probability."""
        point_probability = min(1.0, float(probabilities[:, self._point_label].sum()))
        if before.text.isdigit() and after.text.isdigit() and point_probability >= _MIN_DECIMAL_POINT_PROBABILITY:
            return [TextSpan(".", point_probability, before.right, after.left)]
        space_probability = min(1.0, float(probabilities[:, -1].max()))
        if space_probability >= _MIN_SPACE_PROBABILITY:
            return [TextSpan(" ", space_probability, before.right, after.left)]
        return []


def _find_min_score(spans: list[TextSpan]) -> float:
    return min((span.score for span in spans if span.text != " "), default=0.0)


def _average_letter_score(spans: list[TextSpan]) -> float:
    """Return the mean score of the letters and digits, so that a reading does not win by omitting punctuation."""
    return statistics.fmean([span.score for span in spans if span.text.isalnum()] or [0.0])


def _compute_input_width(crop: np.ndarray, height: int, step: int) -> int:
    """Return the width of `crop` at `height`, rounded up to a multiple of `step`."""
    width = min(max(crop.shape[1] * height / crop.shape[0], _MIN_INPUT_WIDTH), _MAX_INPUT_WIDTH)
    return math.ceil(width / step) * step


def _find_model() -> Path:
    """Return the path of the float model, without importing `rapidocr`."""
    if (package := find_spec("rapidocr")) is None or package.origin is None or find_spec("onnx") is None:
        raise EastError(f"the rapidocr recognizer is not installed; {_INSTALL_HINT}")
    if not (path := Path(package.origin).parent / _MODEL_FILE).is_file():
        raise EastError(f"{path} does not exist; {_INSTALL_HINT}")
    return path
