"""Estimate the rotation and script of a page, and the direction of each word, from the votes of a patch classifier.

Angles are in radians, clockwise on screen. A word's text angle is the direction from its left end to its right end
when it is upright, in right-to-left scripts too. For vertical CJK text it is the direction from top to bottom.
Evidence is a difference of log-likelihoods; see `WordVotes.rotations`.
"""

import cmath
from typing import NamedTuple

import numpy as np

from east_core.geometry.polygons import align_first_edge, compute_bounds
from east_core.geometry.quads import as_complex, compute_axes, compute_sizes
from east_core.geometry.spatial_index import find_overlapping_pairs
from east_core.layout.adjacency import find_adjacent_words
from east_core.layout.bidirectional import RIGHT_TO_LEFT_SCRIPTS, WordDirection, compute_logical_order
from east_core.layout.text_boxes import group_linked, select_group_min
from east_core.layout.word_votes import QUARTER_TURN, PatchClassifier, WordVotes
from east_core.model.orientation import SCRIPTS, Script

_VERTICAL_SCRIPT_INDICES = [SCRIPTS.index("cjk"), SCRIPTS.index("hangul")]
_RIGHT_TO_LEFT_INDICES = [SCRIPTS.index(script) for script in RIGHT_TO_LEFT_SCRIPTS]

_VOTER_COUNT_RANGE = 16, 48
_WORDS_PER_VOTER = 12
_MIN_PATCH_COUNT = 3  # on a page with fewer words, each word votes twice
_ISOLATED_WORD_COUNT = 12

_MIN_PAGE_EVIDENCE = np.array([0, 7.0, 5.5, 7.0])  # for 0 to 3 quarter turns; upright photos often have vertical signs
_MIN_CROSSWISE_EVIDENCE = 3.0
_MIN_UPSIDE_DOWN_EVIDENCE = 5.5
_MIN_RECHECK_EVIDENCE = 1.5  # that a word is upside down, to classify more patches of its line
_MIN_SCRIPT_PROBABILITY = 0.5
_MIN_LATIN_PROBABILITY = 0.7  # numbers and names vote for Latin on pages of any script
_MIN_RIGHT_TO_LEFT_WORDS = 2  # among the voters of a left-to-right page, to search it for embedded phrases

_TYPICAL_GLYPH_ASPECT_RATIO = 1.5  # height / width: the long axis of a less elongated box is not evidence
_MAX_GLYPH_ASPECT_RATIO = 2.5
_MIN_CROSSWISE_LENGTH = 1.4  # in median text heights: a shorter box is an "I" or a "1"


class PageOrientation(NamedTuple):
    """How the text of a page lies."""

    rotation: int  # 0, 90, 180 or 270 degrees clockwise
    script: Script | None  # None if the classifier is not confident
    text_angle: float  # of the majority of the words, including skew
    word_angles: np.ndarray  # (N,): `text_angle`, plus a multiple of 90 degrees for words in another direction
    votes: WordVotes

    @property
    def is_right_to_left(self) -> bool:
        return self.script in RIGHT_TO_LEFT_SCRIPTS


