"""The number of detector processes that fit in a GPU's memory. Ray schedules fractions of a GPU regardless of it."""

import ray
from ray.exceptions import RayTaskError

from east_core.devices import require_gpu
from east_core.errors import EastError
from east_core.model.directory import Model
from pipelines.tracking.model_resolution import resolve_model


def get_max_workers_per_gpu(model: str) -> int:
    """Return how many processes can run full batches of `model` in the free memory of one of the cluster's GPUs.

    The memory is read by a Ray task, because the driver's node may have no GPU.

    Raises:
        EastError: The GPU is unusable, or the model cannot be loaded on its node.
    """
    task = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(_measure_max_workers)  # the CUDA context ends with it
    try:
        return ray.get(task.remote(model))
    except RayTaskError as error:
        if isinstance(error.cause, EastError):
            raise error.cause from None
        raise


def _measure_max_workers(model: str) -> int:
    require_gpu()
    import torch

    from east_core.detection.engines import gpu_memory
    from east_core.model.weights import load_network

    bytes_per_pixel = gpu_memory.estimate_bytes_per_pixel(load_network(Model.open(resolve_model(model))))
    return gpu_memory.compute_max_process_count(bytes_per_pixel, gpu_memory.get_free_memory(torch.device("cuda")))
