"""`east batch` on 720p JPEGs, against a plain two-process loop over `Detector`."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    EAST,
    Comparison,
    Usage,
    link_files,
    list_icdar_images,
    measure_baseline_throughput,
    run_command,
)

SMALL, LARGE = 200, 2000
FIXED_COST_TARGET_S = 20


def run(work: Path) -> Iterator[Comparison]:
    loop_rate = measure_baseline_throughput(list_icdar_images(500))
    small, large = (
        measure_batch_job(work, link_files(work, list_icdar_images(count)), work / f"out{count}")
        for count in (SMALL, LARGE)
    )
    for count, usage in ((SMALL, small), (LARGE, large)):
        case = f"{count:,} 720p JPEGs, whole job"
        yield Comparison(case, count / usage.seconds, loop_rate, "plain loop", "files/s", usage.peak_mb)

    # Both jobs pay the fixed cost, so the difference between them is steady work.
    steady_rate = (LARGE - SMALL) / (large.seconds - small.seconds)
    yield Comparison("Steady throughput", steady_rate, loop_rate, "plain loop", "files/s")
    fixed_s = small.seconds - SMALL / steady_rate
    yield Comparison("Fixed cost of a job", fixed_s, FIXED_COST_TARGET_S, "target", "s", note="MLflow store included")


def measure_batch_job(work: Path, source: Path, output: Path) -> Usage:
    """Run `east batch` with two workers and a new MLflow store, so that every job has the same fixed cost."""
    store = work / "mlflow.db"
    store.unlink(missing_ok=True)
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{store}"}
    return run_command(EAST, "batch", source, "-o", output, "--workers", 2, env=environment)
