import numpy as np
import pytest

from east_core.detection.tiles import TILE_PX, plan_tiles, run_tiled_inference
from east_core.geometry.nms import locality_aware_nms
from tests.support.pages import RenderedPage, compute_f_score


def test_tiles_partition_page_and_have_bounded_size():
    for height, width in np.exp(np.random.default_rng(0).uniform(0, 10.5, (500, 2))).astype(int).tolist():
        tiles = plan_tiles(height, width, TILE_PX)
        assert sum((r.core_stop - r.core_start) * (c.core_stop - c.core_start) for r, c in tiles) == height * width
        for rows, cols in tiles:
            assert (rows.stop - rows.start) * (cols.stop - cols.start) <= 1.03 * TILE_PX**2
            assert all(span.start % 32 == 0 and span.core_start < span.core_stop for span in (rows, cols))


@pytest.mark.slow
def test_tiled_inference_matches_whole_page(detector):
    pixels = RenderedPage(1400, 1100).fill(14).pixels
    assert len(plan_tiles(1100, 1400, 640)) > 4
    tiled, whole = (
        locality_aware_nms(run_tiled_inference(detector.engine, pixels, 0.5, side)).quads for side in (640, TILE_PX)
    )
    assert compute_f_score(tiled, whole) >= 0.99
