"""The accuracy of rotation, script, crops and reading order on public data. Run with -s to print the metrics."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest

from east_core import Detector
from east_core.concurrency import get_available_cpu_count
from east_core.imaging.decoding import decode_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def detector():
    return Detector(engine="onnx", threads=1)


def map_in_threads(function, items):
    with ThreadPoolExecutor(get_available_cpu_count()) as pool:
        return list(pool.map(function, items))


def test_rotation_of_every_form_is_found(detector, shared_directory):
    def detect_rotated(item):
        index, path = item
        return detector.detect(np.rot90(decode_image(path.read_bytes()), -(1 + index % 3)))[0]

    pages = map_in_threads(detect_rotated, enumerate(sorted((shared_directory / "data/funsd/images").iterdir())))
    assert [page.rotation for page in pages] == [90 * (1 + index % 3) for index in range(50)]
    assert {page.script for page in pages} <= {"latin", None}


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
