"""The training data loader: CPU time per crop, throughput, and the CPU time of the process that consumes it."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, default_collate

from benchmarks.harness import EAST, Comparison, get_icdar_directory, measure_process_tree_mb, run_command
from east_core.concurrency import get_available_cpu_count
from east_core.datasets.augment import AugmentConfig, make_crop
from east_core.datasets.sample import Sample
from east_core.geometry.quads import bounds_to_quads
from pipelines.dataset import Dataset, write_dataset
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.train.data_loader import CropBatch, LabelWorkerConfig, iter_batches
from pipelines.train.sampler import CropSampler, TrainingSource

BATCH_SIZE, CROP_SIZE = 24, 512
WARMUP_STEPS, TIMED_STEPS = 48, 200
TOTAL_STEPS = 2 * (WARMUP_STEPS + TIMED_STEPS)  # so that the loaders still prefetch during the last timed steps
BASELINE_NAME = "torch DataLoader, same crops"


class LoaderMeasurement(NamedTuple):
    crops_per_s: float
    cpu_ms: float
    """CPU time per crop of all threads of the consuming process."""
    copy_ms: float
    """The part of `cpu_ms` that is spent on the copy."""
    memory_mb: float


def run(work: Path) -> Iterator[Comparison]:
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    samples = _load_icdar_samples(work)
    yield _measure_crop_cost("training crop, ICDAR 2015", samples[:200], AugmentConfig())
    # At scale 1, a 512-pixel crop contains 10 x 20 of these words.
    words = bounds_to_quads([(x, y, x + 44, y + 18) for x in range(0, 1280, 51) for y in range(0, 720, 25)])
    dense = [replace(sample, quads=words, ignored=np.zeros(len(words), bool)) for sample in samples[:200]]
    yield _measure_crop_cost("training crop, 200 words", dense, AugmentConfig(scale=(1, 1)))

    for images in (500, 5000):
        dataset = write_dataset(islice(cycle(samples), images), work / f"dataset-{images}")
        sampler = CropSampler([TrainingSource("", dataset, 1, AugmentConfig())], 0, BATCH_SIZE, CROP_SIZE, "rbox")
        baseline = _measure_loader(_iter_torch_batches(sampler))
        with connect_to_ray():
            measured = _measure_loader(batches := _iter_ray_batches(sampler))
            deque(batches, maxlen=0)  # an unfinished iterator's threads must not outlive Ray
        case = f"training stream, {images:,} images"
        yield Comparison(case, measured.crops_per_s, baseline.crops_per_s, BASELINE_NAME, "crops/s", measured.memory_mb)
        note = f"{measured.copy_ms:.2f} ms of it is one copy, which only a GPU needs"
        yield Comparison(
            f"{case}: trainer's CPU per crop", measured.cpu_ms, baseline.cpu_ms, BASELINE_NAME, "ms", note=note
        )


def _load_icdar_samples(work: Path) -> list[Sample]:
    images, labels = get_icdar_directory() / "test_images", get_icdar_directory() / "test_gt"
    run_command(EAST, "prepare", "--format", "icdar", "--images", images, "--labels", labels, "-o", work / "icdar")
    return list(Dataset.open(work / "icdar"))


def _measure_crop_cost(case: str, samples: list[Sample], config: AugmentConfig) -> Comparison:
    """Interleave both measurements on each image, so that load on the machine affects them equally."""
    rng = np.random.default_rng(0)

    def crop_sample(sample: Sample) -> object:
        return make_crop(sample, rng, config, CROP_SIZE, "rbox")

    def decode_sample(sample: Sample) -> object:
        return cv2.imdecode(np.frombuffer(sample.image, np.uint8), cv2.IMREAD_COLOR)

    crop_sample(samples[0])
    measured, baseline = np.mean(
        [(_measure_cpu_ms(crop_sample, sample), _measure_cpu_ms(decode_sample, sample)) for sample in samples * 2],
        axis=0,
    )
    return Comparison(
        case, measured, baseline, "cv2.imdecode alone", "ms", note="decode, augment, color and label maps"
    )


def _measure_cpu_ms(function: Callable[[Sample], object], sample: Sample) -> float:
    start = time.process_time()
    function(sample)
    return 1000 * (time.process_time() - start)


def _iter_ray_batches(sampler: CropSampler) -> Iterator[list[torch.Tensor]]:
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    label_workers = LabelWorkerConfig.for_cores(get_available_cpu_count())
    return map(_to_tensors, iter_batches(sampler, range(TOTAL_STEPS), range(BATCH_SIZE), label_workers))


def _to_tensors(batch: CropBatch) -> list[torch.Tensor]:
    return list(map(torch.from_numpy, (batch.pixels, batch.word_indices, batch.word_table, batch.table_offsets)))


class _StepRangeDataset(torch.utils.data.IterableDataset):
    """Gives each `DataLoader` process a contiguous range of steps, so that it reads each row group once."""

    def __init__(self, sampler: CropSampler) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        worker = torch.utils.data.get_worker_info()
        assert worker is not None
        steps = range(worker.id * TOTAL_STEPS, (worker.id + 1) * TOTAL_STEPS)
        examples = self.sampler.iter_examples(steps, range(BATCH_SIZE))
        for _ in steps:
            crops = [example.crop for example in islice(examples, BATCH_SIZE)]
            pixels, word_indices = default_collate([(crop.pixels, crop.labels.word_indices) for crop in crops])
            yield [pixels, word_indices, torch.from_numpy(np.concatenate([crop.labels.word_table for crop in crops]))]


def _iter_torch_batches(sampler: CropSampler) -> Iterator[list[torch.Tensor]]:
    return iter(DataLoader(_StepRangeDataset(sampler), batch_size=None, num_workers=get_available_cpu_count()))


def _measure_loader(batches: Iterator[list[torch.Tensor]]) -> LoaderMeasurement:
    """Consume batches at full speed, and copy their pixels and word indices once, as pinning for a GPU does."""
    buffers = [tensor.clone() for tensor in next(batches)[:2]]

    def copy_batch(batch: list[torch.Tensor]) -> float:
        before = time.thread_time()
        for buffer, tensor in zip(buffers, batch[:2], strict=True):
            buffer.copy_(tensor)
        return time.thread_time() - before

    for batch in islice(batches, WARMUP_STEPS - 1):
        copy_batch(batch)
    start, cpu_start = time.perf_counter(), time.process_time()
    copy_s = sum(map(copy_batch, islice(batches, TIMED_STEPS)))
    seconds, cpu_s = time.perf_counter() - start, time.process_time() - cpu_start
    crops = TIMED_STEPS * BATCH_SIZE
    return LoaderMeasurement(
        crops / seconds, 1000 * cpu_s / crops, 1000 * copy_s / crops, measure_process_tree_mb(psutil.Process())
    )
