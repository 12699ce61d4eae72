import numpy as np
import pytest
import shapely

from east_core.evaluation import PROTOCOLS, MatchCounts
from east_core.geometry.quads import bounds_to_quads, rectangles_to_quads


def count_matches(protocol, predicted, ground_truth, ignored=()):
    return PROTOCOLS[protocol](predicted, ground_truth, np.isin(np.arange(len(ground_truth)), ignored))


def make_span_quads(*pairs):
    return bounds_to_quads([(left, 0, right, 10) for left, right in pairs])


def make_rotated_quad(degrees, x=0):
    return rectangles_to_quads([x, 0, 200, 20, np.radians(degrees)])


def count_icdar_reference(predicted, ground_truth, ignored):
    predicted, ground_truth = list(map(shapely.Polygon, predicted)), list(map(shapely.Polygon, ground_truth))
    words = [word for word, flag in zip(ground_truth, ignored, strict=True) if not flag]
    regions = [word for word, flag in zip(ground_truth, ignored, strict=True) if flag]
    unmatched = [box for box in predicted if not any((box & region).area > box.area / 2 for region in regions)]
    prediction_count = len(unmatched)
    for word in words:
        candidates = [box for box in unmatched if (box & word).area / (box | word).area > 0.5]
        if candidates:
            unmatched.remove(candidates[0])
    return MatchCounts(prediction_count - len(unmatched), prediction_count, len(words))


def test_metrics_are_computed_from_summed_counts():
    counts = MatchCounts(1, 1, 4) + MatchCounts(2, 3, 2)
    assert (counts.precision, counts.recall, counts.f) == (0.75, 0.5, 0.6)
    assert (MatchCounts().precision, MatchCounts().recall, MatchCounts().f) == (0, 0, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_empty_duplicate_and_degenerate_boxes(protocol):
    word = make_span_quads((0, 100))
    assert count_matches(protocol, make_span_quads(), make_span_quads()) == MatchCounts()
    assert count_matches(protocol, make_span_quads(), word) == MatchCounts(0, 0, 1)
    assert count_matches(protocol, word, make_span_quads()) == MatchCounts(0, 1, 0)
    assert count_matches(protocol, make_span_quads((0, 100), (0, 100)), word) == MatchCounts(1, 2, 1)
    assert count_matches(protocol, word[:, ::-1], word) == MatchCounts(1, 1, 1)
    degenerate, self_intersecting = np.full((1, 4, 2), 5), make_span_quads((0, 30))[:, [0, 1, 3, 2]]
    assert count_matches(protocol, np.concatenate([degenerate, self_intersecting]), word) == MatchCounts(0, 2, 1)


@pytest.mark.parametrize("seed", range(20))
def test_icdar_matches_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    rectangles = rng.uniform([0, 0, 30, 10, -0.5], [100, 40, 60, 30, 0.5], (15, 5))
    predicted = rectangles_to_quads(np.repeat(rectangles, 2, axis=0) + rng.normal(0, [4, 2, 3, 1, 0.1], (30, 5)))
    ground_truth, ignored = rectangles_to_quads(rectangles), rng.random(15) < 0.2

    assert PROTOCOLS["icdar2015"](predicted, ground_truth, ignored) == count_icdar_reference(
        predicted, ground_truth, ignored
    )


def test_iou_of_exactly_half_matches_only_in_coco_text():
    assert [count_matches(name, make_span_quads((0, 50)), make_span_quads((0, 100))).hits for name in PROTOCOLS] == [
        0,
        1,
        0,
    ]


def test_icdar_matches_first_prediction_and_coco_text_best():
    predicted, ground_truth = make_span_quads((20, 120), (0, 100)), make_span_quads((0, 100), (40, 140))
    assert count_matches("icdar2015", predicted, ground_truth).hits == 1
    assert count_matches("coco-text", predicted, ground_truth).hits == 2


def test_ignored_boxes_follow_each_protocol():
    predicted, ground_truth = make_span_quads((0, 100)), make_span_quads((0, 100), (200, 300))
    assert count_matches("icdar2015", predicted, ground_truth, ignored=[0, 1]) == MatchCounts(0, 0, 0)
    assert count_matches("coco-text", predicted, ground_truth, ignored=[0, 1]) == MatchCounts(1, 1, 2)
    assert count_matches("td500", predicted, ground_truth, ignored=[0, 1]) == MatchCounts(1, 1, 1)


def test_coco_text_compares_axis_aligned_boxes():
    assert count_matches("coco-text", make_rotated_quad(30), make_rotated_quad(-30)).hits == 1


@pytest.mark.parametrize(
    ("predicted", "ground_truth", "hits"), [(20, 0, 1), (25, 0, 0), (40, 50, 1), (85, -85, 1), (90, 0, 0)]
)
def test_td500_compares_angles_then_axis_aligned_rectangles(predicted, ground_truth, hits):
    assert count_matches("td500", make_rotated_quad(predicted, x=5), make_rotated_quad(ground_truth)).hits == hits
