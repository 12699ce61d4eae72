"""Takes the texts of word boxes from a PDF's own characters, and chooses the words that verify its fonts."""

import unicodedata
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import shapely

from east_core.geometry.quads import as_complex, bounds_to_quads, compute_axes, compute_sizes
from east_core.imaging.document import TextLayer
from east_core.postprocessing.crops import add_margin
from east_core.recognition.assignment import Character, Word, assign_words

# Lengths are in text heights.
_MAX_DISTANCE_ALONG = 1.2  # from a box to a character without one, such as a lone letter or a bullet
_MAX_DISTANCE_ACROSS = 0.65  # from the center line of a box
_MAX_DISTANCE_INSIDE = 0.5
_MIN_GLYPH_HEIGHT = 0.25  # lower glyphs, such as the underscores of a form, may lie below text of another origin
_MAX_BOX_PADDING = 0.6
_MIN_COVERAGE = 0.7  # of a box's length
_MAX_WORD_OVERLAP = 0.6  # of the shorter of two words; with more, one is printed over the other

_SAMPLE_COUNT = 3  # for each font
_SAMPLE_LENGTH = 5  # a shorter word may match by chance, and a longer one takes more time
_MIN_SIMILARITY = 0.7
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


class PdfWord(NamedTuple):
    """The PDF's text under one box, and the font of most of its characters."""

    text: str
    font: int


def match_pdf_words(
    layer: TextLayer, page_size: tuple[int, int], quads: np.ndarray, cells: np.ndarray
) -> dict[int, PdfWord]:
    """Return the text of each box that the PDF's characters fill, by box index.

    Args:
        layer: The visible characters of the page.
        page_size: The (width, height) of the coordinates of `quads`.
        quads: (N, 4, 2) boxes in reading order, with the first edge along the text.
        cells: (N,) the label of each box's run of adjacent words.
    """
    glyph_quads = bounds_to_quads(layer.bounds) * np.array(page_size)
    glyphs, boxes, distances = _find_nearby_boxes(glyph_quads.mean(1), quads)
    is_inside = distances < _MAX_DISTANCE_INSIDE
    fonts = {}
    for box, pairs in groupby(sorted(np.column_stack([boxes, glyphs])[is_inside].tolist()), key=itemgetter(0)):
        indices = [glyph for _, glyph in pairs]
        if all(map(_is_valid_character, layer.characters[indices].tolist())) and _is_filled(
            quads[box], glyph_quads[indices], layer.words[indices]
        ):
            fonts[box] = int(np.bincount(layer.fonts[indices]).argmax())
    nearest_boxes = _choose_nearest_boxes(glyphs, boxes, distances, layer.words)
    is_used = np.isin(nearest_boxes, list(fonts))
    positions = (glyph_quads.mean(1) * compute_axes(quads)[0][nearest_boxes]).sum(1)
    recognitions = assign_words(_build_words(layer, np.flatnonzero(is_used).tolist(), nearest_boxes, positions, cells))
    return {box: PdfWord(recognitions.get(box, ("", 0))[0].translate(_LIGATURES), font) for box, font in fonts.items()}


def choose_font_samples(words: dict[int, PdfWord]) -> dict[int, list[int]]:
    """Return for each font the boxes whose words are best suited to verify it, the best first."""
    letter_counts = {box: sum(map(str.isalpha, word.text)) for box, word in words.items() if word.text}

    def rank_box(box: int) -> int:
        return abs(letter_counts[box] - _SAMPLE_LENGTH) + len(words[box].text) - letter_counts[box]

    boxes_by_font: dict[int, list[int]] = {}
    for box in sorted(letter_counts, key=rank_box):
        boxes_by_font.setdefault(words[box].font, []).append(box)
    samples = {}
    for font, boxes in boxes_by_font.items():
        # A broken map may still have the right digits, so numbers verify only a font without words.
        word_boxes = [box for box in boxes if letter_counts[box] > len(words[box].text) / 2]
        samples[font] = (word_boxes or boxes)[:_SAMPLE_COUNT]
    return samples


