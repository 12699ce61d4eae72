import cv2
import numpy as np
import pytest

from east_core.detection.scales.mosaic import detect_in_regions
from east_core.detection.scales.regions import plan_regions
from east_core.detection.single_scale import ScoredQuads
from east_core.geometry.quads import as_quads, bounds_to_quads, quads_to_bounds


class BlobDetector:
    """Returns the bounding box of each dark connected component."""

    def detect_boxes(self, pixels):
        x, y, width, height, _ = cv2.connectedComponentsWithStats((pixels[..., 0] < 128).view(np.uint8))[2][1:].T
        return ScoredQuads(as_quads(bounds_to_quads(np.column_stack([x, y, x + width, y + height]))), np.ones(len(x)))


def make_random_bounds(rng, width, height):
    starts = rng.integers(0, (width - 4, height - 4), (rng.integers(1, 25), 2))
    return np.hstack([starts, np.minimum(starts + rng.integers(4, (90, 30), starts.shape), (width - 1, height - 1))])


@pytest.mark.parametrize("seed", range(20))
def test_regions_are_disjoint_and_cover_bounds_with_margin(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(100, 1200, 2)
    bounds, cover_counts = make_random_bounds(rng, width, height), np.zeros((height, width), int)
    for x0, y0, x1, y1 in plan_regions(bounds, 10, (width, height)):
        cover_counts[y0:y1, x0:x1] += 1
    assert cover_counts.max() == 1
    for x0, y0, x1, y1 in (bounds + np.array([-10, -10, 10, 10])).clip(0):
        assert cover_counts[y0:y1, x0:x1].all()


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_mosaic_boxes_map_back_to_image_coordinates(seed, scale):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(300, 1200, 2)
    bounds, pixels = make_random_bounds(rng, width, height), np.full((height, width, 3), 255, np.uint8)
    for x0, y0, x1, y1 in bounds:
        pixels[y0:y1, x0:x1] = 0
    actual = detect_in_regions(BlobDetector(), pixels, plan_regions(bounds, 12, (width, height)), scale)
    expected = BlobDetector().detect_boxes(pixels)
    assert sorted(quads_to_bounds(actual.quads).tolist()) == sorted(quads_to_bounds(expected.quads).tolist())


def test_box_cut_off_by_region_is_dropped():
    pixels = np.full((300, 400, 3), 255, np.uint8)
    pixels[80:90, 80:100] = pixels[100:110, 90:200] = 0
    boxes = detect_in_regions(BlobDetector(), pixels, np.array([[64, 64, 128, 128]]))
    assert quads_to_bounds(boxes.quads).tolist() == [[80, 80, 100, 90]]
