"""Adapter for the recognition model that the `rapidocr` package bundles."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np

from east_core.concurrency import map_with_prefetch
from east_core.errors import EastError
from east_core.recognition.protocol import Recognition
from east_core.recognition.unsupported_script import keep_confident_texts

_MODEL_FILE = "models/PP-OCRv6_rec_small.onnx"
_INSTALL_HINT = "run `pip install 'rapidocr~=3.10.0'`"
_INPUT_HEIGHT = 48  # of the model
_MIN_INPUT_WIDTH = 32  # RapidOCR's default pads every crop to 320, which suits lines and not words
_MAX_INPUT_WIDTH = 4800  # the memory of the model's attention layers is quadratic in the width
_SUPPORTED_SCRIPTS = (None, "latin", "greek", "cjk")


class RapidOcrRecognizer:
    """Reads Latin, Greek, Chinese and Japanese text on the CPU. It never downloads a model.

    Args:
        threads: Crops that one call reads in parallel; by default, the number of available CPUs.

    Raises:
        EastError: The `rapidocr` package or its bundled model is missing.
    """

    crop_height = _INPUT_HEIGHT
    crop_margin = 0.2
    thread_safe = True

    def __init__(self, threads: int | None = None) -> None:
        import_module("east_core.model.onnx_session")  # loads ONNX Runtime with telemetry disabled
        try:
            import rapidocr
        except ModuleNotFoundError as error:
            raise EastError(f"the rapidocr recognizer is not installed; {_INSTALL_HINT}") from error
        model_path = Path(rapidocr.__file__).parent / _MODEL_FILE
        if not model_path.is_file():
            raise EastError(f"{model_path} does not exist; {_INSTALL_HINT}")
        self._threads = threads
        self._pipeline = rapidocr.RapidOCR(
            params={
                "Global.log_level": "critical",
                "EngineConfig.onnxruntime.intra_op_num_threads": 1,
                "Rec.model_path": str(model_path),  # without a path, RapidOCR may download the model
                "Rec.rec_img_shape": [3, _INPUT_HEIGHT, _MIN_INPUT_WIDTH],
            }
        )
        self._read_crop(np.zeros((_INPUT_HEIGHT, _MIN_INPUT_WIDTH, 3), np.uint8))  # loads the model

    def __call__(self, crops: Sequence[np.ndarray], script: str | None) -> list[Recognition]:
        recognitions = list(map_with_prefetch(self._read_crop, crops, self._threads))
        if script in _SUPPORTED_SCRIPTS:
            return recognitions
        return keep_confident_texts(recognitions, f"rapidocr cannot read {script} text; use --recognizer tesseract")

    def _read_crop(self, crop: np.ndarray) -> Recognition:
        """Run the model on one crop. A batch is no faster on a CPU, and its padding would affect the result."""
        if crop.shape[1] * _INPUT_HEIGHT > _MAX_INPUT_WIDTH * crop.shape[0]:
            crop = cv2.resize(crop, (_MAX_INPUT_WIDTH, _INPUT_HEIGHT), interpolation=cv2.INTER_AREA)
        output = self._pipeline.recognize_txt([cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)])
        return (output.txts or [""])[0].strip(), output.scores[0]