def estimate_orientation(
    classify: PatchClassifier, pixels: np.ndarray, quads: np.ndarray, rotation: int | None = None
) -> PageOrientation:
    """Classify words from all over a page, and combine their votes.

    Args:
        classify: The orientation classifier.
        pixels: (H, W, 3) uint8 RGB page.
        quads: (N, 4, 2) float64 clockwise quads with positive areas, N >= 1.
        rotation: The page's rotation in degrees, if it is known. No word is then taken for upside down, but the script
            and crosswise words are still classified.
    """
    along, across = map(as_complex, compute_axes(quads))
    long_axes = np.where(abs(along) >= abs(across), along, across)
    aspect_ratios = abs(long_axes) / np.minimum(abs(along), abs(across))
    doubled_axes = (long_axes / abs(long_axes)) ** 2  # equal for opposite directions; squared again, for all four
    weights = (aspect_ratios - _TYPICAL_GLYPH_ASPECT_RATIO).clip(0, 4)
    skew = cmath.phase((weights + 0.1) @ doubled_axes**2) / 4

    votes, voters = WordVotes(classify, pixels, quads, skew), _select_voters(quads, aspect_ratios)
    votes.collect(voters, 2 if len(voters) < _MIN_PATCH_COUNT else 1)
    turns = int((votes.rotations.sum(0) - _MIN_PAGE_EVIDENCE).argmax()) if rotation is None else rotation // 90
    script_probabilities = _vote_on_script(votes, voters, aspect_ratios)
    script_index = int(script_probabilities.argmax())
    min_probability = _MIN_LATIN_PROBABILITY if SCRIPTS[script_index] == "latin" else _MIN_SCRIPT_PROBABILITY
    script = SCRIPTS[script_index] if script_probabilities[script_index] > min_probability else None

    runs_vertically = (weights @ doubled_axes * cmath.exp(-2j * (skew + turns * QUARTER_TURN))).real < 0
    text_turns = turns + int(runs_vertically and script_index in _VERTICAL_SCRIPT_INDICES)
    text_angle = skew + text_turns * QUARTER_TURN
    quads = align_first_edge(quads, text_angle)
    word_turns = _vote_on_crosswise_words(votes, quads, text_turns)
    if rotation is None:
        word_turns[_find_upside_down_words(votes, quads, text_turns) & (word_turns == 0)] = 2
    return PageOrientation(90 * turns, script, text_angle, text_angle + QUARTER_TURN * word_turns, votes)


