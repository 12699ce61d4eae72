"""The accuracy of rotation and reading order that the model card states. Run with -s to print the metrics."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from east_core import Detector
from east_core.concurrency import get_available_cpu_count
from east_core.geometry.quads import compute_sizes, rotate_points
from east_core.imaging.decoding import decode_image


@pytest.fixture(scope="module")
def detector():
    return Detector(engine="onnx", threads=1)


def map_in_threads(function, items):
    with ThreadPoolExecutor(get_available_cpu_count()) as pool:
        return list(pool.map(function, items))


def compare_successors(upright, rotated, degrees):
    """For the words found on both pages, return whether each is followed by the same word on both."""
    centers = rotate_points(rotated.quads.mean(1) - (rotated.width / 2, rotated.height / 2), -np.radians(degrees))
    distances = np.linalg.norm(
        upright.quads.mean(1)[:, None] - (upright.width / 2, upright.height / 2) - centers, axis=2
    )
    nearest = distances.argmin(1)
    is_mutual = distances.argmin(0)[nearest] == np.arange(len(nearest))
    is_close = distances.min(1) < np.minimum(*compute_sizes(upright.quads))
    return np.diff(nearest[is_mutual & is_close].argsort().argsort()) == 1


def test_rotated_forms_are_read_like_upright_forms(detector, shared_directory):
    def detect_at_each_rotation(path):
        pixels = decode_image(path.read_bytes())
        return [next(detector.pages(np.rot90(pixels, -turns))) for turns in range(4)]

    forms = map_in_threads(detect_at_each_rotation, sorted((shared_directory / "data/funsd/images").iterdir()))
    is_correct = [page.rotation == 90 * turns for pages in forms for turns, page in enumerate(pages)]
    agreements = [compare_successors(pages[0], pages[turns], 90 * turns) for pages in forms for turns in (1, 2, 3)]
    order_agreement = np.concatenate(agreements).mean()
    print(f"rotation: {sum(is_correct)} of {len(is_correct)}; same successor: {order_agreement:.4f}")
    assert len(is_correct) == 200
    assert np.mean(is_correct) >= 0.99
    assert order_agreement >= 0.95


def test_upright_photos_are_rarely_called_rotated(detector, shared_directory):
    paths = sorted((shared_directory / "data/icdar2015/test_images").iterdir())
    rotations = map_in_threads(lambda path: detector.detect(path)[0].rotation, paths)
    rotated_count = sum(rotation not in (0, None) for rotation in rotations)
    print(f"called rotated: {rotated_count} of {len(paths)}")
    assert len(paths) == 500
    assert rotated_count <= 5
