"""The GPU engine: float16 on a CUDA device. It also runs on a CPU, in float32."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from east_core.concurrency import get_available_cpu_count
from east_core.detection.engines.device_runner import run_on_device
from east_core.detection.engines.dynamic_batching import DynamicBatcher
from east_core.detection.engines.gpu import has_gpu
from east_core.detection.engines.padding import pad_image, select_bucket_shape
from east_core.geometry.cells import Cells, compute_logit
from east_core.model.directory import Model
from east_core.model.inference import optimize_for_inference
from east_core.model.weights import load_network

MAX_BATCH_PIXELS = 16 * 768 * 1280
MAX_BATCH_SIZE = 32
CONCURRENCY = 48


class _PaddedImage(NamedTuple):
    pixels: Tensor
    """uint8 (1, H, W, 3), where (H, W) is a bucket shape."""
    min_logit: float


class TorchEngine:
    """Batches concurrent calls whose images fall into the same shape bucket.

    Args:
        model: The model to run, on the calling thread's current CUDA device if one is usable.
        threads: The number of CPU threads of one forward pass, if it runs on a CPU.
    """

    name = "torch"
    concurrency = CONCURRENCY

    def __init__(self, model: Model, threads: int | None = None) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device()) if has_gpu() else torch.device("cpu")
        self._is_on_gpu = self.device.type == "cuda"
        dtype = torch.float16 if self._is_on_gpu else torch.float32
        network = optimize_for_inference(load_network(model), self.device, dtype)
        threads = threads or get_available_cpu_count()
        # On a GPU, one batch is launched while the previous one runs.
        thread_count = 2 if self._is_on_gpu else max(1, get_available_cpu_count() // threads)
        # The callback does not refer to `self`: with a reference cycle, device memory would outlive the engine.
        run_network = partial(run_on_device, partial(_forward, network, dtype), self.device)
        self._batcher = DynamicBatcher(partial(_run_batch, run_network, threads), thread_count)

    @property
    def calls(self) -> int:
        return self._batcher.call_count

    @property
    def batches(self) -> int:
        return self._batcher.batch_count

    def find_cells(self, pixels: NDArray[np.uint8], threshold: float) -> Cells:
        """See `Engine.find_cells`. Padding runs on the calling thread, in parallel with the device."""
        height, width = select_bucket_shape(*pixels.shape[:2])
        padded = torch.empty((1, height, width, 3), dtype=torch.uint8, pin_memory=self._is_on_gpu)
        pad_image(pixels, padded.numpy()[0])
        max_batch_size = min(max(MAX_BATCH_PIXELS // (height * width), 1), MAX_BATCH_SIZE)
        return self._batcher.run(_PaddedImage(padded, compute_logit(threshold)), (height, width), max_batch_size)


@torch.inference_mode()
def _run_batch(
    run_network: Callable[[Sequence[Tensor]], Tensor], threads: int, images: list[_PaddedImage]
) -> list[Cells]:
    """Threshold the maps on the device, so that only the selected cells are copied to the host."""
    torch.set_num_threads(threads)  # OpenMP stores this setting per thread
    maps = run_network([image.pixels for image in images])
    indices = (maps[..., 0] > maps.new_tensor([[[image.min_logit]] for image in images])).nonzero()
    values = maps[indices.unbind(1)].cpu().numpy()
    image_indices, rows, cols = indices.cpu().numpy().T
    bounds = itertools.pairwise(np.searchsorted(image_indices, np.arange(len(images) + 1)))
    return [Cells(rows[start:stop], cols[start:stop], values[start:stop]) for start, stop in bounds]


def _forward(network: nn.Module, dtype: torch.dtype, pixels: Tensor) -> Tensor:
    """Map uint8 (N, H, W, 3) to float32 (N, H/4, W/4, C). Both permutations are views in channels-last layout."""
    return network(pixels.permute(0, 3, 1, 2).to(dtype)).permute(0, 2, 3, 1)
