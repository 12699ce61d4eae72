"""Merges the boxes that any two levels detect on one page. All boxes are in the page's coordinates."""

import numpy as np

from east_core.detection.single_scale import ScoredQuads, concatenate_boxes
from east_core.geometry.quads import compute_sizes
from east_core.geometry.spatial_index import find_contained_pairs, label_connected_components

_BEST_HEIGHT_PX = 44  # in the pixels of a level
_HEIGHT_TOLERANCE_OCTAVES = 2.5
_ABSENCE_SCORE = 0.6  # how much it counts that a level has no box, on the scale of a box's score
_MIN_MATCH_FRACTION = 0.5  # of a box's area, inside a box of the other level


def merge_levels(
    coarse: ScoredQuads, fine: ScoredQuads, scales: tuple[float, float], is_seen_by_fine: np.ndarray, threshold: float
) -> ScoredQuads:
    """Keep, for each group of overlapping boxes, those of the level that is more credible there.

    A level's credibility is the length of its boxes, weighted by their scores and by how well their height on that
    level suits the network. A level that has no box where it ran counts against the other's. No score changes.

    Args:
        coarse: The boxes of the smaller level.
        fine: The boxes of the larger level.
        scales: The sizes of those two levels, as factors of the page's.
        is_seen_by_fine: The mask of the `coarse` boxes at which the larger level ran.
        threshold: Boxes with a lower score take no part, and are all returned.
    """
    boxes = concatenate_boxes(coarse, fine)
    count, heights = len(boxes.scores), boxes.heights
    is_fine, is_confident = np.arange(count) >= len(coarse.scores), boxes.scores >= threshold
    pairs = find_contained_pairs(boxes.quads, _MIN_MATCH_FRACTION)
    pairs = pairs[(is_fine[pairs[:, 0]] != is_fine[pairs[:, 1]]) & is_confident[pairs].all(1)]
    groups, is_matched = label_connected_components(count, pairs), np.bincount(pairs.ravel(), minlength=count) > 0

    coarse_scale, fine_scale = scales
    support = boxes.scores * _compute_suitability(heights * np.where(is_fine, fine_scale, coarse_scale))
    absence = _ABSENCE_SCORE * _compute_suitability(heights * np.where(is_fine, coarse_scale, fine_scale))
    absence[: len(coarse.scores)] *= is_seen_by_fine
    votes = support * np.maximum(*compute_sizes(boxes.quads)) * np.where(is_fine, 1, -1)
    fine_wins = np.bincount(groups, votes, count)[groups] >= 0
    return boxes.take(~is_confident | np.where(is_matched, is_fine == fine_wins, support >= absence))


def _compute_suitability(heights: np.ndarray) -> np.ndarray:
    """Return 1 for the text height in pixels at which the network is most accurate, and less for other `heights`."""
    return np.exp(-((np.log2(heights.clip(1) / _BEST_HEIGHT_PX) / _HEIGHT_TOLERANCE_OCTAVES) ** 2))
