"""`east evaluate` as a whole process: result files against a plain scorer, and a model against detection alone."""

import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    EAST,
    Comparison,
    get_icdar_directory,
    list_icdar_images,
    measure_baseline_throughput,
    run_command,
    scale_count,
)
from benchmarks.prepare import build_prepare_command, link_labeled_photos

MODEL_SIZES, RESULT_SIZES = (scale_count(50), scale_count(500)), (500, 5000)

# The competition's algorithm as in its own scorer: every detection against every ground truth box.
PLAIN_SCRIPT = """
import pathlib, sys
from shapely import Polygon

def read_boxes(path):
    lines = [line.split(",", 8) for line in path.read_text("utf-8-sig").splitlines()]
    return [(Polygon(zip(map(int, line[0:8:2]), map(int, line[1:8:2]))), line[8:] == ["###"]) for line in lines]

hits = total = 0
for path in pathlib.Path(sys.argv[1]).glob("gt_*.txt"):
    ground_truth = read_boxes(path)
    predictions = [box for box, _ in read_boxes(pathlib.Path(sys.argv[2], path.name.replace("gt_", "res_")))]
    regions = [word for word, ignored in ground_truth if ignored]
    predictions = [box for box in predictions if not any((box & region).area > box.area / 2 for region in regions)]
    words = [word for word, ignored in ground_truth if not ignored]
    total += len(predictions) + len(words)
    for word in words:
        if matches := [box for box in predictions if (box & word).area > (box.area + word.area) / 3]:  # IoU > 0.5
            predictions.remove(matches[0])
            hits += 1
print(2 * hits / total)
"""


def _write_results(directory: Path, count: int) -> Path:
    """PixelLink's published results, written to `directory` and repeated like the photos."""
    directory.mkdir()
    with zipfile.ZipFile(get_icdar_directory().with_name("icdar2015_results") / "pixellink.zip") as archive:
        for number, image in enumerate(list_icdar_images(count)):
            (directory / f"res_{number // 500}_{image.stem}.txt").write_bytes(archive.read(f"res_{image.stem}.txt"))
    return directory


def run(work_directory: Path) -> Iterator[Comparison]:
    for count in {*MODEL_SIZES, *RESULT_SIZES}:
        run_command(
            *build_prepare_command(
                link_labeled_photos(work_directory / f"photos-{count}", count), work_directory / f"dataset-{count}"
            )
        )

    for count in RESULT_SIZES:
        results = _write_results(work_directory / f"results-{count}", count)
        usage = run_command(EAST, "evaluate", work_directory / f"dataset-{count}", "--results", results, "--json")
        baseline_usage = run_command(sys.executable, "-c", PLAIN_SCRIPT, work_directory / f"photos-{count}", results)
        note = f"F {json.loads(usage.stdout)['f']:.4f}, the script's {float(baseline_usage.stdout):.4f}"
        yield Comparison(
            f"{count:,} result files", usage.seconds, baseline_usage.seconds, "plain script", "s", usage.peak_mb, note
        )

    baseline_rate = measure_baseline_throughput(list_icdar_images(100))
    for count in MODEL_SIZES:
        usage = run_command(EAST, "evaluate", work_directory / f"dataset-{count}")
        baseline, note = "warm two-process loop, no scoring", "start-up included"
        yield Comparison(
            f"small on {count} photos", count / usage.seconds, baseline_rate, baseline, "files/s", usage.peak_mb, note
        )
