"""Reads the word boxes of a page: from a PDF's own text where that is valid, and otherwise with the recognizer."""

import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from east_core.errors import WarningCode
from east_core.geometry.quads import as_complex, compute_axes, compute_sizes
from east_core.imaging.document import TextLayer
from east_core.model.orientation import SCRIPTS
from east_core.postprocessing.crops import count_crop_pixels, iter_crops
from east_core.recognition.assignment import assign_words, split_words
from east_core.recognition.pdf_words import choose_font_samples, is_same_word, match_pdf_words
from east_core.recognition.protocol import Recognition, TextSource
from east_core.recognition.runner import RecognitionRunner
from east_core.recognition.strips import extend_strips, find_strips
from east_core.recognition.tesseract import format_script_hint
from east_core.scripts import detect_script

_MIN_PAGE_SCORE = 0.6
_MIN_WARNING_LENGTH = 10  # of all boxes, in text heights; less may be a few false detections
_MIN_CONFIDENT_SCORE = 0.9  # a model transcribes a script that it lacks with lower scores

_logger = logging.getLogger(__name__)


class PageText(NamedTuple):
    """The N texts and (N,) float32 scores of a page's boxes, and the row fields that describe them."""

    texts: list[str]
    scores: np.ndarray
    source: TextSource | None
    warning_code: WarningCode | None


@dataclass
class PageReader:
    """Reads one page."""

    runner: RecognitionRunner
    pixels: np.ndarray
    """(H, W, 3) uint8 RGB."""
    quads: np.ndarray
    """(N, 4, 2) words in reading order, with the first edge along the text."""
    cells: np.ndarray
    """(N,) the ascending label of each word's run of adjacent words."""
    script: str | None
    reserve_crop_pixels: Callable[[int], None]
    """Called with a pixel count before the crops are made. It raises FileError to reject them."""

    def read_text(self, text_layer: TextLayer | None = None) -> PageText:
        """Return the text of every box. Raises FileError if the recognizer fails."""
        box_count = len(self.quads)
        pdf_texts = self._read_pdf_texts(text_layer) if text_layer else {}
        recognitions = self._recognize_boxes([box for box in range(box_count) if box not in pdf_texts], self.script)
        texts, scores = [""] * box_count, np.zeros(box_count, np.float32)
        for box, text in pdf_texts.items():
            texts[box], scores[box] = text, 1
        for box, (text, score) in recognitions.items():
            texts[box], scores[box] = text, score
        source: TextSource | None = "pdf" if pdf_texts else None
        if any(text for text, _ in recognitions.values()):
            source = "mixed" if pdf_texts else "recognizer"
        return PageText(texts, scores, source, self._find_warning(scores))

    def _recognize_boxes(self, boxes: list[int], script: str | None) -> dict[int, Recognition]:
        """Return what the recognizer reads in `boxes`, which are ascending indices, by index."""
        if not boxes:
            return {}
        if self.runner.reads_lines:
            return self._recognize_lines(np.array(boxes), script)
        return dict(zip(boxes, self.runner.recognize_words(self._iter_crops(self.quads[boxes]), script), strict=True))

    def _recognize_lines(self, boxes: np.ndarray, script: str | None) -> dict[int, Recognition]:
        boxes = boxes[np.argsort(self._visual_ranks[boxes])]
        follows_other_box = np.diff(self._visual_ranks[boxes], prepend=-2) > 1
        starts_run = follows_other_box | (np.diff(self.cells[boxes], prepend=-1) != 0)
        strips, runs = find_strips(self.quads[boxes], np.cumsum(starts_run))
        strips = extend_strips(self.pixels, strips, self.quads)
        line_spans = self.runner.recognize_lines(self._iter_crops(strips), script)
        text_height = self.runner.crop_height / (1 + 2 * self.runner.crop_margin)  # in the crops' pixels
        (widths, heights), axes = compute_sizes(strips), as_complex(compute_axes(strips)[0])
        recognitions: dict[int, Recognition] = {}
        for strip, run, spans, axis, width, height in zip(strips, runs, line_spans, axes, widths, heights, strict=True):
            offsets = (as_complex(self.quads[boxes[run]] - strip[0]) * axis.conjugate()).real / width
            positions = (offsets / height + self.runner.crop_margin) * text_height
            words = split_words(spans, np.column_stack([positions.min(1), positions.max(1)]), text_height)
            recognitions |= {int(boxes[run[index]]): result for index, result in assign_words(words).items()}
        return recognitions

    @functools.cached_property
    def _visual_ranks(self) -> np.ndarray:
        """Each box's index when the boxes of each cell run from left to right, which those of Arabic text do not."""
        cell_axes = compute_axes(self.quads)[0][np.searchsorted(self.cells, self.cells)]
        return np.argsort(np.lexsort(((self.quads.mean(1) * cell_axes).sum(1), self.cells)))

    def _iter_crops(self, quads: np.ndarray) -> Iterator[np.ndarray]:
        height, margin = self.runner.crop_height, self.runner.crop_margin
        self.reserve_crop_pixels(int(count_crop_pixels(quads, height, margin).sum()))
        return iter_crops(self.pixels, quads, height, margin)

    def _read_pdf_texts(self, text_layer: TextLayer) -> dict[int, str]:
        """Return the PDF's text of each box that has one in a font with a valid character map, by box index."""
        words = match_pdf_words(text_layer, self.pixels.shape[1::-1], self.quads, self.cells)
        valid_fonts = {
            font
            for font, boxes in choose_font_samples(words).items()
            if any(self._verify_pdf_text(box, words[box].text) for box in boxes)
        }
        return {box: word.text for box, word in words.items() if word.font in valid_fonts}

    def _verify_pdf_text(self, box: int, pdf_text: str) -> bool:
        """Return whether the pixels of `box` are consistent with `pdf_text`."""
        script = detect_script(pdf_text)
        if script == self.script and not self.runner.can_read(script):
            return True
        text, score = self._recognize_boxes([box], script if script in SCRIPTS else None).get(box, ("", 0.0))
        return is_same_word(pdf_text, text) or (score < _MIN_CONFIDENT_SCORE and not self.runner.can_read(script))

    def _find_warning(self, scores: np.ndarray) -> WarningCode | None:
        """Judge the page by the scores of its boxes, in which a box without text counts as 0."""
        lengths = np.divide(*compute_sizes(self.quads))
        page_score = np.average(scores, weights=lengths)
        if self.script and not self.runner.can_read(self.script) and page_score < _MIN_CONFIDENT_SCORE:
            _log_unsupported_script(self.script)
            return WarningCode.UNSUPPORTED_SCRIPT
        if page_score < _MIN_PAGE_SCORE and lengths.sum() >= _MIN_WARNING_LENGTH:
            return WarningCode.LOW_TEXT_SCORE
        return None


@functools.cache
def _log_unsupported_script(script: str) -> None:
    """Log once for each script and process."""
    _logger.warning("the recognizer cannot read %s text; %s", script, format_script_hint(script))
