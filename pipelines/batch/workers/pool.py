"""Size the pool of batch workers, and run part tasks on it with Ray Data."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import ray

from east_core.detection.engines import EngineKind
from east_core.errors import EastError
from pipelines.batch.config import JobConfig
from pipelines.batch.planning.tasks import PartTask
from pipelines.batch.progress import ProgressCounters
from pipelines.batch.workers.commit import BatchWorkerConfig, process_part
from pipelines.batch.workers.isolated_detector import IsolatedDetector
from pipelines.batch.workers.memory_limit import MemoryLimit
from pipelines.ray_runtime.gpu_memory import get_max_workers_per_gpu
from pipelines.ray_runtime.resources import Cluster
from pipelines.ray_runtime.task_map import map_tasks_on_actors

# Several workers share a GPU, because the GIL limits a detector process to little more than two cores of decoding and
# post-processing. A recognizer needs a core for each worker, however many that makes.
_MAX_WORKERS_PER_GPU, _CPUS_PER_GPU_WORKER = 8, 2
_THREADS_PER_GPU = 128  # files in flight, over all workers of a GPU; most are waiting for a batch
_AUTOSCALING_WORKER_COUNT = 32  # assumed pool size on an autoscaling cluster without --workers
_POLL_INTERVAL_S = 0.5  # a part takes seconds or minutes


@dataclass(frozen=True)
class BatchActorPool:
    """The batch workers of a cluster. Each reserves one CPU and `gpus_per_worker` of a GPU."""

    cluster: Cluster
    gpus_per_worker: float
    max_workers: int | None  # None means no limit other than the cluster's maximum size

    @classmethod
    def from_cluster(
        cls, cluster: Cluster, config: JobConfig, engine: EngineKind, model: str, has_recognizer: bool
    ) -> Self:
        """Take the GPU fraction from `config`, or else from the CPUs per GPU and the memory that `model` needs.

        Raises:
            EastError: If the cluster can never schedule one worker, or `engine` cannot use the requested GPU.
        """
        gpu_fraction = config.gpus_per_worker
        if gpu_fraction and engine == "onnx":
            raise EastError("the onnx engine runs on CPUs only; omit --engine or --gpus-per-worker")
        if gpu_fraction is None and cluster.gpu_count and engine != "onnx":
            workers_per_gpu = cluster.cpu_count // cluster.gpu_count
            if not has_recognizer:
                workers_per_gpu = min(workers_per_gpu // _CPUS_PER_GPU_WORKER, _MAX_WORKERS_PER_GPU)
            workers_per_gpu = max(1, min(workers_per_gpu, get_max_workers_per_gpu(model)))
            gpu_fraction = 10_000 // workers_per_gpu / 10_000  # Ray's resource resolution is 0.0001
        cluster.require_resources([{"CPU": 1, "GPU": gpu_fraction or 0}], "add a node, or change --gpus-per-worker")
        return cls(cluster, gpu_fraction or 0, config.workers)

    @property
    def size(self) -> int:
        """The number of workers that the cluster can schedule now."""
        capacity = self.cluster.cpu_count
        if self.gpus_per_worker:
            capacity = min(capacity, self.cluster.gpu_count * int(1 / self.gpus_per_worker + 1e-6))
        return max(1, min(capacity, self.max_workers or capacity))

    @property
    def expected_size(self) -> int:
        """The number of workers to partition the job for, including those that the autoscaler may add."""
        if self.cluster.is_autoscaling:
            return self.max_workers or max(self.size, _AUTOSCALING_WORKER_COUNT)
        return self.size

    def run(self, tasks: list[PartTask], create_worker: Callable[..., "BatchWorker"]) -> Iterator[Counter[str]]:
        """Run `tasks` and yield their results. Ray restarts a lost worker and retries its tasks."""
        max_actors = min(self.size if self.cluster.embedded else self.max_workers or len(tasks), len(tasks))
        return map_tasks_on_actors(
            partial(create_worker, gpus_per_worker=self.gpus_per_worker, max_workers=max_actors),
            tasks,
            min_actors=self.size if self.cluster.embedded else 1,
            initial_actors=self.size,
            max_actors=max_actors,
            gpus_per_actor=self.gpus_per_worker,
            poll_interval_s=_POLL_INTERVAL_S,
        )


@dataclass
class BatchWorker:
    """The callable that each Ray actor holds. It processes one part per call, and reports to the actor `counters`."""

    config: BatchWorkerConfig
    create_detector: Callable[[], Any]
    page_timeout_s: float
    counters: Any
    min_error_count: float
    gpus_per_worker: float
    max_workers: int

    def __post_init__(self) -> None:
        node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
        memory_limit = MemoryLimit.from_node(node["Resources"], self.gpus_per_worker, self.max_workers)
        max_threads = max(1, math.ceil(_THREADS_PER_GPU * self.gpus_per_worker))
        self._detector = IsolatedDetector(self.create_detector, self.page_timeout_s, max_threads, memory_limit)
        gc.freeze()  # buffered rows trigger full collections, which then skip the objects of the imported libraries

    def __call__(self, task: PartTask) -> Counter[str]:
        return process_part(task, self.config, self._detector, self._report_progress)

    def _report_progress(self, increment: ProgressCounters) -> None:
        ray.get(self.counters.add.remote(increment, self.min_error_count))

    def __del__(self) -> None:
        self._detector.close()
