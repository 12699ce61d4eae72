from types import SimpleNamespace

import pytest

from pipelines.batch.config import JobConfig
from pipelines.batch.workers.pool import BatchActorPool


@pytest.mark.parametrize(
    ("cpus", "gpus", "engine", "config", "has_recognizer", "memory_bound", "expected"),
    [
        (16, 0, "auto", {}, False, 99, (16, 0)),
        (16, 0, "auto", {"workers": 3}, False, 99, (3, 0)),
        (64, 2, "auto", {}, False, 99, (16, 0.125)),
        (64, 2, "auto", {}, False, 4, (8, 0.25)),
        (7, 1, "auto", {}, False, 99, (3, 0.3333)),
        (4, 4, "torch", {}, False, 99, (4, 1)),
        (16, 1, "onnx", {}, False, 99, (16, 0)),
        (16, 1, "auto", {"gpus_per_worker": 0.25}, False, 1, (4, 0.25)),
        (16, 1, "auto", {}, True, 99, (16, 0.0625)),
        (16, 1, "auto", {}, True, 5, (5, 0.2)),
    ],
)
def test_pool_size_follows_cpus_gpu_memory_and_recognizer(
    monkeypatch, cpus, gpus, engine, config, has_recognizer, memory_bound, expected
):
    monkeypatch.setattr("pipelines.batch.workers.pool.get_max_workers_per_gpu", lambda model: memory_bound)
    cluster = SimpleNamespace(cpu_count=cpus, gpu_count=gpus, require_resources=lambda *_: None)
    pool = BatchActorPool.from_cluster(cluster, JobConfig(**config), engine, "small", has_recognizer)
    assert (pool.size, pool.gpus_per_worker) == expected
