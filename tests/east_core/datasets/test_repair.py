import numpy as np
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from east_core.datasets.annotations import AnnotatedBox
from east_core.datasets.repair import repair_boxes
from east_core.geometry.quads import compute_areas

QUAD = [[10, 20], [90, 20], [90, 40], [10, 40]]


@pytest.mark.parametrize(
    ("outline", "expected", "note"),
    [
        ([90, 40, 10, 40, 10, 20, 90, 20], QUAD, None),
        ([10, 20, 10, 40, 90, 40, 90, 20], QUAD, "counterclockwise"),
        ([10, 20, 90, 20, 10, 40, 90, 40], QUAD, "self-intersecting"),
        ([10, 20, 50, 22, 90, 20, 90, 40, 50, 38, 10, 40], QUAD, "6 points"),
        ([10, 20, 150, 20, 150, 40, 10, 40], [[10, 20], [100, 20], [100, 40], [10, 40]], "partly outside"),
        ([50, 10, 150, 50, 150, 60, 50, 20], [[50, 10], [100, 30], [100, 40], [50, 20]], "partly outside"),
        ([10, 20, 50, 20, 90, 20, 10, 20], None, "no area"),
        ([10, 20], None, "no area"),
        ([], None, "no area"),
        ([110, 20, 190, 20, 190, 40, 110, 40], None, "outside the image"),
    ],
)
def test_repair_boxes_fixes_or_drops_invalid_outlines(outline, expected, note):
    boxes, quads, notes = repair_boxes([AnnotatedBox("line 3", outline)], 100, 60)

    assert quads.tolist() == ([expected] if expected else [])
    assert len(boxes) == len(quads)
    assert [text.startswith(f"line 3: {note}") for text in notes] == ([True] if note else [])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-40, 140), st.integers(-40, 100)), min_size=3, max_size=6))
@example([(59, 2), (101, 33), (34, -18)])
@example([(101, -30), (59, 10), (-4, 60), (69, 8)])
def test_any_points_give_clockwise_quad_over_visible_part(points):
    visible = shapely.MultiPoint(points).convex_hull & shapely.box(0, 0, 100, 60)
    quads = repair_boxes([AnnotatedBox("", np.ravel(points).tolist())], 100, 60).quads

    assert len(quads) == 1 or visible.area < 1.1
    for quad in quads:
        assert shapely.Polygon(quad).is_valid
        assert compute_areas(quad[None]) > 0
        assert ((quad >= 0) & (quad <= [100, 60])).all()
        assert (shapely.Polygon(quad) & visible).area > 0.4 * (shapely.Polygon(quad) | visible).area  # a triangle: 0.5
