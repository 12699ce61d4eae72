"""An unordered `map` over picklable tasks, scheduled by Ray Data. Call it inside `connect_to_ray`.

Each task is one block, so Ray Data balances tasks over the workers and reruns those of a lost worker: a task must be
idempotent. An `EastError` in a worker is returned as a value and raised in the driver, because Ray Data would log its
traceback and wrap it in another exception type.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import ray.data
from ray.exceptions import RayTaskError

from east_core.errors import EastError
from east_core.process import configure_process
from pipelines.ray_runtime.private_api import throttle_data_executor

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_tasks(function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """Yield `function(task)` for each task, in completion order. Each call is a Ray task that reserves one CPU.

    Raises:
        EastError: The first one that `function` raises.
    """
    if tasks:
        yield from _iter_results(_create_dataset(tasks).map(partial(_run_task, function)))


def map_tasks_on_actors(
    create_worker: Callable[[], Callable[[Task], Result]],
    tasks: Sequence[Task],
    *,
    max_actors: int,
    min_actors: int = 1,
    initial_actors: int | None = None,
    gpus_per_actor: float = 0,
    poll_interval_s: float = 0,
) -> Iterator[Result]:
    """Yield `worker(task)` for each task, in completion order, from a pool of actors that each reserve one CPU.

    Args:
        create_worker: Called once in each actor to create its worker, for example `partial(WorkerClass, config)`.
        tasks: The workers' arguments.
        max_actors: Upper bound of the pool size. The pool never has more actors than there are tasks.
        min_actors: Lower bound of the pool size.
        initial_actors: Pool size at the start; `max_actors` by default.
        gpus_per_actor: GPUs that each actor reserves; may be a fraction.
        poll_interval_s: How long a finished task may go unnoticed in a long execution, which saves the driver's CPU
            time. Each actor has one more task queued, so it stays busy if tasks take longer than this.

    Raises:
        EastError: The first one that `create_worker` or a worker raises.
    """
    if not tasks:
        return
    max_size = min(max_actors, len(tasks))
    min_size = min(min_actors, max_size)
    initial_size = max(min_size, min(initial_actors or max_size, max_size))
    results = _create_dataset(tasks).map(
        _TaskActor,
        fn_constructor_args=(create_worker,),
        compute=ray.data.ActorPoolStrategy(min_size=min_size, initial_size=initial_size, max_size=max_size),
        num_cpus=1,
        num_gpus=gpus_per_actor,
    )
    throttle_data_executor(results.context, poll_interval_s, ramp_s=100 * poll_interval_s)
    yield from _iter_results(results)


class _TaskActor:
    """Creates its worker with the first task, so that an `EastError` of the constructor is returned like any other."""

    def __init__(self, create_worker: Callable[[], Callable[[Any], Any]]) -> None:
        self._create_worker = create_worker
        self._worker: Callable[[Any], Any] | None = None

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return _run_task(self._call_worker, row)

    def _call_worker(self, task: Any) -> Any:
        """Return the worker's result for `task`. The first call creates the worker."""
        if self._worker is None:
            self._worker = self._create_worker()
        return self._worker(task)


def _create_dataset(tasks: Sequence[Any]) -> ray.data.Dataset:
    dataset = ray.data.from_items([{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
    dataset.context.execution_no_progress_timeout_s = -1  # a single task may run for hours
    return dataset


def _run_task(function: Callable[[Any], Any], row: dict[str, bytes]) -> dict[str, bytes]:
    """Return a row with the pickled result of the row's task, or with its pickled `EastError`."""
    configure_process()
    try:
        outcome = function(pickle.loads(row["task"]))
    except EastError as error:
        outcome = error.cause if isinstance(error, RayTaskError) else error  # raised by `ray.get` inside the task
    return {"outcome": pickle.dumps(outcome)}


def _iter_results(dataset: ray.data.Dataset) -> Iterator[Any]:
    for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
        for outcome in map(pickle.loads, batch["outcome"]):
            if isinstance(outcome, EastError):
                raise outcome
            yield outcome
