"""Adapter for the Tesseract library that is installed on the system."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import cv2
import numpy as np

from east_core.concurrency import map_with_prefetch
from east_core.errors import EastError
from east_core.recognition.libtesseract import TesseractSession
from east_core.recognition.protocol import TextSpan

Languages = tuple[str, ...]  # Tesseract's model names

_ENGLISH: Languages = ("eng",)
_SCRIPT_LANGUAGES: dict[str | None, Languages] = {
    "arabic": ("ara",),
    "bengali": ("ben",),
    "cjk": ("chi_sim", "chi_tra", "jpn"),
    "cyrillic": ("rus",),
    "devanagari": ("hin",),
    "greek": ("ell",),
    "hangul": ("kor",),
    "hebrew": ("heb",),
    "tamil": ("tam",),
    "thai": ("tha",),
}


class TesseractRecognizer:
    """Reads crops with Tesseract, in this process. Each language's model is loaded once for each concurrent thread.

    Args:
        languages: Tesseract's language names joined by "+", such as "deu+eng". By default English, and on a page in
            another script also that script's installed languages.
        threads: Crops that one call reads in parallel; by default, the number of available CPUs.

    Raises:
        EastError: Tesseract or a requested language is not installed.
    """

    crop_height = 32
    crop_margin = 0.1
    thread_safe = True
    reads_lines = True

    def __init__(self, languages: str | None = None, threads: int | None = None) -> None:
        self._requested_languages = tuple(languages.split("+")) if languages else ()
        self._threads = threads
        self._idle_sessions: dict[Languages, list[TesseractSession]] = defaultdict(list)
        default_languages = self._requested_languages or _ENGLISH
        with self._acquire_session(default_languages) as session:
            self._installed_languages = session.list_installed_languages()
        if missing := [language for language in default_languages if language not in self._installed_languages]:
            raise EastError(f"Tesseract has no language {missing[0]!r}; {_format_install_hint(missing[0])}")
        # Requested languages apply to every page, and their scripts are unknown.
        self.scripts = None if languages else {"latin", *filter(self._find_installed_languages, _SCRIPT_LANGUAGES)}

    def __call__(self, crops: Sequence[np.ndarray], script: str | None) -> list[list[TextSpan]]:
        languages = self._requested_languages or self._find_installed_languages(script) + _ENGLISH
        return list(map_with_prefetch(partial(self._read_crop, languages), crops, self._threads))

    def _find_installed_languages(self, script: str | None) -> Languages:
        return tuple(name for name in _SCRIPT_LANGUAGES.get(script, ()) if name in self._installed_languages)

    def _read_crop(self, languages: Languages, crop: np.ndarray) -> list[TextSpan]:
        gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
        if np.median(gray) < gray.mean():  # the median is the background, so the text is lighter
            gray = 255 - gray
        with self._acquire_session(languages) as session:
            return session.read_line(gray)

    @contextmanager
    def _acquire_session(self, languages: Languages) -> Iterator[TesseractSession]:
        """Reserve an idle session for `languages`, or a new one if all are in use."""
        idle_sessions = self._idle_sessions[languages]
        try:
            session = idle_sessions.pop()
        except IndexError:
            session = TesseractSession(languages)
        try:
            yield session
        finally:
            idle_sessions.append(session)


def format_script_hint(script: str) -> str:
    """Return how a user gets a recognizer for `script`."""
    language = _SCRIPT_LANGUAGES.get(script, _ENGLISH)[0]
    return f"for --recognizer tesseract, {_format_install_hint(language)}"


def _format_install_hint(language: str) -> str:
    return f"run `apt install tesseract-ocr-{language.replace('_', '-')}`, or your system's equivalent"
