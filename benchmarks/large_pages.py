"""The automatic scale on large pages, beside the native scale: time, and the words that it loses. Part of `api`."""

import io
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageFilter

from benchmarks.harness import EAST, Comparison, get_icdar_directory, run_command, time_call
from east_core import Detector
from east_core.datasets.sample import Sample
from east_core.geometry.quads import compute_sizes
from pipelines.dataset import Dataset
from tests.support.pages import RenderedPage, encode_pil_image

PHOTO_COUNT, SCAN_COUNT = 100, 8


class LabeledFile(NamedTuple):
    data: bytes
    words: np.ndarray
    """The (N, 4, 2) ground truth quads."""


def run(work_directory: Path) -> Iterator[Comparison]:
    icdar, funsd = get_icdar_directory(), get_icdar_directory().with_name("funsd")
    yield compare_scales("A4 scans with text of 3 to 14 points", map(render_scan, range(SCAN_COUNT)))
    photos = prepare_samples(work_directory / "photos", "icdar", icdar / "test_images", icdar / "test_gt")
    yield compare_scales("12-megapixel photos", (enlarge_sample(photo, 3.6) for photo in islice(photos, PHOTO_COUNT)))
    if funsd.is_dir():
        forms = prepare_samples(work_directory / "forms", "funsd", funsd / "images", funsd / "annotations")
        held_out_forms = sorted(forms, key=lambda form: form.id)[1::2]
        yield compare_scales("FUNSD forms, enlarged to 300 dpi", (enlarge_sample(form, 3.3) for form in held_out_forms))


def compare_scales(name: str, files: Iterable[LabeledFile]) -> Comparison:
    """Time both scales on `files`, and count the ground truth words that only one of them covers."""
    detector, elapsed_s, is_covered = Detector(), {"auto": [], 1: []}, {"auto": [], 1: []}
    detector.warm_up()
    for data, words in files:
        for scale in elapsed_s:
            pages = []
            elapsed_s[scale].append(time_call(lambda: pages.extend(detector.detect(data, scale=scale))))  # noqa: B023
            is_covered[scale].extend(find_covered_words(words, pages[0].quads))
    auto, native = np.array(is_covered["auto"]), np.array(is_covered[1])
    lost_count, gained_count = (native & ~auto).sum(), (auto & ~native).sum()
    note = f"of {native.sum():,} words, {lost_count} lost ({lost_count / native.sum():.2%}); {gained_count} gained"
    auto_ms, native_ms = (1000 * np.mean(values) for values in elapsed_s.values())
    return Comparison(name, auto_ms, native_ms, "--scale 1", "ms", note=note)


def find_covered_words(words: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the mask of `words` that lie more than half inside one `predicted` box of at most 3x their height."""
    word_polygons, boxes = (shapely.make_valid(shapely.polygons(quads.astype(float))) for quads in (words, predicted))
    word, box = shapely.STRtree(boxes).query(word_polygons)
    overlaps = shapely.area(shapely.intersection(word_polygons[word], boxes[box]))
    is_tight = np.minimum(*compute_sizes(predicted[box])) <= 3 * np.minimum(*compute_sizes(words[word]))
    return np.isin(np.arange(len(words)), word[(overlaps > shapely.area(word_polygons[word]) / 2) & is_tight])


def prepare_samples(output_directory: Path, label_format: str, images: Path, labels: Path) -> Iterator[Sample]:
    run_command(
        EAST, "prepare", "--format", label_format, "--images", images, "--labels", labels, "-o", output_directory
    )
    return iter(Dataset.open(str(output_directory)))


def enlarge_sample(sample: Sample, factor: float) -> LabeledFile:
    image = Image.open(io.BytesIO(sample.image)).convert("RGB")
    image = image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.BICUBIC)
    return LabeledFile(encode_pil_image(image, "JPEG", quality=90), sample.quads[~sample.ignored] * factor)


def render_scan(seed: int) -> LabeledFile:
    """Render a blurred A4 JPEG at 300 dpi: paragraphs of 8 to 14 points, a 5-point footnote and a 3-point line."""
    rng = random.Random(seed)
    page = RenderedPage(
        2480, 3508, seed, ("DejaVuSerif.ttf", "DejaVuSans.ttf", "STIXGeneral.ttf", "cmr10.ttf")[seed % 4]
    )
    for top in range(250, 2800, 650):
        page.fill(round(rng.uniform(8, 14) * 300 / 72), (220, top, rng.randint(1400, 2260), top + 560))
    page.fill(21, (220, 3000, 2260, 3130)).fill(12, (left := rng.randint(220, 1800), 3300, left + 400, 3320))
    image = page.image.convert("L").filter(ImageFilter.GaussianBlur(0.7))
    return LabeledFile(encode_pil_image(image, "JPEG", quality=75), page.quads)
