"""Runs a torch module on a batch of host tensors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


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
