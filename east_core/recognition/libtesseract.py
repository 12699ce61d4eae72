"""Bindings to Tesseract's C API. The `tesseract` program would load its models again for every call."""

import ctypes
import ctypes.util
import functools
import itertools
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_void_p

import numpy as np

from east_core.errors import EastError
from east_core.recognition.protocol import TextSpan

_SINGLE_LINE_MODE = 7  # `--psm 7`; it also reads single words more accurately than the word modes do
_TSV_COLUMN_COUNT = 12
_SIGNATURES = {  # function name: (result type, argument types)
    "TessBaseAPICreate": (c_void_p, []),
    "TessBaseAPIDelete": (None, [c_void_p]),
    "TessBaseAPIInit3": (c_int, [c_void_p, c_char_p, c_char_p]),
    "TessBaseAPIGetAvailableLanguagesAsVector": (POINTER(c_char_p), [c_void_p]),
    "TessBaseAPISetVariable": (c_int, [c_void_p, c_char_p, c_char_p]),
    "TessBaseAPISetPageSegMode": (None, [c_void_p, c_int]),
    "TessBaseAPISetImage": (None, [c_void_p, c_char_p, c_int, c_int, c_int, c_int]),
    "TessBaseAPIGetTsvText": (c_void_p, [c_void_p, c_int]),
    "TessDeleteText": (None, [c_void_p]),
    "TessDeleteTextArray": (None, [POINTER(c_char_p)]),
}


class TesseractSession:
    """A Tesseract instance with its language models loaded. Only one thread may use it at a time.

    Args:
        languages: The names of the models, such as ("deu", "eng"). Those that are not installed are ignored.

    Raises:
        EastError: Tesseract is not installed.
    """

    def __init__(self, languages: tuple[str, ...]) -> None:
        self._library = library = _load_library()
        self._handle = library.TessBaseAPICreate()
        weakref.finalize(self, library.TessBaseAPIDelete, self._handle)
        library.TessBaseAPISetVariable(self._handle, b"debug_file", os.devnull.encode())  # the default is stderr
        self._is_initialized = library.TessBaseAPIInit3(self._handle, None, "+".join(languages).encode()) == 0
        # By default, every line with a low score is read a second time with inverted gray levels.
        library.TessBaseAPISetVariable(self._handle, b"invert_threshold", b"0")

    def list_installed_languages(self) -> set[str]:
        """Return the names of the models in Tesseract's data directory; none if no requested model could be loaded."""
        if not self._is_initialized:
            return set()
        names = self._library.TessBaseAPIGetAvailableLanguagesAsVector(self._handle)
        languages = {name.decode() for name in itertools.takewhile(bool, names)}  # a null pointer ends the array
        self._library.TessDeleteTextArray(names)
        return languages

    def read_line(self, gray: np.ndarray) -> list[TextSpan]:
        """Return the words of dark text in an (H, W) uint8 image, in logical order, each followed by a space.

        Releases the GIL.
        """
        library, (height, width) = self._library, gray.shape
        library.TessBaseAPISetPageSegMode(self._handle, _SINGLE_LINE_MODE)
        library.TessBaseAPISetImage(self._handle, gray.tobytes(), width, height, 1, width)
        with _disable_openmp(library):
            text_pointer = library.TessBaseAPIGetTsvText(self._handle, 0)
        if not text_pointer:
            return []
        table = ctypes.string_at(text_pointer).decode()
        library.TessDeleteText(text_pointer)
        spans = []
        for row in table.split("\n")[:-1]:
            *_, left, _, word_width, _, confidence, text = row.split("\t", _TSV_COLUMN_COUNT - 1)
            if text.strip():  # the rows of the page, the block and the line have no text
                right = int(left) + int(word_width)
                spans.append(TextSpan(text, max(0, float(confidence)) / 100, int(left), right))
                spans.append(TextSpan(" ", 1, right, right))
        return spans


@functools.cache
def _load_library() -> ctypes.CDLL:
    if (path := ctypes.util.find_library("tesseract")) is None:
        raise EastError("Tesseract is not installed; run `apt install tesseract-ocr`, or your system's equivalent")
    library = ctypes.CDLL(path)
    for name, (result_type, argument_types) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result_type, argument_types
    return library


@contextmanager
def _disable_openmp(library: ctypes.CDLL) -> Iterator[None]:
    """Run the calling thread's OpenMP regions serially. Tesseract's four spinning threads only slow a busy machine."""
    if not hasattr(library, "omp_set_max_active_levels"):  # built without OpenMP
        yield
        return
    previous_levels = library.omp_get_max_active_levels()
    library.omp_set_max_active_levels(0)
    try:
        yield
    finally:
        library.omp_set_max_active_levels(previous_levels)
