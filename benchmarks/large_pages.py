"""The automatic scale on labeled pages that are enlarged, beside the native scale: time and F-score."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import EAST, Comparison, get_icdar_directory, run_command, time_call
from east_core import Detector
from east_core.datasets.sample import Sample
from east_core.evaluation import PROTOCOLS, MatchCounts
from pipelines.dataset import Dataset
from tests.support.pages import encode_pil_image

FORM_FACTOR = 3.3  # to about 300 dpi
PHOTO_PIXELS = 12_000_000


def run(work_directory: Path) -> Iterator[Comparison]:
    funsd, mlt = (get_icdar_directory().with_name(name) for name in ("funsd", "mlt"))
    forms = prepare_samples(work_directory / "forms", "funsd", funsd / "images", funsd / "annotations")
    yield compare_scales("FUNSD forms, enlarged 3.3 times", ((form, FORM_FACTOR) for form in forms))
    photos = prepare_samples(work_directory / "photos", "icdar", mlt / "images", mlt / "labels")
    factors = ((photo, math.sqrt(PHOTO_PIXELS / photo.width / photo.height)) for photo in photos)
    yield compare_scales("MLT photos, enlarged to 12 megapixels", factors)


def compare_scales(name: str, samples: Iterable[tuple[Sample, float]]) -> Comparison:
    """Time and score both scales on each sample, enlarged by its factor."""
    detector, elapsed_s, counts = Detector(), {"auto": [], 1: []}, {"auto": MatchCounts(), 1: MatchCounts()}
    detector.warm_up()
    for sample, factor in samples:
        image = Image.open(io.BytesIO(sample.image)).convert("RGB")
        image = image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.BICUBIC)
        data = encode_pil_image(image, "JPEG", quality=90)
        for scale in elapsed_s:
            pages = []
            elapsed_s[scale].append(time_call(lambda: pages.extend(detector.detect(data, scale=scale))))  # noqa: B023
            counts[scale] += PROTOCOLS["icdar2015"](pages[0].quads, sample.quads * factor, sample.ignored)
    auto_ms, native_ms = (1000 * np.mean(values) for values in elapsed_s.values())
    note = f"F {counts['auto'].f:.3f}, and {counts[1].f:.3f} at --scale 1"
    return Comparison(name, auto_ms, native_ms, "--scale 1", "ms", note=note)


def prepare_samples(output_directory: Path, label_format: str, images: Path, labels: Path) -> Iterator[Sample]:
    run_command(
        EAST, "prepare", "--format", label_format, "--images", images, "--labels", labels, "-o", output_directory
    )
    return iter(Dataset.open(str(output_directory)))
