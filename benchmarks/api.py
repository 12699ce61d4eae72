"""`Detector.detect`, from file bytes to quads, beside RapidOCR's detector. Each runs in a fresh process."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import Comparison, list_icdar_images
from benchmarks.inputs import BenchmarkInput
from east_core import Detector
from east_core.geometry.quads import compute_sizes
from east_core.imaging.decoding import open_document
from tests.support.pages import encode_pil_image

FileDetector = Callable[[bytes], list[np.ndarray]]
"""Returns the quads of each page of a file."""

DEFAULTS, SAME_PIXELS, OPENVINO = "RapidOCR", "RapidOCR, same pixels", "RapidOCR, OpenVINO"


class Measurement(NamedTuple):
    ms_per_page: float
    peak_mb: float
    quads: np.ndarray


def run(work_directory: Path) -> Iterator[Comparison]:
    cases = [
        (BenchmarkInput("720p photo", list_icdar_images(60)), [DEFAULTS, OPENVINO]),
        (inputs.write_photos(work_directory, "Thumbnail, 320x240", (320, 240), 30), [DEFAULTS, SAME_PIXELS]),
        (inputs.write_photos(work_directory, "12-megapixel photo", (4032, 3024), 4), [DEFAULTS, SAME_PIXELS]),
        (inputs.write_page(work_directory, "A4 at 300 dpi", (2480, 3508), 28, 1.2), [DEFAULTS, SAME_PIXELS]),
        (inputs.write_page(work_directory, "Strip, 600x15000", (600, 15000), 16, 2.2), [DEFAULTS]),
        (inputs.write_page(work_directory, "Sheet, 7800x11000", (7800, 11000), 28, 1.4), [DEFAULTS]),
        (inputs.write_pdf(work_directory, 10), [DEFAULTS, SAME_PIXELS]),
    ]
    for case, peers in cases:
        east = _measure_in_subprocess("east", case)
        for name in peers:
            peer = _measure_in_subprocess(name, case)
            note = f"peer {peer.peak_mb:,.0f} MB"
            if case.words is not None:
                fractions = [find_covered_words(case.words, result.quads).mean() for result in (east, peer)]
                note += f"; words covered {fractions[0]:.1%}, peer {fractions[1]:.1%}"
            yield Comparison(case.name, east.ms_per_page, peer.ms_per_page, name, "ms", east.peak_mb, note)


def find_covered_words(words: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the mask of `words` that lie more than half inside one `predicted` box of at most 3x their height."""
    word_polygons, boxes = (shapely.make_valid(shapely.polygons(quads.astype(float))) for quads in (words, predicted))
    word, box = shapely.STRtree(boxes).query(word_polygons)
    overlaps = shapely.area(shapely.intersection(word_polygons[word], boxes[box]))
    is_tight = np.minimum(*compute_sizes(predicted[box])) <= 3 * np.minimum(*compute_sizes(words[word]))
    return np.isin(np.arange(len(words)), word[(overlaps > shapely.area(word_polygons[word]) / 2) & is_tight])


def _measure_in_subprocess(name: str, case: BenchmarkInput) -> Measurement:
    # A fork server stays small, so a child's peak memory is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure_detector, name, case.files).result()


def _measure_detector(name: str, files: list[Path]) -> Measurement:
    detect_file = _create_east() if name == "east" else create_rapidocr(name)
    contents = [file.read_bytes() for file in files]
    detect_file(list_icdar_images(1)[0].read_bytes())
    detect_file(encode_pil_image(Image.new("L", (2000, 1500)), "JPEG"))  # loads the kernels for large pages
    start = time.perf_counter()
    pages = [quads for data in contents for quads in detect_file(data)]
    ms = 1000 * (time.perf_counter() - start) / len(pages)
    return Measurement(ms, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, pages[0])


def _create_east() -> FileDetector:
    detector = Detector()
    return lambda data: [page.quads for page in detector.detect(data)]


def create_rapidocr(name: str) -> FileDetector:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import EngineType, RapidOCR

    overrides = {
        DEFAULTS: {},
        SAME_PIXELS: {"Global.max_side_len": 100_000, "Det.limit_side_len": 32},
        OPENVINO: {"Det.engine_type": EngineType.OPENVINO},
    }[name]
    ocr = RapidOCR(
        params={"Global.use_cls": False, "Global.use_rec": False, "Global.log_level": "critical", **overrides}
    )

    def detect_file(data: bytes) -> list[np.ndarray]:
        document = open_document(data)  # RapidOCR cannot read PDFs, so it receives east's rendering
        pages = map(document.decode, range(document.page_count)) if document.paged else [data]
        return [np.empty((0, 4, 2)) if (boxes := ocr(page).boxes) is None else boxes for page in pages]

    return detect_file
