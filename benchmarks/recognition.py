"""Word recall and CPU time of `--recognizer`, beside each recognizer's own whole-page pipeline, on one thread each.

Environment variables:
    EAST_DATA: The directory with `sroie`, `funsd`, `born_digital`, `icdar2015` and `dp_bench`.
    EAST_PAGE_COUNT: Measure only this many pages from the start of each half of a set.
    EAST_CASES: Measure only the cases whose names match this regular expression, such as "rapidocr, funsd".
"""

import json
import os
import re
import resource
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2

from benchmarks.harness import Comparison
from east_core import Detector
from east_core.imaging.decoding import open_document

AMOUNT_PATTERN = re.compile(r"-?\d[\d,]*\.\d\d")

TextReader = Callable[[bytes], str]  # from an encoded page to its text


class LabeledSet(NamedTuple):
    file_pattern: str
    read_labels: Callable[[Path], str]
    ignores_case: bool
    recognizers: tuple[str, ...] = ("rapidocr",)


def _read_sroie_labels(path: Path) -> str:
    return " ".join(line.split(",", 8)[8] for line in path.with_suffix(".csv").read_text().splitlines() if line)


def _read_funsd_labels(path: Path) -> str:
    fields = json.loads((path.parents[1] / f"annotations/{path.stem}.json").read_bytes())["form"]
    return " ".join(word["text"] for field in fields for word in field["words"])


def _read_born_digital_labels(path: Path) -> str:
    return " ".join(re.findall(r'"(.*)"', (path.parents[1] / f"labels/gt_{path.stem}.txt").read_text("utf-8-sig")))


def _read_icdar_labels(path: Path) -> str:
    lines = (path.parents[1] / f"test_gt/gt_{path.stem}.txt").read_text("utf-8-sig").splitlines()
    return " ".join(line.split(",", 8)[8] for line in lines if line and not line.endswith("###"))


def _read_dp_bench_labels(path: Path) -> str:
    return re.sub(r"</?t\w+[^>]*>|#", " ", (path.parents[1] / f"markdown/{path.stem}.md").read_text())


SETS = {
    "sroie": LabeledSet("*.jpg", _read_sroie_labels, True, ("rapidocr", "tesseract")),
    "funsd": LabeledSet("images/*", _read_funsd_labels, False, ("rapidocr", "tesseract")),
    "born_digital": LabeledSet("images/*", _read_born_digital_labels, False),
    "icdar2015": LabeledSet("test_images/*", _read_icdar_labels, True),
    "dp_bench": LabeledSet("pdfs/*", _read_dp_bench_labels, False),
}


def run(work_directory: Path) -> Iterator[Comparison]:
    cv2.setNumThreads(1)
    data_directory = Path(os.environ.get("EAST_DATA", Path(__file__).parents[2] / "shared/data"))
    for set_name, labeled_set in SETS.items():
        if not (paths := sorted((data_directory / set_name).glob(labeled_set.file_pattern))):
            raise SystemExit(f"{data_directory / set_name} has no files: set EAST_DATA")
        page_count = int(os.environ.get("EAST_PAGE_COUNT", len(paths)))
        halves = {"tuning": paths[: len(paths) // 2], "held out": paths[len(paths) // 2 :]}
        for recognizer in labeled_set.recognizers:
            for half_name, half in halves.items():
                if re.search(os.environ.get("EAST_CASES", ""), case := f"{recognizer}, {set_name}, {half_name}"):
                    yield from _compare_readers(case, recognizer, labeled_set, half[:page_count])


def _compare_readers(case: str, recognizer: str, labeled_set: LabeledSet, paths: list[Path]) -> Iterator[Comparison]:
    """Compare the multisets of whitespace-separated words on each page. The readers alternate, page by page."""

    def count_words(text: str) -> Counter[str]:
        return Counter((text.upper() if labeled_set.ignores_case else text).split())

    readers, totals, seconds = _create_readers(recognizer), Counter[str](), Counter[str]()
    for path in paths:
        expected, matches = count_words(labeled_set.read_labels(path)), {}
        totals["expected"] += expected.total()
        for name, read_text in readers.items():
            start = _get_cpu_seconds()
            words = count_words(read_text(path.read_bytes()))
            seconds[name] += _get_cpu_seconds() - start
            matches[name] = words & expected
            totals.update({f"{name} words": words.total(), f"{name} matches": matches[name].total()})
        amounts = Counter({word: count for word, count in matches["peer"].items() if AMOUNT_PATTERN.fullmatch(word)})
        totals.update({"peer amounts": amounts.total(), "east amounts": (amounts & matches["east"]).total()})
    east_recall, peer_recall = (totals[f"{name} matches"] / totals["expected"] for name in readers)
    precisions = " and ".join(f"{totals[f'{name} matches'] / max(1, totals[f'{name} words']):.3f}" for name in readers)
    note = (
        f"{len(paths)} pages; precision {precisions}; {totals['east amounts']} of its {totals['peer amounts']} amounts"
    )
    yield Comparison(case, east_recall, peer_recall, recognizer, "recall", note=note)
    east_ms, peer_ms = (1000 * seconds[name] / len(paths) for name in readers)
    yield Comparison(case, east_ms, peer_ms, recognizer, "CPU ms")


@cache
def _create_readers(recognizer: str) -> dict[str, TextReader]:
    """Return east and the recognizer's own pipeline, with their models loaded."""
    detector = Detector(engine="onnx", threads=1, recognizer=recognizer)
    detector.warm_up()
    read_with_peer = _create_rapidocr_pipeline() if recognizer == "rapidocr" else _run_tesseract
    return {"east": partial(_read_with_east, detector), "peer": read_with_peer}


def _read_with_east(detector: Detector, data: bytes) -> str:
    return detector.detect(data)[0].text or ""


def _create_rapidocr_pipeline() -> TextReader:
    from rapidocr import RapidOCR

    pipeline = RapidOCR(params={"Global.log_level": "critical", "EngineConfig.onnxruntime.intra_op_num_threads": 1})
    pipeline(Path(__file__).parents[1] / "examples/street.jpg")  # loads the models

    def read_text(data: bytes) -> str:
        image = open_document(data).decode(0)[..., ::-1].copy() if data.startswith(b"%PDF") else data
        return " ".join(getattr(pipeline(image), "txts", None) or ())

    return read_text


def _run_tesseract(data: bytes) -> str:
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    process = subprocess.run(
        ["tesseract", "stdin", "stdout"], input=data, env=environment, capture_output=True, check=True
    )
    return process.stdout.decode()


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
