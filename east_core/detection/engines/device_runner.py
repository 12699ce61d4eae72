"""Runs a torch module on a batch of host tensors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Input = TypeVar("Input")
Output = TypeVar("Output")


def run_on_device(forward: Callable[[Tensor], Tensor], device: torch.device, chunks: Sequence[Tensor]) -> Tensor:
    """Concatenate the host tensors `chunks` on `device`, and return the finished output of `forward`, on `device`.

    Args:
        device: A CPU, or a CUDA device with an index: each new thread starts with device 0 as its current device.
    """
    if device.type == "cpu":
        return forward(torch.cat(list(chunks)))
    with torch.cuda.device(device):
        outputs = forward(torch.cat([chunk.to(device, non_blocking=True) for chunk in chunks]))
        finished = torch.cuda.Event(blocking=True)  # an implicit wait would spin on a CPU core
        finished.record()
    finished.synchronize()
    return outputs


def run_with_batch_splitting(run_batch: Callable[[list[Input]], list[Output]], inputs: list[Input]) -> list[Output]:
    """Return `run_batch(inputs)`. A batch that does not fit in the device's memory runs in halves, recursively.

    Raises:
        torch.OutOfMemoryError: A single input does not fit.
    """
    try:
        return run_batch(inputs)
    except torch.OutOfMemoryError:
        if len(inputs) == 1:
            raise
    # Outside the handler, because the exception's traceback holds the activations of the failed pass.
    middle = len(inputs) // 2
    return run_with_batch_splitting(run_batch, inputs[:middle]) + run_with_batch_splitting(run_batch, inputs[middle:])
