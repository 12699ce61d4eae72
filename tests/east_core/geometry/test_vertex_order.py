import numpy as np

from east_core.geometry.polygons import align_first_edge
from east_core.geometry.quads import canonicalize_quads, rectangles_to_quads
from tests.support.quads import make_convex_quads


def test_first_edge_of_aligned_rectangle_is_closest_to_angle():
    rng = np.random.default_rng(0)
    quads = rectangles_to_quads(rng.uniform((0, 0, 5, 5, -4), (100, 100, 50, 50, 4), (200, 5)))
    angles = rng.uniform(-4, 4, len(quads))
    aligned = align_first_edge(quads, angles)
    dx, dy = (aligned[:, 1] - aligned[:, 0]).T
    assert (np.cos(np.arctan2(dy, dx) - angles) > np.cos(np.pi / 4) - 1e-4).all()
    assert np.any([(np.roll(quads, shift, axis=1) == aligned).all((1, 2)) for shift in range(4)], axis=0).all()


def test_canonical_form_equals_alignment_to_horizontal():
    quads = make_convex_quads(np.random.default_rng(0), 200)
    assert (canonicalize_quads(quads) == align_first_edge(quads, 0.0).astype(np.float32)).all()
