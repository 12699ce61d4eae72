import numpy as np
import pytest
import shapely

from east_core.geometry.polygons import allocate_clip_buffer, iou_exceeds, make_convex
from east_core.geometry.quads import (
    as_quads,
    bounds_to_quads,
    canonicalize_quads,
    compute_areas,
    quads_to_rectangles,
    rectangles_to_quads,
)
from east_core.geometry.spatial_index import find_contained_pairs, find_overlapping_pairs, label_connected_components
from tests.support.quads import compute_shapely_iou, make_convex_quads


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def has_iou(a, b, expected):
    """Check `iou_exceeds` at thresholds next to `expected`, and at distant ones, which use the fast path."""
    thresholds = [t for t in (expected - 1e-9, expected + 1e-9, 0.05, 0.2, 0.8) if t > 0]
    return all(
        iou_exceeds(a, b, threshold, allocate_clip_buffer()) == (expected > threshold) for threshold in thresholds
    )


def test_iou_matches_shapely(rng):
    for a, b in zip(make_convex_quads(rng, 500), make_convex_quads(rng, 500), strict=True):
        assert has_iou(a, b, compute_shapely_iou(a, b))
        similar = a * rng.uniform(0.7, 1.3) + rng.normal(0, 2, 2)
        assert has_iou(a, similar, compute_shapely_iou(a, similar))


@pytest.mark.parametrize(
    ("other", "expected"),
    [([0, 0, 4, 2], 1), ([4, 0, 8, 2], 0), ([0, 0, 2, 2], 0.5), ([1, 1, 1, 1], 0), ([0, 1, 4, 1], 0)],
)
def test_iou_with_shared_edges_and_degenerate_quads(other, expected):
    a, b = as_quads(bounds_to_quads([[0, 0, 4, 2], other]))
    assert has_iou(a, b, expected)
    assert has_iou(b, a, expected)


def test_make_convex_returns_convex_hull(rng):
    for quad in rng.uniform(0, 100, (500, 4, 2)):
        hull = shapely.multipoints(quad).convex_hull
        make_convex(quad)
        assert compute_areas(quad[None])[0] == pytest.approx(hull.area)
        assert shapely.hausdorff_distance(shapely.Polygon(quad), hull) < 1e-9


def test_make_convex_preserves_convex_quad(rng):
    for quad in make_convex_quads(rng, 100):
        before = quad.copy()
        make_convex(quad)
        assert (quad == before).all()


def test_canonical_form_is_independent_of_vertex_order(rng):
    quads = make_convex_quads(rng, 200)
    expected = canonicalize_quads(quads)
    assert (compute_areas(expected) > 0).all()
    for shift in range(4):
        assert (canonicalize_quads(np.roll(quads, shift, axis=1)) == expected).all()
        assert (canonicalize_quads(np.roll(quads[:, ::-1], shift, axis=1)) == expected).all()


@pytest.mark.parametrize("degrees", range(-180, 180, 7))
def test_canonical_first_edge_is_upper_edge_nearest_to_horizontal(degrees):
    [quad] = canonicalize_quads(rectangles_to_quads([50, 50, 40, 10, np.radians(degrees)]))
    dx, dy = quad[1] - quad[0]
    assert dx >= abs(dy) - 1e-4
    assert quad[:2, 1].mean() < quad[2:, 1].mean()


def test_rectangles_have_minimum_area(rng):
    quads = rng.uniform(0, 100, (300, 4, 2))
    rectangles = quads_to_rectangles(quads)
    points = shapely.multipoints(quads)
    assert rectangles[:, 2] * rectangles[:, 3] == pytest.approx(shapely.area(shapely.oriented_envelope(points)))
    assert shapely.covers(shapely.buffer(shapely.polygons(rectangles_to_quads(rectangles)), 1e-3), points).all()
    assert (abs(rectangles[:, 4]) <= np.pi / 4).all()


@pytest.mark.parametrize("count", [0, 1, 2, 400])
def test_find_overlapping_pairs_matches_shapely(rng, count):
    corners = rng.uniform(-500, 500, (count, 2))
    bounds = np.hstack([corners, corners + np.exp(rng.uniform(0, 6, (count, 2)))])
    boxes = shapely.box(*bounds.T)
    expected = [[i, j] for i in range(count) for j in np.flatnonzero(shapely.intersects(boxes[i], boxes)) if i != j]
    assert sorted(find_overlapping_pairs(bounds).tolist()) == expected


def test_find_contained_pairs_matches_shapely(rng):
    quads = make_convex_quads(rng, 60)
    shapes = shapely.polygons(quads)
    fractions = shapely.area(shapely.intersection(shapes[:, None], shapes)) / shapely.area(shapes)[:, None]
    assert sorted(find_contained_pairs(quads, 0.5).tolist()) == np.argwhere(fractions - np.eye(60) > 0.5).tolist()


def test_connected_components_are_transitive():
    assert label_connected_components(7, np.array([[5, 4], [1, 6], [4, 3], [6, 3]])).tolist() == [0, 1, 2, 1, 1, 1, 1]