def _select_voters(quads: np.ndarray, aspect_ratios: np.ndarray) -> np.ndarray:
    """Return the indices of evenly spread words. The longest ones would be a biased sample of the scripts."""
    count = int(np.clip(len(quads) // _WORDS_PER_VOTER, *_VOTER_COUNT_RANGE))
    if len(quads) <= count:
        return np.arange(len(quads))
    words = np.flatnonzero(aspect_ratios >= min(_TYPICAL_GLYPH_ASPECT_RATIO, np.sort(aspect_ratios)[-count]))
    words = words[quads[words].sum((1, 2)).argsort()]  # diagonally, which follows neither a column nor a row
    return words[(2 * np.arange(count) + 1) * len(words) // (2 * count)]


def _vote_on_script(votes: WordVotes, voters: np.ndarray, aspect_ratios: np.ndarray) -> np.ndarray:
    """Return the mean probability of each script, discounted if there are few `voters`."""
    probabilities = votes.get_scripts(voters)
    # A single digit or letter fits several scripts; a single CJK character does not.
    is_word = aspect_ratios[voters] >= _TYPICAL_GLYPH_ASPECT_RATIO
    is_word &= votes.follows_long_axis[voters]
    is_informative = is_word | (probabilities[:, _VERTICAL_SCRIPT_INDICES].sum(1) > 0.9)
    return probabilities[is_informative].sum(0) / (is_informative.sum() + 0.25)


def _vote_on_crosswise_words(votes: WordVotes, quads: np.ndarray, text_turns: int) -> np.ndarray:
    """Return each word's quarter turns from the page's direction: 0, except in lines that run across it.

    The first edge of `quads` has the page's direction, which is `text_turns` quarter turns from the skew.
    """
    widths, heights = compute_sizes(quads)
    is_tall = heights > _TYPICAL_GLYPH_ASPECT_RATIO * widths
    if is_tall.any() and not is_tall.all():
        is_tall &= heights > _MIN_CROSSWISE_LENGTH * np.median(heights[~is_tall])
    if not is_tall.any():
        return np.zeros(len(quads), np.int64)

    # The words of a line vote together. Short words, whose shape does not show their direction, join a neighbor.
    members, voters = np.flatnonzero(heights > 0.8 * widths), np.flatnonzero(is_tall)
    pairs = members[find_adjacent_words(np.roll(quads[members], -1, axis=1))]
    lines = group_linked(len(quads), *pairs[is_tall[pairs].any(1)].T)
    votes.collect(voters)
    votes.collect(voters[np.bincount(lines[voters])[lines[voters]] == 1], 2)
    rotations, scripts = np.zeros((len(quads), 4)), np.zeros((len(quads), len(SCRIPTS)))
    np.add.at(rotations, lines[voters], np.roll(votes.rotations[voters], -text_turns, axis=1))
    np.add.at(scripts, lines[voters], votes.get_scripts(voters))
    turns = (rotations - _MIN_CROSSWISE_EVIDENCE * np.array([0, 1, 2, 1])).argmax(1)
    # An even number of turns means stacked glyphs: a vertical CJK line, or a tall box that keeps the page's angle.
    is_vertical_line = np.isin(scripts.argmax(1), _VERTICAL_SCRIPT_INDICES)
    is_vertical_line &= np.bincount(lines, heights > _MAX_GLYPH_ASPECT_RATIO * widths, len(quads)) > 0
    return np.where(turns % 2, turns, (turns + 1) * is_vertical_line)[lines]


def _find_upside_down_words(votes: WordVotes, quads: np.ndarray, text_turns: int) -> np.ndarray:
    """Return for each word whether its line runs against the page's direction. See `_vote_on_crosswise_words`."""
    widths, heights = compute_sizes(quads)
    is_long = widths > _TYPICAL_GLYPH_ASPECT_RATIO * heights

    def compute_evidence() -> np.ndarray:
        rotations = np.roll(votes.rotations, -text_turns, axis=1)
        return (rotations[:, 2] - rotations[:, [0, 1, 3]].max(1)) * is_long

    # Beside the voters, check the words with the fewest neighbors: stamps and labels, not the lines of a paragraph.
    unclassified = np.flatnonzero(is_long & (votes.patch_counts == 0))
    if len(unclassified):
        bounds = compute_bounds(quads) + np.median(heights) * np.array([-1, -1, 1, 1])
        neighbor_counts = np.bincount(find_overlapping_pairs(bounds)[:, 0], minlength=len(quads))
        votes.collect(unclassified[neighbor_counts[unclassified].argsort(kind="stable")[:_ISOLATED_WORD_COUNT]])
    if not (compute_evidence() > _MIN_RECHECK_EVIDENCE).any():
        return np.zeros(len(quads), bool)

    lines = group_linked(len(quads), *find_adjacent_words(quads).T)

    def confirm_lines() -> np.ndarray:
        needs_recheck = compute_evidence() > _MIN_RECHECK_EVIDENCE
        votes.collect(np.flatnonzero(needs_recheck), 2)
        votes.collect(np.flatnonzero(is_long & np.isin(lines, lines[needs_recheck])))
        return np.bincount(lines, compute_evidence()) > _MIN_UPSIDE_DOWN_EVIDENCE

    if confirm_lines().any():  # the page may have more such lines, which the sample has missed
        votes.collect(select_group_min(lines, -widths))
    return confirm_lines()[lines]


def order_mixed_directions(orientation: PageOrientation, order: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return `order` with the phrases that run against the page's script, such as Latin in Arabic, in logical order.

    Args:
        orientation: The page's orientation.
        order: (N,) the indices that sort the words, in the page's direction within each cell.
        cells: (N,) the cell index of each sorted word.
    """
    votes, is_page_right_to_left = orientation.votes, orientation.is_right_to_left

    def find_embedded_words() -> np.ndarray:
        probabilities = votes.get_scripts(order)[:, _RIGHT_TO_LEFT_INDICES].sum(1)
        return (votes.patch_counts[order] > 0) & (probabilities < 0.2 if is_page_right_to_left else probabilities > 0.9)

    if not is_page_right_to_left and find_embedded_words().sum() < _MIN_RIGHT_TO_LEFT_WORDS:
        return order
    # Only phrases of two or more words change the order, so every second word finds them all.
    votes.collect(order[1::2])
    votes.collect(order[np.convolve(find_embedded_words(), [1, 1, 1])[1:-1] > 0])
    is_embedded, order = find_embedded_words(), order.copy()
    for cell in np.unique(cells[is_embedded]):
        start, stop = np.searchsorted(cells, [cell, cell + 1])
        from_left = np.arange(start, stop)[:: -1 if is_page_right_to_left else 1]
        directions = [
            WordDirection.LEFT_TO_RIGHT if flag == is_page_right_to_left else WordDirection.RIGHT_TO_LEFT
            for flag in is_embedded[from_left]
        ]
        order[start:stop] = order[from_left[compute_logical_order(directions, is_page_right_to_left)]]
    return order
