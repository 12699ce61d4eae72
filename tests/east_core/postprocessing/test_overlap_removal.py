import numpy as np
import pytest

from east_core.geometry.quads import bounds_to_quads, quads_to_bounds, rotate_points
from east_core.postprocessing.overlap_removal import remove_overlaps

THRESHOLD = 0.75


@pytest.mark.parametrize("degrees", [0, 25, 90, 170])
@pytest.mark.parametrize(
    ("second", "score", "expected"),
    [
        pytest.param([70, 0, 160, 20], 0.9, [[0, 0, 160, 20]], id="two shared characters"),
        pytest.param([90, 0, 160, 20], 0.9, [[0, 0, 95, 20], [95, 0, 160, 20]], id="one shared character"),
        pytest.param([97, 0, 160, 20], 0.9, [[0, 0, 100, 20], [97, 0, 160, 20]], id="shared margin"),
        pytest.param([0, 16, 100, 36], 0.9, [[0, 0, 100, 20], [0, 16, 100, 36]], id="next line"),
        pytest.param([40, 6, 60, 14], 0.99, [[0, 0, 100, 20]], id="fragment"),
        pytest.param([70, 0, 300, 20], 0.7, [[0, 0, 100, 20]], id="low score"),
    ],
)
def test_each_character_is_in_one_box(second, score, expected, degrees):
    quads = rotate_points(bounds_to_quads([[0, 0, 100, 20], second]), np.radians(degrees))
    quads, _ = remove_overlaps(quads, np.array([0.9, score]), THRESHOLD)
    assert quads_to_bounds(rotate_points(quads, -np.radians(degrees))) == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_of_a_line_share_at_most_their_margins_and_lose_no_interior(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.uniform(60, 120, 12)
    starts = np.cumsum([0, *(lengths[:-1] - rng.uniform(-10, 28, 11))])
    quads = bounds_to_quads(np.column_stack([starts, np.zeros(12), starts + lengths, np.full(12, 20)]))
    bounds = quads_to_bounds(remove_overlaps(quads, rng.uniform(THRESHOLD, 1, 12), THRESHOLD)[0])
    assert (bounds[:-1, 2] - bounds[1:, 0]).max() <= 5
    positions = np.concatenate(np.linspace(starts + 0.01, starts + lengths - 0.01, 30))[:, None]
    assert ((bounds[:, 0] <= positions) & (positions <= bounds[:, 2])).any(1).all()
