"""Load the orientation classifier for the same runtime and device as the detector's engine."""

from pathlib import Path

import numpy as np

from east_core.detection.engines import Engine
from east_core.errors import EastError
from east_core.layout.word_votes import PatchClassifier
from east_core.model.directory import Model
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, PATCHES_INPUT_NAME, find_orientation_directory


def create_patch_classifier(model: Model, engine: Engine) -> PatchClassifier:
    """Return a thread-safe classifier: the one in `model`'s directory if there is one, otherwise the bundled one.

    Raises:
        EastError: The classifier's file is missing or invalid.
    """
    directory = find_orientation_directory(model.path)
    if (device := getattr(engine, "device", None)) is None:
        return _open_onnx_classifier(directory / ORIENTATION_GRAPH_FILE)
    from east_core.detection.engines.batched_module import BatchedModule
    from east_core.model.orientation_network import load_orientation_network

    return BatchedModule(load_orientation_network(directory), device)


def _open_onnx_classifier(path: Path) -> PatchClassifier:
    from east_core.model.onnx_session import open_session

    try:
        session = open_session(path, threads=1)  # a run takes less than a millisecond: too short to share
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
        raise EastError(f"{path}: missing, or not the ONNX graph of an orientation classifier") from error

    def classify(patches: np.ndarray) -> np.ndarray:
        return session.run(None, {PATCHES_INPUT_NAME: patches})[0]

    return classify
