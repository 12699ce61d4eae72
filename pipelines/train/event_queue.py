"""Events from the training workers to the driver, the only process that writes to the terminal and to MLflow.

A slow tracking server therefore never delays a step.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipelines.progress import ProgressReporter, print_message
from pipelines.tracking.mlflow_run import MlflowRun


class TrainingEvent(NamedTuple):
    """The current step, optionally with metrics to log and a message to print."""

    step: int
    metrics: dict[str, float] | None = None
    message: str = ""


@contextmanager
def open_event_queue(run: MlflowRun, progress: ProgressReporter) -> Iterator[Queue]:
    """Yield a queue for `TrainingEvent`s, which a thread sends to `run` and `progress`. It is drained on exit."""
    # On the driver's node, the queue survives the loss of worker nodes.
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": driver_node})
    consumer = threading.Thread(target=_consume_events, args=(queue, run, progress), daemon=True)
    consumer.start()
    try:
        yield queue
    finally:
        with suppress(RayError):  # the cluster is unreachable, which the caller's exception already reports
            queue.put(None)
        consumer.join()
        queue.shutdown(force=True)


def _consume_events(queue: Queue, run: MlflowRun, progress: ProgressReporter) -> None:
    logged_keys: set[tuple[int, str]] = set()  # steps that are repeated after a restart are logged only once
    with suppress(RayError):
        for step, metrics, message in iter(queue.get, None):
            progress.advance(step - progress.done)
            if message:
                print_message(message)
            if metrics and (key := (step, min(metrics))) not in logged_keys:
                logged_keys.add(key)
                run.log_metrics(metrics, step)
            if metrics and "loss" in metrics:
                progress.update(note=f"loss {metrics['loss']:.3g}")
