"""The EAST text detector: `Detector().detect("photo.jpg")` finds the words in a file."""

from importlib import import_module
from typing import TYPE_CHECKING

from east_core.installation import explain_missing_dependency

if TYPE_CHECKING:
    from east_core.detection.batch_detector import BatchDetector
    from east_core.detection.detector import Detector
    from east_core.detection.options import Options
    from east_core.detection.page import Page
    from east_core.detection.result_schema import RESULT_SCHEMA
    from east_core.errors import EastError, ErrorCode, FileError
    from east_core.formats.documents import build_document
    from east_core.imaging.limits import Limits
    from east_core.recognition.protocol import Recognizer

__all__ = [
    "RESULT_SCHEMA",
    "BatchDetector",
    "Detector",
    "EastError",
    "ErrorCode",
    "FileError",
    "Limits",
    "Options",
    "Page",
    "Recognizer",
    "build_document",
]

_MODULES = {
    "BatchDetector": "detection.batch_detector",
    "Detector": "detection.detector",
    "Limits": "imaging.limits",
    "Options": "detection.options",
    "Page": "detection.page",
    "RESULT_SCHEMA": "detection.result_schema",
    "Recognizer": "recognition.protocol",
    "build_document": "formats.documents",
    "EastError": "errors",
    "ErrorCode": "errors",
    "FileError": "errors",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name on first access: numba and OpenCV are slow to import, and only detection needs them."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with explain_missing_dependency(name):
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
