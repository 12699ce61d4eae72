"""Calls a recognizer on a page's crops and validates what it returns."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from numbers import Real

import numpy as np

from east_core.errors import EastError
from east_core.recognition.loading import load_recognizer
from east_core.recognition.protocol import DEFAULT_CROP_HEIGHT, DEFAULT_CROP_MARGIN, Recognition, Recognizer

MAX_BYTES_PER_CALL = 64 << 20  # of crop pixels: about 2,500 words


class RecognitionRunner:
    """Makes a `Recognizer` safe to call from several threads, with bounded memory.

    Args:
        recognizer: A recognizer, or its name for `load_recognizer`.
        threads: Passed to `load_recognizer`.
    """

    def __init__(self, recognizer: str | Recognizer, threads: int | None = None) -> None:
        if isinstance(recognizer, str):
            recognizer = load_recognizer(recognizer, threads)
        if not callable(recognizer):
            raise EastError(f"recognizer must be a name or a callable, got {type(recognizer).__name__}")
        self._recognizer = recognizer
        self._lock = nullcontext() if getattr(recognizer, "thread_safe", False) else threading.Lock()
        self.crop_height: int = getattr(recognizer, "crop_height", DEFAULT_CROP_HEIGHT)
        self.crop_margin: float = getattr(recognizer, "crop_margin", DEFAULT_CROP_MARGIN)

    def recognize_crops(self, crops: Iterable[np.ndarray], script: str | None) -> tuple[list[str], np.ndarray]:
        """Return the N texts of one page's `crops` and their (N,) float32 scores.

        The recognizer is called once, unless there are no crops or they exceed `MAX_BYTES_PER_CALL`.

        Raises:
            EastError: The recognizer does not return one (text, score) pair for each crop.
        """
        recognitions: list[Recognition] = []
        for batch in _iter_batches(crops):
            with self._lock:
                results = self._recognizer(batch, script)
                results = list(results) if isinstance(results, Iterable) else []  # a generator also needs the lock
            if len(results) != len(batch):
                raise EastError(f"the recognizer returned {len(results)} results for {len(batch)} crops")
            recognitions += map(_validate_recognition, results)
        return [text for text, _ in recognitions], np.array([score for _, score in recognitions], np.float32)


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
    raise EastError(f"the recognizer returned {result!r:.80}; expected (text, score) with a score from 0 to 1")
