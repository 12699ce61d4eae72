import numpy as np
import pytest
import shapely

from east_core.geometry.candidates import Candidates, merge_tile_candidates
from east_core.geometry.nms import locality_aware_nms, standard_nms
from east_core.geometry.quads import as_quads, bounds_to_quads, rectangles_to_quads
from east_core.postprocessing.fragment_merging import merge_word_fragments
from tests.support.quads import compute_shapely_iou, find_candidates, make_convex_quads, make_ideal_maps


def run_reference_nms(boxes):
    kept = []
    for quad, _ in sorted(boxes, key=lambda box: -box[1]):
        if all(compute_shapely_iou(quad, other) <= 0.2 for other in kept):
            kept.append(quad)
    return np.array(kept)


def run_algorithm_1(quads, scores):
    """Reference implementation of the paper's Algorithm 1, with vertices matched before each merge."""
    merged = []
    for quad, score in zip(quads, scores, strict=True):
        if merged and compute_shapely_iou(quad, merged[-1][0]) > 0.2:
            last, total = merged.pop()
            quad = min((np.roll(quad, shift, axis=0) for shift in range(4)), key=lambda q: ((q - last) ** 2).sum())
            quad, score = (total * last + score * quad) / (total + score), total + score
        merged.append((quad, score))
    return run_reference_nms(merged)


def make_noisy_candidates(seed):
    rng = np.random.default_rng(seed)
    words = rectangles_to_quads(rng.uniform([30, 30, 30, 10, -2], [160, 160, 70, 24, 2], (8, 5)))
    maps = make_ideal_maps(words, 192)
    return find_candidates(maps + rng.normal(0, 0.1, maps.shape), 0.5)


@pytest.mark.parametrize("seed", range(10))
def test_paper_merge_matches_algorithm_1(seed):
    candidates = make_noisy_candidates(seed)
    assert locality_aware_nms(candidates, voting=False).quads == pytest.approx(run_algorithm_1(*candidates[:2]))


@pytest.mark.parametrize("seed", range(5))
def test_standard_nms_matches_reference(seed):
    rng = np.random.default_rng(seed)
    quads, scores = make_convex_quads(rng, 80) + rng.uniform(0, 300, (80, 1, 2)), rng.random(80)
    assert (quads[standard_nms(quads, scores)] == run_reference_nms(zip(quads, scores, strict=True))).all()


def test_voting_score_is_mean_of_cell_scores():
    candidates = make_noisy_candidates(0)
    merged = locality_aware_nms(candidates)
    assert merged.scores == pytest.approx(
        [candidates.scores[merged.box_indices == k].mean() for k in range(len(merged.quads))]
    )


def test_voting_weights_vertices_by_cell_distance():
    quads = as_quads(bounds_to_quads([[0, 0, 80, 10], [20, 0, 100, 10]]))
    candidates = Candidates(quads, np.ones(2), np.array([[4.0, 5], [96, 5]]))
    assert locality_aware_nms(candidates).quads == pytest.approx(bounds_to_quads([0, 0, 100, 10]), abs=1)
    assert locality_aware_nms(candidates, voting=False).quads == pytest.approx(bounds_to_quads([10, 0, 90, 10]))


@pytest.mark.parametrize("voting", [False, True])
def test_both_parameterizations_at_45_degrees_merge_into_one_box(voting):
    quads = as_quads(rectangles_to_quads([[50, 50, 80, 20, np.pi / 4], [50, 50, 20, 80, -np.pi / 4]] * 3))
    [merged_quad] = locality_aware_nms(Candidates(quads, np.ones(6), quads.mean(1)), voting=voting).quads
    assert compute_shapely_iou(merged_quad, quads[0]) > 0.999


def test_concave_and_self_intersecting_predictions_become_convex():
    maps = np.random.default_rng(0).normal(0, 1, (9, 24, 24))
    quads, scores = merge_word_fragments(candidates := find_candidates(maps, 0.5), locality_aware_nms(candidates))
    shapes = shapely.polygons(quads)
    assert len(quads) > 10
    assert shapely.area(shapes) == pytest.approx(shapely.area(shapely.convex_hull(shapes)))
    assert ((scores > 0.5) & (scores < 1)).all()


def test_empty_candidates_give_no_boxes():
    quads, scores = merge_word_fragments(merge_tile_candidates([]), locality_aware_nms(merge_tile_candidates([])))
    assert (quads.shape, scores.shape) == ((0, 4, 2), (0,))


def test_merged_tile_candidates_match_whole_map():
    maps = np.random.default_rng(0).normal(0, 1, (6, 16, 16))
    tiles = [find_candidates(maps[:, y : y + 8, x : x + 8], 0.5, (4 * x, 4 * y)) for x in (0, 8) for y in (0, 8)]
    for stitched, whole in zip(merge_tile_candidates(tiles), find_candidates(maps, 0.5), strict=True):
        assert stitched == pytest.approx(whole)
