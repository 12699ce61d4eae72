"""The memory that the detector processes of one node may use."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import psutil

DETECTOR_MODULE = "pipelines.batch.workers.detector_process"

_NODE_MEMORY_FRACTION = 0.75  # the remainder is for the workers themselves and for Ray
_MIN_PROCESS_BYTES = 1e9  # a smaller limit could fail ordinary pages


@dataclass(frozen=True)
class MemoryLimit:
    """Each process may use `process_bytes`, and more while all detector processes together stay within `node_bytes`.

    One large page can therefore use the memory that the other workers do not need.
    """

    process_bytes: float
    node_bytes: float

    @classmethod
    def from_node(cls, resources: Mapping[str, float], gpus_per_worker: float, max_workers: int | None) -> Self:
        """Divide the memory of the Ray node with `resources` among the workers that it can schedule.

        Ray's `memory` resource is the pod's limit under KubeRay, and elsewhere about 70% of the free memory.
        """
        worker_count = resources.get("CPU", 1)
        if gpus_per_worker:
            worker_count = min(worker_count, resources.get("GPU", 0) * int(1 / gpus_per_worker + 1e-6))
        worker_count = max(1, min(worker_count, max_workers or worker_count))
        node_bytes = resources.get("memory", 0) * _NODE_MEMORY_FRACTION
        return cls(max(node_bytes / worker_count, _MIN_PROCESS_BYTES), node_bytes)

    def find_excess(self, process: psutil.Process) -> int | None:
        """Return the bytes that `process` uses if they exceed the limit, otherwise None."""
        used_bytes = _get_private_bytes(process)
        if used_bytes <= self.process_bytes:
            return None
        total_bytes = 0
        for other_process in psutil.process_iter():
            with suppress(psutil.Error):
                if DETECTOR_MODULE in other_process.cmdline():
                    total_bytes += _get_private_bytes(other_process)
        return used_bytes if total_bytes > self.node_bytes else None


def _get_private_bytes(process: psutil.Process) -> int:
    """Return the resident memory without mapped libraries, which all processes share (reported on Linux only)."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)
