"""Copy batches from Ray's object store to a worker's device ahead of the training step, and expand their labels."""

import warnings
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from east_core.concurrency import map_with_prefetch
from east_core.geometry.label_maps import expand_labels
from east_core.geometry.output_channels import STRIDE
from pipelines.train.data_loader import CropBatch

COPY_THREAD_COUNT = 2


def prefetch_to_device(
    batches: Iterable[CropBatch], device: torch.device
) -> Iterator[tuple[CropBatch, Tensor, Tensor]]:
    """Yield each batch with its pixels and its label maps on `device`, as `Trainer.train_step` takes them.

    On a CPU, the pixels share the batch's memory.
    """
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # the tensors are only read
    if device.type == "cpu":
        return ((batch, *_load_batch(batch, device)) for batch in batches)

    compute_stream, copy_stream = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def upload_batch(batch: CropBatch) -> tuple[CropBatch, Tensor, Tensor]:
        """Load one batch on a background thread and a separate CUDA stream, overlapping the step."""
        with torch.cuda.device(device), torch.cuda.stream(copy_stream):
            pixels, labels = _load_batch(batch, device)
            copy_event = copy_stream.record_event(torch.cuda.Event(blocking=True))
        copy_event.synchronize()
        for tensor in (pixels, labels):
            tensor.record_stream(compute_stream)  # otherwise its memory could be reused while the step still reads it
        return batch, pixels, labels

    return map_with_prefetch(upload_batch, batches, COPY_THREAD_COUNT)


def _load_batch(batch: CropBatch, device: torch.device) -> tuple[Tensor, Tensor]:
    tensors = list(map(torch.from_numpy, (batch.pixels, batch.word_indices, batch.word_table, batch.table_offsets)))
    if device.type == "cuda":
        tensors = [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]
    pixels, word_indices, word_table, table_offsets = tensors
    cell_rows = torch.embedding(word_table, word_indices + table_offsets[:, None, None])
    cell_centers = torch.arange(STRIDE / 2, pixels.shape[1], STRIDE, device=device)
    return pixels, expand_labels(cell_rows, cell_centers, torch)
