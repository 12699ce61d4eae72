"""How many pixels of a batch, and how many processes, fit in a GPU's memory."""

import torch
from torch import Tensor, nn

MAX_BATCH_PIXELS = 16 * 768 * 1280  # larger batches are no faster
CONCURRENT_BATCH_COUNT = 2  # one batch is launched while the previous one runs

_PROCESS_OVERHEAD_BYTES = 1 << 30  # the CUDA context, the libraries' workspaces and the weights
_LIVE_FEATURE_MAP_COUNT = 4  # the peak is about three times the largest feature map; the rest is for fragmentation


def get_free_memory(device: torch.device) -> int:
    """Return the bytes on the CUDA `device` that no process has allocated."""
    return torch.cuda.mem_get_info(device)[0]


def estimate_bytes_per_pixel(network: nn.Module) -> float:
    """Estimate the peak float16 activation memory for each input pixel. `network` must be on the CPU, in float32."""
    example, element_counts = torch.zeros(1, 3, 64, 64), []

    def record_size(_layer: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        element_counts.extend([arguments[0].numel(), output.numel()])

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(record_size) for layer in layers]
    with torch.no_grad():
        network(example)
    for hook in hooks:
        hook.remove()
    return _LIVE_FEATURE_MAP_COUNT * torch.float16.itemsize * max(element_counts) / example[0, 0].numel()


def compute_max_batch_pixels(bytes_per_pixel: float, free_bytes: int) -> int:
    """Return the pixel count of the largest batches that one process can run concurrently in `free_bytes`."""
    batch_bytes = max(0, free_bytes - _PROCESS_OVERHEAD_BYTES) / CONCURRENT_BATCH_COUNT
    return min(int(batch_bytes / bytes_per_pixel), MAX_BATCH_PIXELS)


def compute_max_process_count(bytes_per_pixel: float, free_bytes: int) -> int:
    """Return the number of processes that can run batches of `MAX_BATCH_PIXELS` in `free_bytes`; at least 1."""
    process_bytes = _PROCESS_OVERHEAD_BYTES + CONCURRENT_BATCH_COUNT * MAX_BATCH_PIXELS * bytes_per_pixel
    return max(1, int(free_bytes / process_bytes))