def is_same_word(pdf_text: str, recognized_text: str) -> bool:
    """Return whether the recognizer confirms `pdf_text`, apart from case, accents and occasional errors."""
    first, second = _normalize_text(pdf_text), _normalize_text(recognized_text)
    return SequenceMatcher(None, first, second).ratio() >= _MIN_SIMILARITY


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _is_valid_character(character: str) -> bool:
    """Return False for the control, private-use and replacement characters that a missing map gives."""
    return character != "\ufffd" and unicodedata.category(character) not in ("Cc", "Co", "Cn", "Cs")


def _find_nearby_boxes(glyph_centers: np.ndarray, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the glyph index, the box index and the distance of each pair that lies on one line.

    The distance is in text heights from the box's center line. Beyond a box's ends, it is `_MAX_DISTANCE_INSIDE` more.
    """
    widths, heights = compute_sizes(quads)
    centers, inverse_axes = as_complex(quads.mean(1)), as_complex(compute_axes(quads)[0]).conj() / widths
    tree = shapely.STRtree(shapely.polygons(add_margin(quads, _MAX_DISTANCE_ALONG)))
    glyphs, boxes = tree.query(shapely.points(glyph_centers))
    offsets = (as_complex(glyph_centers)[glyphs] - centers[boxes]) * inverse_axes[boxes]
    along, across = (np.abs(offsets.real) - widths[boxes] / 2) / heights[boxes], np.abs(offsets.imag) / heights[boxes]
    is_near = (along <= _MAX_DISTANCE_ALONG) & (across <= _MAX_DISTANCE_ACROSS)
    distances = across + np.where(along > 0, _MAX_DISTANCE_INSIDE + along, 0)
    return glyphs[is_near], boxes[is_near], distances[is_near]


def _choose_nearest_boxes(
    glyphs: np.ndarray, boxes: np.ndarray, distances: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """Return the nearest box of each glyph. A glyph that is near none takes the box of its word, or else -1."""
    order, nearest_boxes = np.argsort(distances, kind="stable"), np.full(len(words), -1)
    paired_glyphs, first_pairs = np.unique(glyphs[order], return_index=True)
    nearest_boxes[paired_glyphs] = boxes[order][first_pairs]
    for step in (1, -1):
        for index in np.flatnonzero(nearest_boxes < 0)[::step].tolist():
            if 0 <= index - step < len(words) and words[index - step] == words[index]:
                nearest_boxes[index] = nearest_boxes[index - step]
    return nearest_boxes


def _is_filled(quad: np.ndarray, glyph_quads: np.ndarray, words: np.ndarray) -> bool:
    """Return whether the glyphs span the box `quad`, with none of their `words` printed over another."""
    top_left, top_right, _, bottom_left = as_complex(quad)
    width, height = abs(top_right - top_left), abs(bottom_left - top_left)
    corners = (as_complex(glyph_quads) - top_left) * (top_right - top_left).conjugate() / width
    is_tall = np.ptp(corners.imag, axis=1) >= _MIN_GLYPH_HEIGHT * height
    positions, words = corners.real[is_tall].clip(0, width), words[is_tall]
    if not len(words) or np.ptp(positions) < _MIN_COVERAGE * (width - _MAX_BOX_PADDING * height):
        return False
    if words[0] == words[-1]:
        return True
    extents = sorted((positions[words == word].min(), positions[words == word].max()) for word in np.unique(words))
    return all(
        min(right, next_right) - next_left <= _MAX_WORD_OVERLAP * min(right - left, next_right - next_left)
        for (left, right), (next_left, next_right) in pairwise(extents)
    )


def _build_words(
    layer: TextLayer, glyphs: list[int], boxes: np.ndarray, positions: np.ndarray, cells: np.ndarray
) -> list[Word]:
    """Group `glyphs` into words that lie in one cell, sorted by box and by their `positions` along that box."""
    characters, box_indices, keyed_words = layer.characters.tolist(), boxes.tolist(), []
    keys = list(zip(layer.words.tolist(), cells[boxes].tolist(), strict=True))
    for _, group in groupby((glyph for glyph in glyphs if _is_valid_character(characters[glyph])), keys.__getitem__):
        members = list(group)
        first = members[0]
        direction = -1 if unicodedata.bidirectional(characters[first]) in ("R", "AL") else 1
        word = [Character(characters[glyph], 1.0, box_indices[glyph]) for glyph in members]
        keyed_words.append((box_indices[first], direction * positions[first], word))
    return [word for _, _, word in sorted(keyed_words, key=itemgetter(0, 1))]
