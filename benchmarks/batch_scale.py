"""The time and memory of `east batch` on 10,000 and 100,000 tiny files: fresh, resumed and unchanged."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow.dataset
import pyarrow.parquet
from PIL import Image

from benchmarks.batch import measure_batch_job
from benchmarks.harness import Comparison

SMALL, LARGE = 10_000, 100_000


class JobCost(NamedTuple):
    files: int
    seconds: float
    cpu_s: float
    peak_mb: float


def run(work: Path) -> Iterator[Comparison]:
    small, large = (list(_measure_job_costs(work, count)) for count in (SMALL, LARGE))
    for kind, small_cost, large_cost in zip(
        ("fresh", "resumed with a tenth left", "unchanged"), small, large, strict=True
    ):
        case, note = f"{LARGE:,} tiny files, {kind}", f"{large_cost.files:,} and {small_cost.files:,} files to process"
        linear = f"10 x {SMALL:,} files"
        yield Comparison(f"{case}: time", large_cost.seconds, 10 * small_cost.seconds, linear, "s", note=note)
        yield Comparison(f"{case}: CPU time", large_cost.cpu_s, 10 * small_cost.cpu_s, linear, "s")
        yield Comparison(
            f"{case}: memory", large_cost.peak_mb, small_cost.peak_mb, f"{SMALL:,} files", "MB", large_cost.peak_mb
        )


def _measure_job_costs(work: Path, count: int) -> Iterator[JobCost]:
    source, output = work / f"in{count}", work / f"out{count}"
    source.mkdir()
    for index in range(count):
        file = source / f"{index:06}.png"
        if index % 10_000 == 0:  # file systems limit the links to one file
            Image.new("L", (32, 32), "white").save(original := file)
        else:
            file.hardlink_to(original)

    def measure(files: int) -> JobCost:
        with _sample_descendant_cpu_times() as cpu_s:
            usage = measure_batch_job(work, source, output)
        uris = pyarrow.dataset.dataset(output).to_table(["uri"])["uri"]
        assert len(uris) == len(uris.unique()) == count
        return JobCost(files, usage.seconds, sum(cpu_s.values()), usage.peak_mb)

    yield measure(count)
    # The files of deleted parts are processed again, like those that a killed job had not reached.
    deleted_row_count = 0
    for part in sorted(output.glob("part-*")):
        if deleted_row_count < count / 10:
            deleted_row_count += pyarrow.parquet.read_metadata(part).num_rows
            part.unlink()
    yield measure(deleted_row_count)
    yield measure(0)
    assert json.loads((output / "_summary.json").read_text())["last_run"]["run_pages"] == 0


@contextmanager
def _sample_descendant_cpu_times() -> Iterator[dict[int, float]]:
    """By process, sampled: Ray's workers are not waited for, so the kernel's own total leaves them out."""
    seconds: dict[int, float] = {}
    stop = threading.Event()

    def sample() -> None:
        while not stop.wait(1):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seconds[process.pid] = sum(process.cpu_times()[:2])

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield seconds
    finally:
        stop.set()
        thread.join()
