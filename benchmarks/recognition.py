"""Word recall and time of `--recognizer` on FUNSD, beside each recognizer's own whole-page pipeline."""

import io
import json
import os
import random
import resource
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from benchmarks.harness import Comparison
from east_core import Detector

TUNING_PAGE_COUNT = 25  # the crop sizes were chosen on the first pages in name order, which are therefore left out

TextReader = Callable[[bytes], str]  # from an encoded page to its text


class FunsdPage(NamedTuple):
    png: bytes
    words: Counter[str]


class RecognitionMetrics(NamedTuple):
    recall: float
    precision: float
    ms_per_page: float
    cpu_ms_per_page: float


def run(work_directory: Path) -> Iterator[Comparison]:
    for name in ("tesseract", "rapidocr"):
        detector = Detector(engine="onnx", recognizer=name)
        for case, rotations in (("upright", [0]), ("rotated", [0, 90, 180, 270])):
            pages = _load_pages(rotations)
            baseline_name, read_whole_page = _create_baseline(name, is_upright=case == "upright")
            east = _measure_reader(partial(_read_with_east, detector), pages)
            baseline = _measure_reader(read_whole_page, pages)
            note = f"{len(pages)} pages; precision {east.precision:.3f} and {baseline.precision:.3f}"
            yield Comparison(f"{name}, {case}", east.recall, baseline.recall, baseline_name, "recall", note=note)
            note = f"CPU time {east.cpu_ms_per_page:,.0f} and {baseline.cpu_ms_per_page:,.0f} ms"
            yield Comparison(f"{name}, {case}", east.ms_per_page, baseline.ms_per_page, baseline_name, "ms", note=note)


def _load_pages(rotations: list[int]) -> list[FunsdPage]:
    """Return the held-out pages, each rotated by a seeded choice from `rotations`, in degrees."""
    directory = Path(os.environ.get("EAST_FUNSD", Path(__file__).parents[2] / "shared/data/funsd"))
    if not (paths := sorted(directory.glob("images/*"))[TUNING_PAGE_COUNT:]):
        raise SystemExit(f"{directory} has too few images: set EAST_FUNSD as docs/recognition.md describes")
    generator, pages = random.Random(0), []
    for path in paths:
        with Image.open(path) as image:
            image.rotate(generator.choice(rotations), expand=True).save(buffer := io.BytesIO(), "PNG")
        fields = json.loads((directory / "annotations" / f"{path.stem}.json").read_bytes())["form"]
        text = " ".join(word["text"] for field in fields for word in field["words"])
        pages.append(FunsdPage(buffer.getvalue(), Counter(text.split())))
    return pages


def _measure_reader(read_text: TextReader, pages: list[FunsdPage]) -> RecognitionMetrics:
    """Compare the multisets of whitespace-separated words on each page. A word matches only if it is identical."""
    read_text(pages[0].png)
    start, cpu_start = time.perf_counter(), _get_cpu_seconds()
    predictions = [Counter(read_text(page.png).split()) for page in pages]
    seconds, cpu_seconds = time.perf_counter() - start, _get_cpu_seconds() - cpu_start
    match_count = sum((words & page.words).total() for words, page in zip(predictions, pages, strict=True))
    return RecognitionMetrics(
        recall=match_count / sum(page.words.total() for page in pages),
        precision=match_count / max(1, sum(words.total() for words in predictions)),
        ms_per_page=1000 * seconds / len(pages),
        cpu_ms_per_page=1000 * cpu_seconds / len(pages),
    )


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _read_with_east(detector: Detector, png: bytes) -> str:
    return detector.detect(png)[0].text or ""


def _create_baseline(name: str, is_upright: bool) -> tuple[str, TextReader]:
    """Return the label and the function of a recognizer's own pipeline."""
    if name == "rapidocr":
        from rapidocr import RapidOCR

        pipeline = RapidOCR(params={"Global.log_level": "critical"})
        return "RapidOCR", lambda png: " ".join(getattr(pipeline(png), "txts", None) or ())
    mode = "3" if is_upright else "1"  # the default, and the default with orientation detection
    command = ["tesseract", "stdin", "stdout", "--psm", mode]
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}  # its OpenMP threads slow it down on few cores

    def read_with_tesseract(png: bytes) -> str:
        return subprocess.run(command, input=png, env=environment, capture_output=True, check=True).stdout.decode()

    return f"tesseract --psm {mode}", read_with_tesseract
