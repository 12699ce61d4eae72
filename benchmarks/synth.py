"""`east synth` as a whole process, against loops that render the same images and store nothing."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import EAST, Comparison, run_command, time_call
from east_core.datasets.synth import render_sample

BASE_IMAGE_COUNT = 250
PROCESS_COUNT = 2


def _time_rendering(seeds: range) -> float:
    return time_call(lambda: sum(len(render_sample(seed).image) for seed in seeds))


def _measure_baseline_rate(count: int) -> float:
    with ProcessPoolExecutor(PROCESS_COUNT, multiprocessing.get_context("spawn")) as pool:
        return count / max(pool.map(_time_rendering, [range(k, count, PROCESS_COUNT) for k in range(PROCESS_COUNT)]))


def run(work_directory: Path) -> Iterator[Comparison]:
    baseline = _measure_baseline_rate(2 * BASE_IMAGE_COUNT)
    for count in (BASE_IMAGE_COUNT, 10 * BASE_IMAGE_COUNT):
        usage = run_command(EAST, "synth", "--count", count, "-o", work_directory / str(count))
        yield Comparison(
            f"{count:,} images of 768x768",
            count / usage.seconds,
            baseline,
            "two-process loop",
            "images/s",
            usage.peak_mb,
            "start-up and Parquet included",
        )
