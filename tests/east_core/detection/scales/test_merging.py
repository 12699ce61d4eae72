import numpy as np
import pytest

from east_core.detection.scales.merging import merge_levels
from east_core.detection.single_scale import ScoredQuads
from east_core.geometry.quads import as_quads, bounds_to_quads, quads_to_bounds

THRESHOLD = 0.75


def make_boxes(rows):
    """Convert rows of (left, top, right, bottom, score)."""
    rows = np.reshape(rows, (-1, 5)).astype(float)
    return ScoredQuads(as_quads(bounds_to_quads(rows[:, :4])), rows[:, 4])


def merge_rows(coarse, fine, scales, is_seen_by_fine=True):
    is_seen = np.full(len(coarse), is_seen_by_fine)
    boxes = merge_levels(make_boxes(coarse), make_boxes(fine), scales, is_seen, THRESHOLD)
    return np.column_stack([quads_to_bounds(boxes.quads), boxes.scores]).tolist()


def test_small_words_come_from_the_fine_level():
    words = [[0, 0, 28, 8, 0.85], [32, 0, 60, 8, 0.85]]
    assert merge_rows([[0, 0, 60, 8, 0.95]], words, (1, 2)) == words


def test_large_word_comes_from_the_coarse_level():
    word = [0, 0, 900, 200, 0.9]
    assert merge_rows([word], [[0, 0, 400, 200, 0.95], [600, 10, 900, 190, 0.95]], (0.25, 1)) == [word]


def test_coarse_box_around_a_paragraph_yields_to_its_lines():
    lines = [[0, top, 400, top + 20, 0.9] for top in range(0, 150, 30)]
    assert merge_rows([[0, 0, 400, 150, 0.95]], lines, (0.25, 1)) == lines


@pytest.mark.parametrize(("is_seen_by_fine", "is_kept"), [(True, False), (False, True)])
def test_speck_is_removed_only_if_the_fine_level_ran_there(is_seen_by_fine, is_kept):
    speck = [0, 0, 12, 6, 0.8]
    assert merge_rows([speck], [], (1, 2), is_seen_by_fine) == [speck] * is_kept


def test_low_score_box_displaces_nothing():
    word, low_score_word = [0, 0, 60, 30, 0.8], [0, 0, 62, 30, 0.74]
    assert merge_rows([word], [low_score_word], (1, 2)) == [word, low_score_word]


@pytest.mark.parametrize("seed", range(10))
def test_merging_only_selects_boxes(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 300, (60, 2))
    rows = np.column_stack([corners, corners + rng.integers(4, 80, (60, 2)), rng.uniform(0.5, 1, 60)]).tolist()
    merged = merge_rows(rows[:30], rows[30:], (0.5, 1))
    assert 0 < len(merged) < len(rows)
    assert all(row in rows for row in merged)
