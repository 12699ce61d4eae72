"""The fraction of words that the blurring recipe in docs/image-datasets.md masks, beside the plain default boxes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Comparison, get_icdar_directory, list_icdar_images
from east_core import Detector
from east_core.postprocessing.masks import rasterize_quads
from tests.support.labels import read_boxes

RECIPE_THRESHOLD, RECIPE_MARGIN = 0, 0.3
MIN_MASKED_FRACTION = 0.9  # of a word's area


def run(work_directory: Path) -> Iterator[Comparison]:
    icdar = get_icdar_directory()
    photos = {image: icdar / f"test_gt/gt_{image.stem}.txt" for image in list_icdar_images(500)[::5]}
    yield _measure_masks("ICDAR 2015 test photos", photos)
    web_images = sorted(icdar.with_name("born_digital").glob("images/*"))
    if files := {image: image.parents[1] / f"labels/gt_{image.stem}.txt" for image in web_images}:
        yield _measure_masks("Born-digital web images", files)


def _measure_masks(case: str, label_files: dict[Path, Path]) -> Comparison:
    """Count the legible words that each mask covers. `label_files` maps each image to its ICDAR labels."""
    detector, is_masked = Detector(threads=1, threshold=RECIPE_THRESHOLD), []
    for image, label_file in label_files.items():
        [page] = detector.detect(image)
        default_quads = page.quads[page.scores >= detector.model.config.threshold].astype(float)
        masks = page.text_mask(RECIPE_MARGIN), rasterize_quads(default_quads, page.width, page.height)
        for outline, _, is_ignored in read_boxes("icdar", label_file.read_bytes()):
            if not is_ignored:
                word = rasterize_quads(np.reshape(outline, (1, 4, 2)).astype(float), page.width, page.height)
                is_masked.append([mask[word].sum() >= MIN_MASKED_FRACTION * word.sum() for mask in masks])
    recall, default_recall = np.mean(is_masked, axis=0)
    note = f"{1 - recall:.1%} of {len(is_masked):,} words in {len(label_files)} images are missed"
    return Comparison(case, recall, default_recall, "default threshold, no margin", "recall", note=note)
