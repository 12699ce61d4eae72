"""The accuracy of rotation, script, crops and reading order on public data. Run with -s to print the metrics."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest

from east_core import Detector
from east_core.concurrency import get_available_cpu_count
from east_core.geometry.quads import compute_sizes, rotate_points
from east_core.imaging.decoding import decode_image

pytestmark = pytest.mark.slow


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
    def detect_upright_and_rotated(item):
        turns, pixels = 1 + item[0] % 3, decode_image(item[1].read_bytes())
        return next(detector.pages(pixels)), next(detector.pages(np.rot90(pixels, -turns))), 90 * turns

    paths = sorted((shared_directory / "data/funsd/images").iterdir())
    forms = map_in_threads(detect_upright_and_rotated, enumerate(paths))
    is_correct = [(upright.rotation, rotated.rotation) == (0, degrees) for upright, rotated, degrees in forms]
    agreements = [compare_successors(*form) for form in forms]
    order_agreement = np.concatenate(agreements).mean()
    print(f"rotation: {sum(is_correct)} of {len(is_correct)}; same successor: {order_agreement:.4f}")
    assert len(is_correct) == 50
    assert all(is_correct)
    assert order_agreement >= 0.95
    assert {page.script for form in forms for page in form[:2]} <= {"latin", None}


def test_most_crops_of_rotated_photos_are_upright(detector, shared_directory):
    def compute_angle_errors(item):
        turns, path = 1 + item[0] % 3, item[1]
        [page] = detector.detect(np.rot90(decode_image(path.read_bytes()), -turns))
        return page.text_angles - turns * np.pi / 2

    paths = sorted((shared_directory / "data/icdar2015/test_images").iterdir())[::4]
    is_upright = np.cos(np.concatenate(map_in_threads(compute_angle_errors, enumerate(paths)))) > np.sqrt(0.5)
    print(f"upright crops of rotated photos: {is_upright.mean():.4f} of {len(is_upright)}")
    assert is_upright.mean() >= 0.8  # docs/layout.md states 0.83


def is_contiguous(page, elements):
    """Return whether the page's boxes never return to a DP-Bench element that they have left."""
    centers = page.quads.mean(1) / (page.width, page.height)
    element_ids = np.full(len(centers), -1)
    for element in elements:
        if element["category"] not in ("Figure", "Chart", "Header", "Footer"):
            corners = np.array([(point["x"], point["y"]) for point in element["coordinates"]])
            element_ids[((centers >= corners.min(0)) & (centers <= corners.max(0))).all(1)] = element["id"]
    runs = [element_id for element_id, _ in groupby(element_ids[element_ids >= 0])]
    return len(runs) == len(set(runs))


def test_paragraphs_and_tables_of_reports_are_read_without_interruption(detector, shared_directory):
    reference = json.loads((shared_directory / "data/dp_bench/reference.json").read_bytes())
    paths = sorted((shared_directory / "data/dp_bench/pdfs").iterdir())
    pages = map_in_threads(lambda path: detector.detect(path)[0], paths)
    results = [is_contiguous(page, reference[path.name]["elements"]) for page, path in zip(pages, paths, strict=True)]
    print(f"contiguous: {sum(results[::2])} of the tuning half, {sum(results[1::2])} of the held-out half")
    assert len(results) == 100
    assert sum(results) >= 88
    assert {page.script for page in pages} <= {"latin", None}
