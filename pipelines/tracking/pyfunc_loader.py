"""The loader module of a logged MLflow model.

A copy of this file is stored in each model and runs where east may not be installed. It therefore uses only the public
API of `east_core`, and imports nothing from `pipelines`.
"""

import atexit
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SOURCE_ARCHIVE = "east_core.zip"


class PyfuncDetector:
    """The object behind `mlflow.pyfunc.load_model`."""

    def __init__(self, model_directory: str) -> None:
        from east_core import Detector

        self.detector = Detector(Path(model_directory))

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Detect the words in files.

        Args:
            model_input: A DataFrame whose column `image` has the bytes of one image or PDF file in each row.
            params: Detection options.

        Returns:
            A DataFrame with the same index, whose column `pages` has each file's list of result rows, and whose
            column `box_count` has their number of detections. An unreadable file has one error row.
        """
        import pandas as pd

        # `bytes` rejects a string, which the detector would open as a path on the server.
        pages = [list(self.detector.rows(bytes(image), **(params or {}))) for image in model_input["image"]]
        box_counts = [sum(len(row["detections"]) for row in rows) for rows in pages]
        return pd.DataFrame({"pages": pd.Series(pages, index=model_input.index, dtype=object), "box_count": box_counts})


def _load_pyfunc(model_directory: str) -> PyfuncDetector:
    """Load the model, with the installed `east_core` or else with the stored copy. MLflow calls this name."""
    if find_spec("east_core") is None:
        source_directory = tempfile.mkdtemp(prefix="east-")
        atexit.register(shutil.rmtree, source_directory, ignore_errors=True)
        shutil.unpack_archive(Path(model_directory, SOURCE_ARCHIVE), source_directory)
        sys.path.append(source_directory)
    return PyfuncDetector(model_directory)
