import numpy as np
import pytest
import shapely

from east_core.geometry.label_maps import IGNORED, build_label_maps, shrink_quad
from east_core.geometry.nms import locality_aware_nms
from east_core.geometry.quads import as_quads, bounds_to_quads, canonicalize_quads, rectangles_to_quads
from tests.support.quads import compute_shapely_iou, find_candidates, make_convex_quads, make_ideal_maps

KEEP, IGNORE = np.array([False]), np.array([True])


def test_shrink_quad_insets_by_three_tenths_of_shorter_edge():
    [quad] = as_quads(bounds_to_quads([0, 0, 100, 20]))
    assert shrink_quad(quad) == pytest.approx(bounds_to_quads([6, 6, 94, 14])[0])


def test_text_cells_have_centers_in_shrunk_quad():
    y, x = np.mgrid[2:256:4, 2:256:4]
    for quad in make_convex_quads(np.random.default_rng(0), 50) + 70:
        inside = shapely.intersects_xy(shapely.Polygon(shrink_quad(quad)), x, y)
        weights = build_label_maps(quad[None], KEEP, 256)[0]
        if inside.any():
            assert ((weights > 0) == inside).all()
            assert (weights**2).sum() == pytest.approx(1, abs=1e-4)


def test_every_word_has_at_least_one_text_cell():
    rng = np.random.default_rng(1)
    for _ in range(300):
        quad = rectangles_to_quads([*rng.uniform(20, 44, 2), *rng.uniform(2, 12, 2), rng.uniform(-2, 2)])
        assert (build_label_maps(quad, KEEP, 64)[0] > 0).any()


@pytest.mark.parametrize("geometry", ["rbox", "quad"])
@pytest.mark.parametrize("voting", [False, True])
def test_label_maps_round_trip_at_every_angle(geometry, voting):
    for degrees in range(-180, 180):
        quad = rectangles_to_quads([63, 66, 90, 22, np.radians(degrees)])
        [decoded] = locality_aware_nms(find_candidates(make_ideal_maps(quad, 128, geometry), 0.5), voting=voting).quads
        assert compute_shapely_iou(decoded, quad[0]) > 0.999


def test_quad_geometry_preserves_non_rectangular_shape():
    quad = np.array([[[20, 30], [100, 20], [110, 70], [25, 55]]], float)
    decoded = locality_aware_nms(find_candidates(make_ideal_maps(quad, 128, "quad"), 0.5)).quads
    assert canonicalize_quads(decoded) == pytest.approx(quad, abs=1e-3)
    assert build_label_maps(quad, KEEP, 128, "quad")[9].max() == pytest.approx(np.hypot(5, 25))


def test_ignored_word_does_not_mask_overlapping_word():
    quads = bounds_to_quads([[16, 16, 48, 32], [8, 8, 56, 40]])
    for order in ([0, 1], [1, 0]):
        weights = build_label_maps(quads[order], np.array([False, True])[order], 64)[0]
        assert ((weights > 0) == (build_label_maps(quads[:1], KEEP, 64)[0] > 0)).all()
        assert np.count_nonzero(weights) == 12 * 8


@pytest.mark.parametrize("geometry", ["rbox", "quad"])
def test_clipped_word_targets_describe_visible_part(geometry):
    decoded = find_candidates(make_ideal_maps(bounds_to_quads([30, 20, 200, 40]), 64, geometry), 0.5).quads
    assert decoded[0] == pytest.approx(bounds_to_quads([30, 20, 64, 40])[0], abs=1e-3)


def test_word_with_half_its_height_clipped_is_ignored():
    assert set(build_label_maps(bounds_to_quads([10, -12, 50, 12]), KEEP, 64)[0].ravel()) == {0, IGNORED}


@pytest.mark.parametrize("bounds", [[], [100, 100, 150, 120], [11, 11, 11, 11], [10, 11, 40, 11]])
def test_absent_outside_or_degenerate_word_has_no_text_cells(bounds):
    quads = bounds_to_quads(bounds)
    assert build_label_maps(quads, np.zeros(len(quads), bool), 64).max() == 0
