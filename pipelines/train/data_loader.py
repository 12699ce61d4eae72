"""One training worker's batches, prefetched by a Ray Data pipeline.

    segments of the run -> reader task -> chunks of encoded images -> label tasks -> chunks of crops

A chunk is a few steps of the local batch. It travels as a block of one row, which Ray Data cannot split.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import pyarrow as pa
import ray.data

from east_core.geometry.label_maps import LABEL_CHANNELS
from east_core.geometry.output_channels import STRIDE
from east_core.process import configure_process
from pipelines.ray_runtime.private_api import throttle_data_executor
from pipelines.train.sampler import CropSampler, TrainingExample

CHUNKS_PER_SEGMENT = 256  # a reader task covers one segment, and starts with an empty row group cache


class LabelWorkerConfig(NamedTuple):
    """The label tasks of one training worker."""

    task_count: int
    """The maximum number of concurrent tasks."""
    cpus_per_task: float
    """Logical CPUs that each task reserves."""

    @classmethod
    def for_cores(cls, core_count: int) -> Self:
        """Use two tasks per core, since Ray Data takes up to two 100 ms iterations to replace a finished task."""
        return cls(2 * core_count, 0.5)


class CropBatch(NamedTuple):
    """The crops of a local batch or of a chunk, with the fields of their `CompactLabels`."""

    pixels: np.ndarray
    """(N, size, size, 3) uint8 RGB."""
    word_indices: np.ndarray
    """(N, size / 4, size / 4) int16."""
    word_table: np.ndarray
    """(R, C) float32: the concatenated tables of at least these crops."""
    table_offsets: np.ndarray
    """(N,) int64: the first row of each crop's table in `word_table`."""
    image_ids: list[str]
    errors: list[str]
    """For each crop, the error from decoding its image, or an empty string."""

    def select_crops(self, rows: slice) -> Self:
        """Return a view of the crops at `rows`."""
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields if name != "word_table"})


def collate_examples(examples: Iterable[tuple[int, TrainingExample]], crop_count: int, crop_size: int) -> CropBatch:
    """Stack `crop_count` examples, which come with their positions and in any order."""
    shape, map_size = (crop_count, crop_size, crop_size, 3), crop_size // STRIDE
    # Arrow's allocator reuses large buffers. With NumPy's, page faults cost five times as much as the copy.
    pixels = np.ndarray(shape, np.uint8, pa.allocate_buffer(int(np.prod(shape))))
    word_indices = np.empty((crop_count, map_size, map_size), np.int16)
    table_offsets, image_ids, errors = np.empty(crop_count, np.int64), [""] * crop_count, [""] * crop_count
    word_tables, row_count = [], 0
    for position, (image_id, crop, error) in examples:
        pixels[position], word_indices[position] = crop.pixels, crop.labels.word_indices
        table_offsets[position], image_ids[position], errors[position] = row_count, image_id, error
        word_tables.append(crop.labels.word_table)
        row_count += len(crop.labels.word_table)
    return CropBatch(pixels, word_indices, np.concatenate(word_tables), table_offsets, image_ids, errors)


def iter_batches(
    sampler: CropSampler, steps: range, batch_indices: range, label_workers: LabelWorkerConfig
) -> Iterator[CropBatch]:
    """For each of `steps` in order, yield the crops at `batch_indices` of the global batch. Ray must be connected.

    The arrays are read-only views of Ray's object store.
    """
    # A split runs Ray Data's executor in an actor, where it does not contend for the training loop's GIL.
    [shard] = _build_dataset(sampler, steps, batch_indices, label_workers).streaming_split(1)
    blocks: Any = shard.iter_batches(batch_size=None, batch_format="pyarrow")  # type: ignore[arg-type]
    for block in blocks:
        chunk = _from_block(block, sampler)
        for start in range(0, len(chunk.pixels), len(batch_indices)):
            yield chunk.select_crops(slice(start, start + len(batch_indices)))


def _build_dataset(
    sampler: CropSampler, steps: range, batch_indices: range, label_workers: LabelWorkerConfig
) -> ray.data.Dataset:
    chunks = sampler.split_steps(steps, len(batch_indices))
    segments = [
        {"start": chunks[first].start, "stop": chunks[first : first + CHUNKS_PER_SEGMENT][-1].stop}
        for first in range(0, len(chunks), CHUNKS_PER_SEGMENT)
    ]
    dataset: Any = ray.data.from_items(segments, override_num_blocks=len(segments))
    chunk_bytes = max(map(len, chunks)) * len(batch_indices) * sampler.crop_size**2 * 3
    buffer_bytes = 2 * (label_workers.task_count + 3) * chunk_bytes  # half of it is reserved for each stage
    context = dataset.context
    context.target_max_block_size = 1  # emit each row as a block as soon as it is ready
    context.execution_no_progress_timeout_s = -1  # no batch is consumed during validation
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=buffer_bytes)
    throttle_data_executor(context)
    options = {"batch_size": None, "batch_format": "pyarrow"}
    return dataset.map_batches(
        _read_segment, fn_args=(sampler, batch_indices), compute=ray.data.TaskPoolStrategy(1), num_cpus=0, **options
    ).map_batches(
        _make_crops,
        fn_args=(sampler,),
        compute=ray.data.TaskPoolStrategy(label_workers.task_count),
        num_cpus=label_workers.cpus_per_task,
        **options,
    )


def _read_segment(block: pa.Table, sampler: CropSampler, batch_indices: range) -> Iterator[pa.Table]:
    configure_process()
    [segment] = block.to_pylist()
    chunks = sampler.split_steps(range(segment["start"], segment["stop"]), len(batch_indices))
    for requests in sampler.read_chunks(chunks, batch_indices):
        yield pa.table({"requests": pa.array([pickle.dumps(requests)], pa.large_binary())})


def _make_crops(block: pa.Table, sampler: CropSampler) -> pa.Table:
    configure_process()
    cv2.setNumThreads(0)  # parallelism comes from the tasks
    [requests] = [pickle.loads(value.as_buffer()) for value in block["requests"]]
    crop_count = sum(len(request.crop_indices) for request in requests)
    return _to_block(collate_examples(sampler.make_examples(requests), crop_count, sampler.crop_size))


def _to_block(chunk: CropBatch) -> pa.Table:
    """Return a table of one row, in which each field of `chunk` is a flat list. Arrays are not copied."""
    columns = [pa.array(field.ravel() if isinstance(field, np.ndarray) else field) for field in chunk]
    return pa.table([pa.LargeListArray.from_arrays([0, len(column)], column) for column in columns], CropBatch._fields)


def _from_block(block: pa.Table, sampler: CropSampler) -> CropBatch:
    pixels, word_indices, word_table, table_offsets, image_ids, errors = (column[0].values for column in block.columns)
    size, map_size = sampler.crop_size, sampler.crop_size // STRIDE
    return CropBatch(
        pixels.to_numpy().reshape(-1, size, size, 3),
        word_indices.to_numpy().reshape(-1, map_size, map_size),
        word_table.to_numpy().reshape(-1, LABEL_CHANNELS[sampler.geometry]),
        table_offsets.to_numpy(),
        image_ids.to_pylist(),
        errors.to_pylist(),
    )
