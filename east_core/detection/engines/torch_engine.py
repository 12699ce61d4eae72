"""The GPU engine: float16 on a CUDA device. It also runs on a CPU, in float32."""

import itertools
import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from east_core.concurrency import get_available_cpu_count
from east_core.detection.engines import gpu_memory
from east_core.detection.engines.device_runner import run_on_device, run_with_batch_splitting
from east_core.detection.engines.dynamic_batching import DynamicBatcher
from east_core.detection.engines.padding import pad_image, select_bucket_shape
from east_core.devices import Device
from east_core.geometry.cells import Cells, compute_logit
from east_core.model.directory import Model
from east_core.model.inference import optimize_for_inference
from east_core.model.network import East
from east_core.model.weights import load_network

MAX_BATCH_SIZE = 32
CONCURRENCY = 48

_logger = logging.getLogger(__name__)

_NetworkFunction = Callable[[Sequence[Tensor]], Tensor]


class _PaddedImage(NamedTuple):
    pixels: Tensor
    """uint8 (1, H, W, 3), where (H, W) is a bucket shape."""
    min_logit: float


class TorchEngine:
    """Batches concurrent calls whose images fall into the same shape bucket.

    Args:
        model: The model to run.
        threads: The number of CPU threads of one forward pass, if it runs on a CPU.
        device: "gpu" is the calling thread's current CUDA device.
    """

    name = "torch"
    concurrency = CONCURRENCY

    def __init__(self, model: Model, threads: int | None = None, device: Device = "cpu") -> None:
        self._is_on_gpu = device == "gpu"
        self.device = torch.device("cuda", torch.cuda.current_device()) if self._is_on_gpu else torch.device("cpu")
        threads = threads or get_available_cpu_count()
        cpu_batch_count = max(1, get_available_cpu_count() // threads)
        thread_count = gpu_memory.CONCURRENT_BATCH_COUNT if self._is_on_gpu else cpu_batch_count
        # The callback does not refer to `self`: with a reference cycle, device memory would outlive the engine.
        self._runner = _BatchRunner(model, self.device, threads)
        self._batcher = DynamicBatcher(self._runner.run_batch, thread_count)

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
        max_batch_size = min(max(self._runner.max_batch_pixels // (height * width), 1), MAX_BATCH_SIZE)
        return self._batcher.run(_PaddedImage(padded, compute_logit(threshold)), (height, width), max_batch_size)


class _BatchRunner:
    """Runs batches on `device`, and adapts to a shortage of its memory, which other processes may share."""

    def __init__(self, model: Model, device: torch.device, threads: int) -> None:
        self._model, self._threads = model, threads
        network = load_network(model)
        self.max_batch_pixels = gpu_memory.MAX_BATCH_PIXELS
        if device.type == "cuda":
            bytes_per_pixel = gpu_memory.estimate_bytes_per_pixel(network)
            free_bytes = gpu_memory.get_free_memory(device)
            self.max_batch_pixels = gpu_memory.compute_max_batch_pixels(bytes_per_pixel, free_bytes)
        self._run_network = _prepare_network(network, device)

    def run_batch(self, images: list[_PaddedImage]) -> list[Cells]:
        """Return the cells of each image. All images have the same shape."""
        return run_with_batch_splitting(self._run_whole_batch, images)

    def _run_whole_batch(self, images: list[_PaddedImage]) -> list[Cells]:
        try:
            return _run_batch(self._run_network, self._threads, images)
        except torch.OutOfMemoryError:
            if len(images) > 1:
                batch_pixels = len(images) * images[0].pixels[..., 0].numel()
                self.max_batch_pixels = min(self.max_batch_pixels, batch_pixels // 2)
                raise
        return _run_batch(self._run_cpu_network, self._threads, images)

    @cached_property
    def _run_cpu_network(self) -> _NetworkFunction:
        _logger.warning("The GPU has too little free memory for an image; such images run on the CPU")
        return _prepare_network(load_network(self._model), torch.device("cpu"))


def _prepare_network(network: East, device: torch.device) -> _NetworkFunction:
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    return partial(run_on_device, partial(_forward, optimize_for_inference(network, device, dtype), dtype), device)


@torch.inference_mode()
def _run_batch(run_network: _NetworkFunction, threads: int, images: list[_PaddedImage]) -> list[Cells]:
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
