"""An engine and an orientation classifier that replay recorded outputs, so that only the host's work remains."""

import functools
import os
import pickle
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from east_core.detection.engines.padding import pad_image, select_bucket_shape
from east_core.geometry.cells import Cells

RECORDING_VARIABLE = "EAST_BENCHMARK_RECORDING"

# Python imports `sitecustomize` in every process, so this reaches Ray's workers without a hook in the product.
_SITECUSTOMIZE = """
import importlib, sys, types

def get_replacement(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module("benchmarks.recorded_engine"), name)

for name in ("east_core.detection.engines.torch_engine", "east_core.detection.engines.patch_classifier"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__getattr__ = get_replacement
"""


def record_outputs(files: Sequence[Path], directory: Path) -> dict[str, str]:
    """Record the networks' outputs for `files`, and return the environment in which `--engine torch` replays them."""
    from east_core.detection import detector

    recording: dict[object, Any] = {}

    def add_recording(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda array, *arguments: recording.setdefault(_compute_key(array), function(array, *arguments))

    create_classifier = detector.create_patch_classifier
    with mock.patch.object(detector, "create_patch_classifier", lambda *args: add_recording(create_classifier(*args))):
        recorder = detector.Detector(engine="onnx")
    with mock.patch.object(recorder.engine, "find_cells", add_recording(recorder.engine.find_cells)):
        recorder.warm_up()
        for file in files:
            recorder.detect(file)
    (directory / "recording.pickle").write_bytes(pickle.dumps(recording))
    (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    python_path = os.pathsep.join(map(str, (directory, Path(__file__).parents[1])))
    return {RECORDING_VARIABLE: str(directory / "recording.pickle"), "PYTHONPATH": python_path}


class TorchEngine:
    """Pads each image as the real engine does, and then returns its recorded cells."""

    name, concurrency, calls, batches = "torch", 2, 0, 0

    def __init__(self, *_: object) -> None:
        self._recording = _load_recording()

    def find_cells(self, pixels: np.ndarray, threshold: float) -> Cells:
        pad_image(pixels, np.empty((*select_bucket_shape(*pixels.shape[:2]), 3), np.uint8))
        return self._recording[_compute_key(pixels)]


def create_patch_classifier(*_: object) -> Callable[[np.ndarray], np.ndarray]:
    """Return a classifier that looks up the recorded logits of its patches."""
    return lambda patches: _load_recording()[_compute_key(patches)].copy()


@functools.cache
def _load_recording() -> dict[object, Any]:
    return pickle.loads(Path(os.environ[RECORDING_VARIABLE]).read_bytes())


def _compute_key(array: np.ndarray) -> tuple[tuple[int, ...], int]:
    """Identify an input by its shape and the checksum of about 500 of its values."""
    return array.shape, zlib.crc32(array.flat[:: array.size // 500 | 1])
