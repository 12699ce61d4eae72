"""How many pixels of a batch, and how many processes, fit in a GPU's memory."""

import torch
from torch import nn

from east_core.model.inference import TRACED_SIDE_PX, trace_layers

MAX_BATCH_PIXELS = 16 * 768 * 1280  # larger batches are no faster
CONCURRENT_BATCH_COUNT = 2  # one batch is launched while the previous one runs

_PROCESS_OVERHEAD_BYTES = 1 << 30  # the CUDA context, the libraries' workspaces and the weights
_LIVE_FEATURE_MAP_COUNT = 4  # the peak is about three times the largest feature map; the rest is for fragmentation


def get_free_memory(device: torch.device) -> int:
    """Return the bytes on the CUDA `device` that no process has allocated."""
    return torch.cuda.mem_get_info(device)[0]


def estimate_bytes_per_pixel(network: nn.Module) -> float:
    """Estimate the peak float16 activation memory for each input pixel. `network` must be on the CPU, in float32."""
    layers = trace_layers(network, (nn.Conv2d, nn.Linear))
    max_element_count = max(tensor.numel() for tensors in layers.values() for tensor in tensors)
    return _LIVE_FEATURE_MAP_COUNT * torch.float16.itemsize * max_element_count / TRACED_SIDE_PX**2


def compute_max_batch_pixels(bytes_per_pixel: float, free_bytes: int) -> int:
    """Return the pixel count of the largest batches that one process can run concurrently in `free_bytes`."""
    batch_bytes = max(0, free_bytes - _PROCESS_OVERHEAD_BYTES) / CONCURRENT_BATCH_COUNT
    return min(int(batch_bytes / bytes_per_pixel), MAX_BATCH_PIXELS)


def compute_max_process_count(bytes_per_pixel: float, free_bytes: int) -> int:
    """Return the number of processes that can run batches of `MAX_BATCH_PIXELS` in `free_bytes`; at least 1."""
    process_bytes = _PROCESS_OVERHEAD_BYTES + CONCURRENT_BATCH_COUNT * MAX_BATCH_PIXELS * bytes_per_pixel
    return max(1, int(free_bytes / process_bytes))
