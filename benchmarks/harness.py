"""The result type and the measurement functions that all benchmarks use."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import Any, NamedTuple

import psutil

EAST = str(Path(sys.executable).with_name("east"))
SIZE_VARIABLE = "EAST_BENCHMARK_SIZE"


@dataclass(frozen=True)
class Comparison:
    """One row of the table. The ratio is above 1 where east does better than the baseline."""

    case: str
    value: float
    baseline: float
    baseline_name: str
    unit: str
    """Higher is better for "recall" and for a rate such as "files/s". Lower is better for others, such as "ms"."""
    peak_mb: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.value / self.baseline if self.unit.endswith(("/s", "recall")) else self.baseline / self.value


class Usage(NamedTuple):
    seconds: float
    peak_mb: float
    """Of the process and all its descendants together."""
    stdout: str


def measure_median_time(function: Callable[[], Any], repeats: int = 5) -> float:
    """Return the median duration of `repeats` calls in seconds, after one warm-up call."""
    function()
    return statistics.median(time_call(function) for _ in range(repeats))


def time_call(function: Callable[[], Any]) -> float:
    """Return the duration of one call in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_process_tree_mb(process: psutil.Process) -> float:
    """Return the memory of a process and its descendants in MB, with shared pages counted once."""
    total = 0
    with suppress(psutil.Error):
        children = process.children(recursive=True)
        for member in (process, *children):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss if children else member.memory_info().rss
    return total / 1e6


def run_command(*arguments: object, **options: Any) -> Usage:
    """Run a program to completion, and sample its memory at intervals that cost under 2% of a core.

    Raises:
        RuntimeError: The exit code is not 0.
    """
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr, ThreadPoolExecutor(1) as waiter:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(list(map(str, arguments)), stdout=stdout, stderr=stderr, **options)
        monitored = psutil.Process(process.pid)
        end = waiter.submit(lambda: (process.wait(), time.perf_counter())[1])
        while not end.done():
            before = time.thread_time()
            peak = max(peak, measure_process_tree_mb(monitored))
            wait([end], max(0.05, 50 * (time.thread_time() - before)))
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{stderr.read()[-2000:]}")
        return Usage(end.result() - start, peak, stdout.read())


def scale_count(count: int) -> int:
    """Return a job's default `count` of files or requests, multiplied by the factor `--size`."""
    return max(1, round(count * float(os.environ.get(SIZE_VARIABLE, 1))))


def measure_baseline_throughput(files: Sequence[Path], processes: int = 2) -> float:
    """Return the files per second of the plain loop: warm processes that each run a one-thread `Detector`."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        ready = manager.Barrier(processes)
        partitions = [files[k::processes] for k in range(processes)]
        return len(files) / max(pool.map(_time_detection_loop, partitions, [ready] * processes))


def _time_detection_loop(files: Sequence[Path], ready: Any) -> float:
    from east_core import Detector

    detector = Detector(threads=1)
    detector.warm_up()
    ready.wait()
    return time_call(lambda: [len(detector.detect(file)) for file in files])


def link_files(parent: Path, files: Sequence[Path]) -> Path:
    """Return a new directory in `parent` with one distinctly named symbolic link for each of `files`."""
    directory = Path(mkdtemp(dir=parent))
    for index, file in enumerate(files):
        (directory / f"{index:06}{file.suffix}").symlink_to(file.absolute())
    return directory


def list_icdar_images(count: int) -> list[Path]:
    """Return `count` paths of 1280x720 JPEGs: ICDAR 2015's 500 test images, repeated as needed."""
    files = sorted((get_icdar_directory() / "test_images").glob("*.jpg"))
    return [files[k % len(files)] for k in range(count)]


def get_icdar_directory() -> Path:
    """Return the ICDAR 2015 directory that EAST_ICDAR2015 names, or exit if it has no test images."""
    directory = Path(os.environ.get("EAST_ICDAR2015", Path(__file__).parents[2] / "shared/data/icdar2015"))
    if not (directory / "test_images").is_dir():
        raise SystemExit(f"{directory} has no test_images: set EAST_ICDAR2015 as docs/benchmarks.md describes")
    return directory
