"""The workers and resources of a training run. They do not affect which crops a step uses."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.train import ScalingConfig

from east_core.errors import EastError
from pipelines.ray_runtime.resources import Cluster
from pipelines.train.data_loader import LabelWorkerConfig
from pipelines.train.settings import WorkerSettings

MAX_LABEL_WORKERS = 16  # cores per GPU, by default
GPU_WORKER_THREADS = 2
MIN_DEFAULT_LOCAL_BATCH_SIZE = 4  # each worker computes batch norm statistics from its own crops


@dataclass(frozen=True)
class TrainingResources:
    """The resolved resources of the training workers and their label workers."""

    scaling: ScalingConfig
    torch_threads: int
    """Intra-op threads of each training worker."""
    label_workers: LabelWorkerConfig

    def describe_workers(self, worker_count: int) -> str:
        """Return a phrase such as `2 GPU workers`."""
        return f"{worker_count} {'GPU' if self.scaling.use_gpu else 'CPU'} worker{'s' * (worker_count > 1)}"


def plan_resources(cluster: Cluster, requested: WorkerSettings, batch_size: int) -> TrainingResources:
    """Resolve the defaults of `requested` for `cluster`.

    Either the training workers or the label workers reserve CPUs, never both, so they cannot deadlock on resources.

    Raises:
        EastError: There are more workers than crops in a batch, or the cluster can never provide the resources.
    """
    use_gpu = requested.device == "gpu" or (requested.device == "auto" and cluster.gpu_count > 0)
    node_cpu_counts = [cluster.cpu_count] if cluster.embedded else _get_node_cpu_counts()
    device_count = cluster.gpu_count if use_gpu else len(node_cpu_counts)
    worker_count = requested.workers or max(1, min(device_count, batch_size // MIN_DEFAULT_LOCAL_BATCH_SIZE))
    if worker_count > batch_size:
        raise EastError(
            f"--workers ({worker_count}) exceeds batch_size ({batch_size}); decrease --workers or increase batch_size"
        )
    min_workers = worker_count if cluster.embedded else min(requested.min_workers, worker_count)
    # A (min, max) range enables elastic training: Ray Train resizes the worker group as nodes leave and join.
    num_workers: Any = worker_count if min_workers == worker_count else (min_workers, worker_count)

    if use_gpu:
        bundles = [{"GPU": 1.0}] * worker_count + [{"CPU": 1.0}]
        cluster.require_resources(bundles, "decrease --workers, or use --device cpu")
        spare_cpus = cluster.cpu_count // worker_count - GPU_WORKER_THREADS
        default_count = MAX_LABEL_WORKERS if cluster.is_autoscaling else max(1, min(spare_cpus, MAX_LABEL_WORKERS))
        label_workers = LabelWorkerConfig.for_cores(requested.label_workers or default_count)
        scaling = ScalingConfig(num_workers=num_workers, use_gpu=True)
        return TrainingResources(scaling, GPU_WORKER_THREADS, label_workers)

    cpus = requested.cpus_per_worker or _get_max_cpus_per_worker(node_cpu_counts, worker_count)
    cluster.require_resources([{"CPU": cpus}] * worker_count, "decrease --workers or --cpus-per-worker")
    scaling = ScalingConfig(num_workers=num_workers, resources_per_worker={"CPU": cpus})
    # On a CPU, making the crops is about 2% of the work.
    return TrainingResources(scaling, cpus, LabelWorkerConfig(requested.label_workers or 1, cpus_per_task=0))


def _get_node_cpu_counts() -> list[int]:
    return [count for node in ray.nodes() if node["Alive"] and (count := int(node["Resources"].get("CPU", 0)))]


def _get_max_cpus_per_worker(node_cpu_counts: list[int], worker_count: int) -> int:
    """Return the largest CPU count per worker at which `worker_count` workers fit on the nodes."""
    sizes = range(1, max(node_cpu_counts, default=0) + 1)
    return max((size for size in sizes if sum(node // size for node in node_cpu_counts) >= worker_count), default=1)
