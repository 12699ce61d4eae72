"""The endpoint at its defaults, on 720p JPEGs and two cores, with the load generator on the same cores."""

import itertools
import logging
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import psutil
import yaml

from benchmarks.harness import (
    Comparison,
    list_icdar_images,
    measure_baseline_throughput,
    measure_process_tree_mb,
    scale_count,
    time_call,
)
from east_core import Detector
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.serve import ServeConfig, build
from tests.support import ROOT, find_free_port
from tests.support.endpoint import EndpointClient, run_server_process

FILE_COUNT, ROUND_COUNT = scale_count(300), 5
LATENCY_REQUEST_COUNT = 60
SIZE_COUNT = 10 * scale_count(200)


def run(work: Path) -> Iterator[Comparison]:
    files = list_icdar_images(FILE_COUNT)
    with run_server_process("--max-replicas", 1) as (endpoint, process):
        server = psutil.Process(process.pid)
        yield from _measure_speed("east serve", endpoint, server, files, (8, 80))
        yield _measure_memory(endpoint, server, files[0])
    with _deploy_behind_proxy() as endpoint:
        yield from _measure_speed("Behind Ray's proxy", endpoint, psutil.Process(), files, (8,))


@contextmanager
def _deploy_behind_proxy() -> Iterator[EndpointClient]:
    """Deploy the application of cluster/serve.yaml, with one gateway and one replica."""
    endpoint = EndpointClient(find_free_port())
    with connect_to_ray():
        from ray import serve  # after `pipelines`, which keeps Ray on loopback

        logging.getLogger("ray.serve").disabled = True
        controller_options = yaml.safe_load((ROOT / "cluster/serve.yaml").read_bytes())["controller_options"]
        serve.start(http_options={"host": "127.0.0.1", "port": endpoint.port}, controller_options=controller_options)
        serve.run(build(ServeConfig()))
        yield endpoint
        serve.shutdown()


def _measure_speed(
    name: str, endpoint: EndpointClient, server: psutil.Process, files: list[Path], client_counts: tuple[int, ...]
) -> Iterator[Comparison]:
    bodies = [file.read_bytes() for file in files]
    endpoint.post_all_successfully(bodies[:8], client_count=4)
    yield _measure_latency(name, endpoint, bodies[:LATENCY_REQUEST_COUNT])
    for client_count in client_counts:
        loop_rates, rates, seconds = [], [], list[float]()
        for _ in range(ROUND_COUNT):  # interleaved, as a shared machine's speed drifts
            loop_rates.append(measure_baseline_throughput(files))
            started = time.perf_counter()
            seconds += [response.seconds for response in endpoint.post_all_successfully(bodies, client_count)]
            rates.append(len(bodies) / (time.perf_counter() - started))
        rate, loop_rate = statistics.median(rates), statistics.median(loop_rates)
        percentiles = statistics.quantiles(seconds, n=100)
        note = f"median {percentiles[49]:.2f} s, 99th percentile {percentiles[98]:.2f} s"
        yield Comparison(
            f"{name}, {client_count} clients",
            rate,
            loop_rate,
            "plain loop",
            "files/s",
            measure_process_tree_mb(server),
            note,
        )


def _measure_latency(name: str, endpoint: EndpointClient, bodies: list[bytes]) -> Comparison:
    """Compare one request at a time with a direct call, interleaved so that machine drift affects both equally."""
    detector = Detector(threads=2)  # as in the replica
    detector.warm_up()
    direct, served = [], []
    for body in bodies:
        direct.append(1000 * time_call(partial(detector.detect, body)))
        served.append(1000 * endpoint.post_all_successfully([body])[0].seconds)
    latency, baseline = statistics.median(served), statistics.median(direct)
    return Comparison(
        f"{name}, alone", latency, baseline, "direct call", "ms", note=f"{latency - baseline:.1f} ms more"
    )


def _measure_memory(endpoint: EndpointClient, server: psutil.Process, photo: Path) -> Comparison:
    pixels = cv2.imread(str(photo))
    sizes = random.Random(0).sample(list(itertools.product(range(200, 721), range(200, 1281))), SIZE_COUNT)
    bodies = (cv2.imencode(".jpg", pixels[:height, :width])[1].tobytes() for height, width in sizes)
    memory_mb = []
    for _ in range(10):
        endpoint.post_all_successfully(itertools.islice(bodies, SIZE_COUNT // 10), client_count=4)
        memory_mb.append(measure_process_tree_mb(server))
    case, baseline = f"Memory after {SIZE_COUNT:,} requests, all of different sizes", f"after {SIZE_COUNT // 10}"
    return Comparison(case, memory_mb[-1], memory_mb[0], baseline, "MB", max(memory_mb), "all of Ray's processes")
