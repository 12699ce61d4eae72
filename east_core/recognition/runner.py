"""Calls a recognizer on a page's crops and validates what it returns."""

import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import nullcontext
from numbers import Real

import numpy as np

from east_core.devices import Device
from east_core.errors import EastError, ErrorCode, FileError
from east_core.recognition.loading import load_recognizer
from east_core.recognition.protocol import DEFAULT_CROP_HEIGHT, DEFAULT_CROP_MARGIN, Recognition, Recognizer, TextSpan

MAX_BYTES_PER_CALL = 64 << 20  # of crop pixels: about 2,500 words


class RecognitionRunner:
    """Makes a `Recognizer` safe to call from several threads, with bounded memory.

    Args:
        recognizer: A recognizer, or its name for `load_recognizer`.
        threads, device: Passed to `load_recognizer`.
    """

    def __init__(self, recognizer: str | Recognizer, threads: int | None = None, device: Device = "cpu") -> None:
        if isinstance(recognizer, str):
            recognizer = load_recognizer(recognizer, threads, device)
        if not callable(recognizer):
            raise EastError(f"recognizer must be a name or a callable, got {type(recognizer).__name__}")
        self._recognizer = recognizer
        self._lock = nullcontext() if getattr(recognizer, "thread_safe", False) else threading.Lock()
        self.crop_height: int = getattr(recognizer, "crop_height", DEFAULT_CROP_HEIGHT)
        self.crop_margin: float = getattr(recognizer, "crop_margin", DEFAULT_CROP_MARGIN)
        self.reads_lines: bool = getattr(recognizer, "reads_lines", False)
        self._scripts: Container[str] | None = getattr(recognizer, "scripts", None)

    def can_read(self, script: str | None) -> bool:
        """Return False if the recognizer declares its scripts, and `script` is another."""
        return script is None or self._scripts is None or script in self._scripts

    def recognize_words(self, crops: Iterable[np.ndarray], script: str | None) -> list[Recognition]:
        """Return the (text, score) of each crop, from a recognizer without `reads_lines`. Raises FileError."""
        return [_validate_recognition(result) for result in self._iter_results(crops, script)]

    def recognize_lines(self, crops: Iterable[np.ndarray], script: str | None) -> list[list[TextSpan]]:
        """Return the spans of each crop, from a recognizer with `reads_lines`. Raises FileError."""
        return [_validate_spans(result) for result in self._iter_results(crops, script)]

    def _iter_results(self, crops: Iterable[np.ndarray], script: str | None) -> Iterator[object]:
        """Call the recognizer once, unless there are no crops or they exceed `MAX_BYTES_PER_CALL`."""
        for batch in _iter_batches(crops):
            try:
                with self._lock:
                    results = self._recognizer(batch, script)
                    result_list = list(results) if isinstance(results, Iterable) else []  # a generator needs the lock
            except Exception as error:
                raise _make_error(f"raised {type(error).__name__}: {' '.join(str(error).split()):.300}") from error
            if len(result_list) != len(batch):
                raise _make_error(f"returned {len(result_list)} results for {len(batch)} crops")
            yield from result_list


def _iter_batches(crops: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Yield consecutive crops in lists that end once they reach `MAX_BYTES_PER_CALL`."""
    batch, byte_count = [], 0
    for crop in crops:
        batch.append(crop)
        byte_count += crop.nbytes
        if byte_count >= MAX_BYTES_PER_CALL:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def _validate_recognition(result: object) -> Recognition:
    """Return `result` with its whitespace normalized to single spaces, so that a text never spans lines."""
    match result:
        case (str() as text, Real() as score) if 0 <= float(score) <= 1:
            return " ".join(text.split()), float(score)
    raise _make_error(f"returned {result!r:.80}; expected (text, score) with a score from 0 to 1")


def _validate_spans(result: object) -> list[TextSpan]:
    if not isinstance(result, list | tuple):
        raise _make_error(f"returned {result!r:.80}; expected a list of spans")
    spans = []
    for span in result:
        match span:
            case (str() as text, Real() as score, Real() as left, Real() as right) if 0 <= float(score) <= 1:
                if text:
                    spans.append(TextSpan(" ".join(text.split()) or " ", float(score), float(left), float(right)))
            case _:
                raise _make_error(
                    f"returned {span!r:.80}; expected (text, score, left, right) with a score from 0 to 1"
                )
    return spans


def _make_error(cause: str) -> FileError:
    return FileError(ErrorCode.RECOGNIZER_FAILED, f"the recognizer {cause}")
