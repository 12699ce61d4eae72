import numpy as np
import pytest

from east_core.geometry.nms import locality_aware_nms
from east_core.geometry.quads import bounds_to_quads, canonicalize_quads, rotate_points
from east_core.postprocessing.fragment_merging import merge_word_fragments
from tests.support.quads import compute_shapely_iou, find_candidates, make_ideal_maps


@pytest.mark.parametrize("degrees", [0, 10, 44, 46, 90, -30])
def test_merge_word_fragments_handles_limited_receptive_field(degrees):
    words = rotate_points(bounds_to_quads([[-450, -10, 50, 10], [56, -10, 450, 10]]), np.radians(degrees)) + 512
    maps = make_ideal_maps(words, 1024)
    maps[1:5] = maps[1:5].clip(max=np.log(70 / 16))  # simulate a receptive field radius of 70 pixels
    merged = locality_aware_nms(candidates := find_candidates(maps, 0.5))
    quads, _ = merge_word_fragments(candidates, merged)
    assert len(merged.quads) > len(quads) == 2
    assert all(max(compute_shapely_iou(word, quad) for quad in canonicalize_quads(quads)) > 0.97 for word in words)
