"""Estimate the rotation and script of a page, and the direction of each word, from the votes of a patch classifier.

Angles are in radians, clockwise on screen. A word's text angle is the direction from its left end to its right end
when it is upright, in right-to-left scripts too. For vertical CJK text it is the direction from top to bottom.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from east_core.geometry.jit import kernel
from east_core.geometry.polygons import align_first_edge, compute_quad_axes
from east_core.geometry.quads import as_quads, compute_sizes
from east_core.geometry.spatial_index import label_connected_components
from east_core.layout.adjacency import find_adjacent_words
from east_core.layout.bidirectional import RIGHT_TO_LEFT_SCRIPTS
from east_core.layout.patches import extract_patch
from east_core.model.orientation import ROTATION_COUNT, SCRIPTS, Script

PatchClassifier = Callable[[np.ndarray], np.ndarray]
"""Maps patches to logits, as defined in `east_core.model.orientation`."""

_QUARTER_TURN = math.pi / 2
_VERTICAL_SCRIPT_INDICES = [SCRIPTS.index("cjk"), SCRIPTS.index("hangul")]

# Patches are classified in rounds of doubling size, until the result is confident or _MAX_PATCH_COUNT is reached.
_MAX_PATCH_COUNT = 24
_FIRST_ROUND_RANGE = 2, 8
_WORDS_PER_FIRST_ROUND_PATCH = 32
_SCRIPT_PATCH_COUNT = 8  # an uncertain or right-to-left script gets at least this many votes

# Thresholds for `_VoteSummary.confidence`. Upright is the default, so it needs the least evidence.
_UPRIGHT_EXIT_CONFIDENCE = 0.5
_ROTATED_EXIT_CONFIDENCE = 2.0
_MIN_ROTATED_CONFIDENCE = 0.9
_MIN_SCRIPT_PROBABILITY = 0.7

_TYPICAL_GLYPH_ASPECT_RATIO = 1.5  # height / width: the long axis of a less elongated box is not evidence
_MAX_GLYPH_ASPECT_RATIO = 2.5  # a narrower box is a vertical word, not an "I" or a "1"
_MIN_CROSSWISE_LENGTH = 1.8  # in median text heights


class PageOrientation(NamedTuple):
    """How the text of a page lies."""

    rotation: int  # 0, 90, 180 or 270 degrees clockwise
    script: Script | None  # None if the classifier is not confident
    text_angle: float  # of the majority of the words, including skew
    word_angles: np.ndarray  # (N,): `text_angle`, plus a multiple of 90 degrees for words that run across it

    @property
    def is_right_to_left(self) -> bool:
        return self.script in RIGHT_TO_LEFT_SCRIPTS


class _Vote(NamedTuple):
    """The probabilities for one patch. For the few patches of a page, lists are faster than arrays."""

    rotations: list[float]  # that the glyphs are rotated by 0 to 3 quarter turns from the reference angle
    scripts: list[float]
    follows_long_axis: float

    @property
    def identifies_script(self) -> bool:
        """False for a single digit or letter, whose long axis is vertical; true for a vertical CJK word."""
        return self.follows_long_axis > 0.5 or sum(self.scripts[index] for index in _VERTICAL_SCRIPT_INDICES) > 0.9


class _VoteSummary(NamedTuple):
    """The combined votes of some words."""

    quarter_turns: int  # the most probable rotation
    confidence: float  # (2 * its mean probability - 1) * sqrt(word count): unanimity gives sqrt(word count)
    script_index: int
    script: Script | None


def estimate_orientation(
    classify: PatchClassifier, pixels: np.ndarray, quads: np.ndarray, scores: np.ndarray, rotation: int | None = None
) -> PageOrientation:
    """Classify a few words of a page, long and high-scoring ones first, and combine their votes.

    Args:
        classify: The orientation classifier.
        pixels: (H, W, 3) uint8 RGB page.
        quads: (N, 4, 2) clockwise quads with positive areas, N >= 1.
        scores: (N,) detection scores.
        rotation: The page's rotation in degrees, if it is known. Script and crosswise words are still classified.
    """
    doubled_axes, aspect_ratios, suitabilities, main_doubled_axis, skew = _measure_long_axes(as_quads(quads))
    voters = (-suitabilities * scores).argsort(kind="stable")[:_MAX_PATCH_COUNT]
    min_count, max_count = _FIRST_ROUND_RANGE
    first_count = min(max(len(quads) // _WORDS_PER_FIRST_ROUND_PATCH, min_count), max_count)
    summary = _vote_on_page(classify, pixels, quads[voters], skew, first_count, is_rotation_known=rotation is not None)
    if rotation is None:
        rotation = 90 * summary.quarter_turns if summary.confidence > _MIN_ROTATED_CONFIDENCE else 0

    text_angle = skew + math.radians(rotation)
    runs_vertically = (main_doubled_axis * cmath.exp(-2j * text_angle)).real < 0
    if runs_vertically and summary.script_index in _VERTICAL_SCRIPT_INDICES:
        text_angle += _QUARTER_TURN
    word_angles = np.full(len(quads), text_angle)
    is_tall = (doubled_axes * cmath.exp(-2j * text_angle)).real < 0
    if (is_tall & (aspect_ratios > _MAX_GLYPH_ASPECT_RATIO)).any():
        word_angles += _QUARTER_TURN * _vote_on_crosswise_words(classify, pixels, quads, text_angle)
    return PageOrientation(rotation, summary.script, text_angle, word_angles)


@kernel
def _measure_long_axes(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, complex, float]:
    """Measure the long axes as unit complex numbers. Squaring one makes opposite directions equal.

    Returns:
        Each quad's squared axis, aspect ratio and suitability as a voter; the squared axes' weighted sum; and the skew.
    """
    doubled_axes, aspect_ratios = np.empty(len(quads), np.complex128), np.empty(len(quads))
    doubled_sum = quadrupled_sum = 0j
    for k in range(len(quads)):
        along_x, along_y, across_x, across_y = compute_quad_axes(quads[k])
        width, height = math.hypot(along_x, along_y), math.hypot(across_x, across_y)
        length, x, y = (width, along_x, along_y) if width >= height else (height, across_x, across_y)
        axis = complex(x / length, y / length)
        doubled_axes[k], aspect_ratios[k] = axis * axis, length / min(width, height)
        weight = min(max(aspect_ratios[k] - _TYPICAL_GLYPH_ASPECT_RATIO, 0.0), 4.0)
        doubled_sum += weight * doubled_axes[k]
        quadrupled_sum += (weight + 0.1) * doubled_axes[k] * doubled_axes[k]  # equal for perpendicular axes too
    suitabilities = np.empty(len(quads))
    for k in range(len(quads)):
        is_parallel = (doubled_axes[k] * doubled_sum.conjugate()).real >= 0
        suitabilities[k] = min(aspect_ratios[k], 3.0) * (1 + is_parallel)
    skew = math.atan2(quadrupled_sum.imag, quadrupled_sum.real) / 4
    return doubled_axes, aspect_ratios, suitabilities, doubled_sum, skew


def _classify_words(
    classify: PatchClassifier, pixels: np.ndarray, words: Iterable[tuple[np.ndarray, bool]], reference_angle: float
) -> list[_Vote]:
    """Classify one patch for each (quad, whether to rotate its patch by 180 degrees) of `words`."""
    patches, patch_turns, votes = [], [], []
    for quad, is_flipped in words:
        patch, angle = extract_patch(pixels, quad)
        patches.append(patch[::-1, ::-1] if is_flipped else patch)
        patch_turns.append(round((angle - reference_angle) / _QUARTER_TURN) + 2 * is_flipped)
    for logits, turns in zip(classify(np.array(patches)).tolist(), patch_turns, strict=True):
        rotations, shift = _softmax(logits[:ROTATION_COUNT]), -turns % ROTATION_COUNT
        aligned_rotations = rotations[shift:] + rotations[:shift]
        votes.append(_Vote(aligned_rotations, _softmax(logits[ROTATION_COUNT:]), rotations[0] + rotations[2]))
    return votes


def _softmax(logits: list[float]) -> list[float]:
    max_logit = max(logits)
    exponentials = [math.exp(logit - max_logit) for logit in logits]
    total = sum(exponentials)
    return [exponential / total for exponential in exponentials]


def _find_most_probable(distributions: Iterable[list[float]]) -> tuple[int, float]:
    """Return the most probable class of the mean of `distributions` and its probability; (0, 0) if there are none."""
    sums = list(map(sum, zip(*distributions, strict=True)))
    return (sums.index(max(sums)), max(sums) / sum(sums)) if sums else (0, 0.0)


def _vote_on_page(
    classify: PatchClassifier,
    pixels: np.ndarray,
    voters: np.ndarray,
    skew: float,
    first_count: int,
    is_rotation_known: bool,
) -> _VoteSummary:
    """Classify the quads `voters` in order, and then again rotated by 180 degrees, until the vote is confident."""
    words = ((quad, is_flipped) for is_flipped in (False, True) for quad in voters)
    votes, count, max_count = list[_Vote](), first_count, min(2 * len(voters), _MAX_PATCH_COUNT)
    while True:
        votes += _classify_words(classify, pixels, islice(words, min(count, max_count) - len(votes)), skew)
        summary = _aggregate_votes(votes, min(len(votes), len(voters)))
        exit_confidence = _ROTATED_EXIT_CONFIDENCE if summary.quarter_turns else _UPRIGHT_EXIT_CONFIDENCE
        has_rotation = is_rotation_known or summary.confidence > exit_confidence
        has_script = count >= _SCRIPT_PATCH_COUNT or summary.script not in (None, *RIGHT_TO_LEFT_SCRIPTS)
        if count >= max_count or (has_rotation and has_script):
            return summary
        count *= 2


def _aggregate_votes(votes: list[_Vote], word_count: int) -> _VoteSummary:
    """Combine `votes` that come from `word_count` different words."""
    quarter_turns, rotation_probability = _find_most_probable(vote.rotations for vote in votes)
    confidence = (2 * rotation_probability - 1) * math.sqrt(word_count)
    index, script_probability = _find_most_probable(vote.scripts for vote in votes if vote.identifies_script)
    script = SCRIPTS[index] if script_probability > _MIN_SCRIPT_PROBABILITY else None
    return _VoteSummary(quarter_turns, confidence, index, script)


def _vote_on_crosswise_words(
    classify: PatchClassifier, pixels: np.ndarray, quads: np.ndarray, text_angle: float
) -> np.ndarray:
    """Return each word's quarter turns from `text_angle`: 0, except in lines that run across it, as margin notes do."""
    quads = align_first_edge(quads, text_angle + _QUARTER_TURN)
    heights, widths = compute_sizes(quads)
    is_crosswise = heights > _MAX_GLYPH_ASPECT_RATIO * widths
    if not is_crosswise.all():
        is_crosswise &= heights > _MIN_CROSSWISE_LENGTH * np.median(heights[~is_crosswise])
    voters = np.flatnonzero(is_crosswise)
    if not len(voters):
        return np.zeros(len(quads))

    # The words of a line vote together. Short words, whose shape does not show their direction, join a neighbor.
    members = np.flatnonzero(heights > 0.8 * widths)
    pairs = members[find_adjacent_words(quads[members])]
    lines = label_connected_components(len(quads), pairs[is_crosswise[pairs].any(1)])
    votes_by_line = defaultdict(list)
    for start in range(0, len(voters), _MAX_PATCH_COUNT):  # in batches, to bound the classifier's memory
        batch = voters[start : start + _MAX_PATCH_COUNT]
        votes = _classify_words(classify, pixels, ((quad, False) for quad in quads[batch]), text_angle)
        for line, vote in zip(lines[batch].tolist(), votes, strict=True):
            votes_by_line[line].append(vote)

    line_turns = np.zeros(len(quads))
    for line, votes in votes_by_line.items():
        turns, _ = _find_most_probable(vote.rotations for vote in votes)
        is_vertical_script = _find_most_probable(vote.scripts for vote in votes)[0] in _VERTICAL_SCRIPT_INDICES
        # An even number of turns means stacked glyphs: a vertical CJK line, or a tall box that keeps the page's angle.
        line_turns[line] = turns if turns % 2 else (turns + 1) * is_vertical_script
    return line_turns[lines]
