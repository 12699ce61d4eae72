"""Accumulate per-step metrics on the device and copy them to the host every `log_every` steps."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from east_core.errors import EastError

T = TypeVar("T")


class NonRetryableError(EastError):
    """An error that would recur after a restart. It must be raised on all workers at the same step."""


class WorkerMetrics(NamedTuple):
    """One worker's metrics for a logging interval."""

    values: np.ndarray
    """(step_count, metric_count)."""
    image_ids: list[list[str]]
    """The images of each step."""
    data_wait_s: float


class MetricAccumulator:
    """Collects each step's metrics without synchronizing with the device."""

    def __init__(self) -> None:
        self._step_metrics: list[dict[str, Tensor]] = []
        self._image_ids: list[list[str]] = []
        self.reset_timer()

    def reset_timer(self) -> None:
        """Start a new timing interval, so that validation and checkpointing do not count as training time."""
        self._start_time, self._data_wait_s = time.perf_counter(), 0.0

    def measure_data_wait(self, batches: Iterable[T]) -> Iterator[T]:
        """Yield `batches` unchanged, and accumulate the time spent waiting for each."""
        request_time = time.perf_counter()
        for batch in batches:
            self._data_wait_s += time.perf_counter() - request_time
            yield batch
            request_time = time.perf_counter()

    def add_step(self, metrics: dict[str, Tensor], image_ids: list[str]) -> None:
        """Record one step's scalar `metrics`, which must include `loss`, and the images of its local batch."""
        self._step_metrics.append(metrics)
        self._image_ids.append(image_ids)

    def reduce_metrics(self, step: int) -> dict[str, float]:
        """Return each metric's mean over all workers and the recorded steps, and clear the steps.

        This is a collective operation. The result also has `crops_per_s` and `data_wait_share`.

        Args:
            step: The number of the last recorded step, for error messages.

        Raises:
            NonRetryableError: On every worker, if any worker recorded a non-finite value.
        """
        names = list(self._step_metrics[0])
        values = torch.stack([value for metrics in self._step_metrics for value in metrics.values()]).cpu().numpy()
        workers = all_gather_values(WorkerMetrics(values.reshape(-1, len(names)), self._image_ids, self._data_wait_s))
        self._step_metrics, self._image_ids = [], []
        _check_finite(workers, step, loss_index=names.index("loss"))
        elapsed_s = time.perf_counter() - self._start_time
        means = np.mean([worker.values for worker in workers], axis=(0, 1))
        return dict(zip(names, means.tolist(), strict=True)) | {
            "crops_per_s": sum(len(ids) for worker in workers for ids in worker.image_ids) / elapsed_s,
            "data_wait_share": max(worker.data_wait_s for worker in workers) / elapsed_s,
        }


def all_gather_values(local_value: T) -> list[T]:
    """Return every worker's picklable `local_value`, ordered by rank. This is a collective operation."""
    if not torch.distributed.is_initialized():
        return [local_value]
    values = [local_value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, local_value)
    return values


def _check_finite(workers: list[WorkerMetrics], last_step: int, loss_index: int) -> None:
    non_finite = ~np.isfinite([worker.values for worker in workers])  # (world_size, step_count, metric_count)
    if not non_finite.any():
        return
    row = non_finite.any((0, 2)).argmax()
    # Gradients are averaged over all workers, but the loss is local and so identifies the worker with the bad images.
    failed_workers = [worker for worker, failed in zip(workers, non_finite[:, row, loss_index], strict=True) if failed]
    image_ids = dict.fromkeys(image_id for worker in failed_workers or workers for image_id in worker.image_ids[row])
    step = last_step - non_finite.shape[1] + 1 + row
    raise NonRetryableError(
        f"the {'loss' if failed_workers else 'gradient'} of step {step} is not finite, "
        f"on {', '.join(image_ids)}; the last valid checkpoint is kept. Check those labels with `east preview`, "
        "or start a new run with a lower optimiser.learning_rate"
    )
