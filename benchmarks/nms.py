"""Compare locality-aware NMS with the C++ `lanms-neo` on the same candidates."""

from collections.abc import Iterator
from pathlib import Path

import lanms
import numpy as np

from benchmarks import inputs
from benchmarks.harness import Comparison, list_icdar_images, measure_median_time, time_call
from east_core import Detector
from east_core.detection.tiles import run_tiled_inference
from east_core.geometry.candidates import Candidates
from east_core.geometry.nms import IOU_THRESHOLD, locality_aware_nms
from east_core.geometry.quads import as_quads, bounds_to_quads
from east_core.imaging.decoding import decode_image


def run(work_directory: Path) -> Iterator[Comparison]:
    engine = Detector().engine
    dense = inputs.write_page(work_directory, "Dense page", (2480, 3508), 28, 1.2)
    for name, files in ("ICDAR 2015 photo", list_icdar_images(60)), (dense.name, dense.files):
        pages = [run_tiled_inference(engine, decode_image(file.read_bytes()), 0.5) for file in files]
        note = f"{sum(len(page.scores) for page in pages) // len(pages):,} candidates"
        yield Comparison(name, _measure_east_ms(pages), _measure_lanms_ms(pages), "lanms-neo", "ms", note=note)
    small_ms, large_ms = (_measure_east_ms([_make_disjoint_candidates(count)]) for count in (5_760, 57_600))
    yield Comparison(
        "57,600 disjoint boxes",
        large_ms,
        10 * small_ms,
        "ten times 5,760",
        "ms",
        note=f"{large_ms / small_ms:.1f} times as long",
    )


def _measure_east_ms(pages: list[Candidates]) -> float:
    return 1000 * measure_median_time(lambda: [locality_aware_nms(page) for page in pages], 9) / len(pages)


def _measure_lanms_ms(pages: list[Candidates]) -> float:
    arrays = [np.column_stack([page.quads.reshape(-1, 8), page.scores]).astype(np.float32) for page in pages]
    return 1000 * time_call(lambda: [lanms.merge_quadrangle_n9(array, IOU_THRESHOLD) for array in arrays]) / len(pages)


def _make_disjoint_candidates(count: int) -> Candidates:
    rows, cols = np.divmod(np.arange(count), round(count**0.5))
    corners = np.column_stack([cols * 40, rows * 16])
    quads = as_quads(bounds_to_quads(np.hstack([corners, np.add(corners, (32, 12))])))
    return Candidates(quads, np.random.default_rng(0).uniform(0.5, 1, count), quads.mean(1))
