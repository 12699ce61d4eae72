"""`east batch` on 720p JPEGs, against a plain two-process loop over `Detector`, and on a slow bucket."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from benchmarks.harness import (
    EAST,
    Comparison,
    Usage,
    link_files,
    list_icdar_images,
    measure_baseline_throughput,
    run_command,
    scale_count,
)
from pipelines.storage import Location
from tests.support.fault_proxy import FaultProxy
from tests.support.object_stores import BUCKET, S3Server

SMALL, LARGE = scale_count(200), scale_count(2000)
FIXED_COST_TARGET_S = 20
BUCKET_LATENCY_S = 0.05


def run(work: Path) -> Iterator[Comparison]:
    loop_rate = measure_baseline_throughput(list_icdar_images(LARGE // 2))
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

    with _serve_slow_bucket(work) as environment:
        small, large = (
            measure_batch_job(work, f"s3://{BUCKET}/in{count}", f"s3://{BUCKET}/out{count}", environment)
            for count in (SMALL, LARGE)
        )
    case = f"Steady throughput, inputs and output in S3 with {BUCKET_LATENCY_S * 1000:g} ms of latency"
    bucket_rate = (LARGE - SMALL) / (large.seconds - small.seconds)
    yield Comparison(case, bucket_rate, steady_rate, "local disk", "files/s", note="the server shares the cores")


@contextmanager
def _serve_slow_bucket(work: Path) -> Iterator[dict[str, str]]:
    """Upload the inputs to a local S3 server, and yield the environment of a proxy that delays every request."""
    (work / "s3").mkdir()
    server = S3Server(work / "s3")
    server.start()
    try:
        with mock.patch.dict(os.environ, server.environment):
            for count in (SMALL, LARGE):
                Location.parse(f"s3://{BUCKET}/in{count}").upload(link_files(work, list_icdar_images(count)))
        with FaultProxy(server) as proxy:
            proxy.intercept = lambda request: time.sleep(BUCKET_LATENCY_S)
            yield proxy.environment
    finally:
        server.stop()


def measure_batch_job(work: Path, source: Path | str, output: Path | str, variables: dict | None = None) -> Usage:
    """Run `east batch` with two workers and a new MLflow store, so that every job has the same fixed cost."""
    store = work / "mlflow.db"
    store.unlink(missing_ok=True)
    environment = os.environ | (variables or {}) | {"MLFLOW_TRACKING_URI": f"sqlite:///{store}"}
    return run_command(EAST, "batch", source, "-o", output, "--workers", 2, env=environment)
