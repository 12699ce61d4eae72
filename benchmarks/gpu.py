"""Each detection interface on one GPU, beside the bare compiled network on a batch that is already on the device."""

import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.harness import EAST, Comparison, link_files, list_icdar_images, run_command, time_call
from east_core import Detector
from east_core.devices import require_gpu
from east_core.model.directory import Model
from east_core.model.inference import optimize_for_inference
from east_core.model.weights import load_network
from tests.support.endpoint import run_server_process

IMAGE_COUNT = 500
BARE_BATCH_SHAPE = (16, 736, 1280, 3)
BASELINE_NAME = "bare compiled network"
API_FILE_COUNT = SERVE_FILE_COUNT = 2000
DETECT_FILE_COUNT = 5000
BATCH_FILE_COUNTS = {"small": (4000, 30_000), "large": (1500, 9000)}
"""Two job sizes. Both jobs pay the same start-up cost, so their difference is the steady rate."""


def run(work: Path) -> Iterator[Comparison]:
    require_gpu()
    inputs = _write_inputs(work)
    bare_rates = {model: _measure_bare_rate(model) for model in BATCH_FILE_COUNTS}

    def compare(case: str, rate: float, model: str = "small", note: str = "") -> Comparison:
        return Comparison(f"{case}, {model}", rate, bare_rates[model], BASELINE_NAME, "images/s", note=note)

    for name, files in inputs.items():
        rate, batch_size = _measure_api(files)
        yield compare(f"Python API, {name}", rate, note=f"mean batch size {batch_size:.1f}")
        rate = _measure_command(work, files, ("detect",), (IMAGE_COUNT, DETECT_FILE_COUNT))
        yield compare(f"east detect, {name}", rate)
        yield compare(f"east batch, {name}", _measure_command(work, files, ("batch",), BATCH_FILE_COUNTS["small"]))
    rate = _measure_command(work, inputs["720p"], ("batch", "--model", "large"), BATCH_FILE_COUNTS["large"])
    yield compare("east batch, 720p", rate, "large")

    with run_server_process() as (endpoint, _):
        for name, files in inputs.items():
            bodies = [file.read_bytes() for file in islice(cycle(files), SERVE_FILE_COUNT)]
            post_concurrently = partial(endpoint.post_all_successfully, bodies, 64)
            post_concurrently()
            yield compare(f"east serve, {name}", len(bodies) / time_call(post_concurrently))
            responses = endpoint.post_all_successfully(bodies[: IMAGE_COUNT // 2], 1)
            latency_ms = 1000 * statistics.median(response.seconds for response in responses)
            yield Comparison(f"east serve, {name}, a lone request", latency_ms, 10, "target", "ms")


def _write_inputs(work: Path) -> dict[str, list[Path]]:
    """Return ICDAR 2015's photos as they are, and resized to random shapes with the same mean number of pixels."""
    inputs: dict[str, list[Path]] = {"720p": [], "mixed sizes": []}
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (IMAGE_COUNT, 2))
    for index, (source, (x_factor, y_factor)) in enumerate(zip(list_icdar_images(IMAGE_COUNT), factors, strict=True)):
        (copy := work / f"{index}.jpg").write_bytes(source.read_bytes())
        resized = cv2.resize(cv2.imread(str(source)), None, fx=x_factor, fy=y_factor)
        cv2.imwrite(str(resized_file := work / f"{index}-resized.jpg"), resized, [cv2.IMWRITE_JPEG_QUALITY, 80])
        inputs["720p"].append(copy)
        inputs["mixed sizes"].append(resized_file)
    return inputs


@torch.inference_mode()
def _measure_bare_rate(model: str, batch_count: int = 50) -> float:
    network = optimize_for_inference(load_network(Model.open(model)), torch.device("cuda"), torch.float16)
    forward = torch.compile(lambda pixels: network(pixels.permute(0, 3, 1, 2).half()), dynamic=False)
    pixels = torch.randint(256, BARE_BATCH_SHAPE, dtype=torch.uint8, device="cuda")

    def run_batches() -> None:
        for _ in range(batch_count):
            forward(pixels)
        torch.cuda.synchronize()

    run_batches()
    return batch_count * len(pixels) / time_call(run_batches)


def _measure_api(files: list[Path]) -> tuple[float, float]:
    """Return the images per second and the mean batch size of threads that share one warm `Detector`."""
    detector, paths = Detector(threads=1), list(islice(cycle(files), API_FILE_COUNT))
    with ThreadPoolExecutor(detector.engine.concurrency) as pool:
        list(pool.map(detector.detect, paths))
        seconds = time_call(lambda: list(pool.map(detector.detect, paths)))
    return len(paths) / seconds, detector.engine.calls / detector.engine.batches


def _measure_command(work: Path, files: list[Path], arguments: tuple[str, ...], file_counts: tuple[int, int]) -> float:
    """Return the steady images per second of an `east` command, from its durations for two input sizes."""
    environment, durations = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{work}/mlflow.db"}, []
    for file_count in file_counts:
        directory = link_files(work, list(islice(cycle(files), file_count)))
        durations.append(run_command(EAST, *arguments, directory, "-o", f"{directory}-out", env=environment).seconds)
    return (file_counts[1] - file_counts[0]) / (durations[1] - durations[0])
