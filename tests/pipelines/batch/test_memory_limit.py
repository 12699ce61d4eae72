import subprocess
import sys

import psutil
import pytest

from pipelines.batch.workers.memory_limit import DETECTOR_MODULE, MemoryLimit


@pytest.mark.parametrize(
    ("resources", "gpus_per_worker", "max_workers", "expected_gb"),
    [
        ({"CPU": 8, "memory": 32e9}, 0, None, 3),
        ({"CPU": 8, "memory": 32e9}, 0, 2, 12),
        ({"CPU": 16, "GPU": 1, "memory": 32e9}, 0.25, 100, 6),
        ({"CPU": 64, "memory": 8e9}, 0, None, 1),
    ],
)
def test_node_memory_is_divided_among_its_workers(resources, gpus_per_worker, max_workers, expected_gb):
    limit = MemoryLimit.from_node(resources, gpus_per_worker, max_workers)
    assert limit == MemoryLimit(expected_gb * 1e9, resources["memory"] * 0.75)


def test_process_may_exceed_its_limit_while_node_total_is_within_budget():
    program = "data = b'x' * 100_000_000; print(flush=True); input()"
    command = [sys.executable, "-c", program, DETECTOR_MODULE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        first.stdout.readline()
        second.stdout.readline()
        process = psutil.Process(first.pid)
        assert MemoryLimit(process_bytes=50e6, node_bytes=1e12).find_excess(process) is None
        assert MemoryLimit(process_bytes=150e6, node_bytes=150e6).find_excess(process) is None
        assert MemoryLimit(process_bytes=50e6, node_bytes=150e6).find_excess(process) == pytest.approx(1e8, rel=0.2)
