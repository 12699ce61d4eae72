"""The CPU time of all processes for one 720p JPEG when the networks cost nothing. It limits the rate of any GPU."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks.harness import (
    EAST,
    Comparison,
    link_files,
    list_icdar_images,
    measure_median_time,
    run_command,
    scale_count,
)
from benchmarks.recorded_engine import record_outputs
from east_core.imaging.decoding import decode_image
from east_core.process import configure_process
from tests.support.endpoint import run_server_process

IMAGE_COUNT = 100
FILE_COUNTS = (scale_count(200), scale_count(4200))
"""Two job sizes. Both jobs pay the same start-up cost, so their difference is the cost of the files."""
REQUEST_COUNT = scale_count(2000)


def run(work: Path) -> Iterator[Comparison]:
    configure_process()
    files = list_icdar_images(IMAGE_COUNT)
    bodies = [file.read_bytes() for file in files]
    environment = record_outputs(files, work) | {"MLFLOW_TRACKING_URI": f"sqlite:///{work}/mlflow.db"}

    def compare(case: str, cpu_ms: float) -> Comparison:
        decode_ms = 1000 * statistics.mean(measure_median_time(partial(decode_image, body)) for body in bodies)
        note = f"{cpu_ms / decode_ms:.2f} times the decode"
        return Comparison(f"{case}, CPU for each file", cpu_ms, decode_ms, "its decode", "ms", note=note)

    for command in ("detect", "batch"):
        cpu_seconds = []
        for file_count in (2, *FILE_COUNTS):  # the first run fills the caches and creates the MLflow store
            directory = link_files(work, list(islice(cycle(files), file_count)))
            arguments = (EAST, command, directory, "-o", f"{directory}-out", "--engine", "torch")
            cpu_seconds.append(_measure_other_cpu_s(partial(run_command, *arguments, env=os.environ | environment)))
        yield compare(f"east {command}", 1000 * (cpu_seconds[2] - cpu_seconds[1]) / (FILE_COUNTS[1] - FILE_COUNTS[0]))

    with run_server_process("--engine", "torch", "--max-replicas", 1, env=environment) as (endpoint, _):
        endpoint.post_all_successfully(bodies, 8)
        cpu_s = _measure_other_cpu_s(lambda: endpoint.post_all_successfully(islice(cycle(bodies), REQUEST_COUNT), 8))
    yield compare("east serve", 1000 * cpu_s / REQUEST_COUNT)


def _measure_other_cpu_s(function: Callable[[], object]) -> float:
    """Return the CPU seconds of every other process during the call. The machine must otherwise be idle."""

    def read_cpu_s() -> float:
        times = psutil.cpu_times()
        return times.user + times.nice + times.system + times.irq + times.softirq - time.process_time()

    start_s = read_cpu_s()
    function()
    return read_cpu_s() - start_s
