"""Writing a dataset, in this process or in parallel on Ray."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from east_core.concurrency import map_with_prefetch
from east_core.datasets.sample import Sample
from east_core.errors import FileError
from pipelines.dataset.commit import commit_dataset
from pipelines.dataset.reader import Dataset
from pipelines.dataset.schema import Totals
from pipelines.dataset.shards import WrittenShards, write_shards
from pipelines.progress import show_progress
from pipelines.ray_runtime import is_cluster_configured
from pipelines.ray_runtime.lazy_task_map import connect_task_map
from pipelines.storage import Location

Item = TypeVar("Item")
WriteTask = tuple[int, Sequence[Any]]  # the task index and its items

# Task size depends only on the item count, so that the same input gives the same dataset on any cluster.
TARGET_TASK_COUNT = 16
MIN_ITEMS_PER_TASK = 16
MAX_ITEMS_PER_TASK = 512


def write_dataset(samples: Iterable[Sample], uri: str | Path | Location, *, overwrite: bool = False) -> Dataset:
    """Write `samples` as a dataset at `uri`, in this process. Raises EastError as `commit_dataset` does."""
    location = Location.parse(uri)
    return commit_dataset(location, overwrite, lambda run_id: [write_shards(samples, location, run_id, 0)])


def build_dataset(
    items: Sequence[Item],
    make_sample: Callable[[Item], Sample],
    uri: str | Path | Location,
    *,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    input_locations: Sequence[Location] = (),
    min_items_for_ray: int = 0,
    description: str = "Writing",
) -> Dataset:
    """Write a dataset with one sample for each item. Workers write the shards, so no image passes through the driver.

    Args:
        items: Picklable arguments of `make_sample`.
        make_sample: Creates the sample of one item; runs on the workers.
        uri: The output directory.
        overwrite: Whether to replace an existing dataset.
        skip_unreadable: Whether to count and skip items for which `make_sample` raises FileError.
        input_locations: The locations that `make_sample` reads, which all nodes must be able to access.
        min_items_for_ray: With fewer items and no cluster configured, the tasks run on threads instead of on Ray.
        description: The label of the progress bar.

    Raises:
        EastError: From `make_sample` or `commit_dataset`.
    """
    location = Location.parse(uri)
    task_size = min(max(math.ceil(len(items) / TARGET_TASK_COUNT), MIN_ITEMS_PER_TASK), MAX_ITEMS_PER_TASK)
    tasks = [(index, items[start : start + task_size]) for index, start in enumerate(range(0, len(items), task_size))]

    def run_tasks(run_id: str) -> Iterator[WrittenShards]:
        run_task = partial(_run_task, make_sample, location, run_id, skip_unreadable)
        use_ray = len(items) >= min_items_for_ray or is_cluster_configured()
        with (
            connect_task_map(location, *input_locations) if use_ray else nullcontext(map_with_prefetch) as map_tasks,
            show_progress(description, total=len(items), unit="images") as progress,
        ):
            for result in map_tasks(run_task, tasks):
                progress.advance(result.totals.images + result.totals.skipped)
                yield result

    return commit_dataset(location, overwrite, run_tasks)


def _run_task(
    make_sample: Callable[[Any], Sample], location: Location, run_id: str, skip_unreadable: bool, task: WriteTask
) -> WrittenShards:
    task_index, items = task
    error_messages: list[str] = []

    def iter_samples() -> Iterator[Sample]:
        for item in items:
            try:
                yield make_sample(item)
            except FileError as error:
                if not skip_unreadable:
                    raise
                error_messages.append(str(error))

    result = write_shards(iter_samples(), location, run_id, task_index)
    result.totals = Totals(skipped=len(error_messages), examples=error_messages) + result.totals
    return result
