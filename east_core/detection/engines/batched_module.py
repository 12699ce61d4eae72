"""Runs a small torch module for many threads, in shared batches."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from east_core.detection.engines.device_runner import run_on_device, run_with_batch_splitting
from east_core.detection.engines.dynamic_batching import DynamicBatcher

MAX_CALLS_PER_BATCH = 32


class BatchedModule:
    """A thread-safe callable from a NumPy batch (N, ...) to the module's output (N, ...), for N of at least 1.

    Args:
        module: A module whose samples do not affect each other. It is moved to `device` and set to evaluation mode.
        device: A CPU, or a CUDA device with an index.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        run = partial(run_on_device, module.to(device).eval(), device)
        self._batcher = DynamicBatcher(partial(run_with_batch_splitting, partial(_run_batch, run)))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self._batcher.run(samples, samples.shape[1:], MAX_CALLS_PER_BATCH)


@torch.inference_mode()
def _run_batch(run: Callable[[list[Tensor]], Tensor], inputs: list[np.ndarray]) -> list[np.ndarray]:
    outputs = run([torch.from_numpy(np.concatenate(inputs))]).cpu().numpy()
    return np.split(outputs, list(itertools.accumulate(map(len, inputs[:-1]))))
