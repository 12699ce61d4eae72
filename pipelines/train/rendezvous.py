"""A Ray Train backend whose torch workers, all on one machine, rendezvous through a file.

Torch's default rendezvous is an unauthenticated TCP server, which listens on all interfaces regardless of its settings.
"""

import os
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch.distributed
from ray.exceptions import GetTimeoutError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

SHUTDOWN_TIMEOUT_S = 30


class FileRendezvousConfig(TorchConfig):
    """The `torch_config` of a `TorchTrainer` on embedded Ray."""

    @property
    def backend_cls(self) -> type[Backend]:
        return FileRendezvousBackend


class FileRendezvousBackend(Backend):
    """Creates and destroys the workers' default torch process group."""

    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        store_path = Path(ray.get_runtime_context().get_temp_dir()) / f"rendezvous-{uuid.uuid4().hex}"
        worker_group.execute(_init_process_group, backend_config.backend, store_path, backend_config.timeout_s)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        with suppress(GetTimeoutError):  # NCCL can block after a peer has died; Ray kills the workers next
            ray.get(worker_group.execute_async(_destroy_process_group), timeout=SHUTDOWN_TIMEOUT_S)


def _init_process_group(backend: str, store_path: Path, timeout_s: float) -> None:
    context = ray.train.get_context()
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # fail instead of hanging when a collective times out
    torch.distributed.init_process_group(
        backend,
        init_method=f"file://{store_path}",
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        timeout=timedelta(seconds=timeout_s),
    )


def _destroy_process_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
