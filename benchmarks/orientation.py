"""The fraction of a page's detection time that the vote on rotation and script takes."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import inputs
from benchmarks.harness import Comparison, list_icdar_images
from east_core import Detector
from east_core.detection import layout
from east_core.layout.orientation import estimate_orientation


def run(work_directory: Path) -> Iterator[Comparison]:
    page = inputs.write_page(work_directory, "A4 at 300 dpi", (2480, 3508), 28, 1.2)
    for threads, label, clock in (1, "one thread", time.thread_time), (None, "all cores", time.perf_counter):
        detector = Detector(threads=threads)
        detector.warm_up()
        for name, files in ("720p photo", list_icdar_images(100)), (page.name, [page.files[0]] * 4):
            vote_ms, total_ms = _measure_page_times(detector, [file.read_bytes() for file in files], clock)
            note = f"{vote_ms / total_ms:.1%} of the page"
            yield Comparison(f"{name}, {label}", vote_ms, total_ms, "the whole page", "ms", note=note)


def _measure_page_times(detector: Detector, contents: list[bytes], clock: Callable[[], float]) -> tuple[float, float]:
    """Return the mean milliseconds per file of `estimate_orientation`, timed within `detect`, and of `detect`."""
    durations = []

    def estimate_and_time(*arguments: Any) -> Any:
        start = clock()
        orientation = estimate_orientation(*arguments)
        durations.append(clock() - start)
        return orientation

    detector.detect(contents[0])
    with mock.patch.object(layout, "estimate_orientation", estimate_and_time):
        start = clock()
        for data in contents:
            detector.detect(data)
        total_s = clock() - start
    return 1000 * sum(durations) / len(contents), 1000 * total_s / len(contents)
