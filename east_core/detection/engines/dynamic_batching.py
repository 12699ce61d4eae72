"""Groups concurrent calls into batches."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


class DynamicBatcher(Generic[Input, Output]):
    """Runs calls on dedicated threads; calls that queue up meanwhile and have the same key form one batch.

    There is no timer, so a lone call starts immediately. Batches run in the order of their first calls, so no key
    starves.

    Args:
        run_batch: Maps a list of inputs to one output for each.
        thread_count: The number of batches that may run concurrently.
    """

    def __init__(self, run_batch: Callable[[list[Input]], Sequence[Output]], thread_count: int = 1) -> None:
        self.call_count = self.batch_count = 0
        self._run_batch = run_batch
        self._executor = ThreadPoolExecutor(thread_count, "batcher")
        self._open_batches: dict[Hashable, tuple[list[Input], Future[Sequence[Output]]]] = {}
        self._lock = threading.Lock()

    def run(self, value: Input, key: Hashable, max_batch_size: int) -> Output:
        """Add `value` to the queued batch of `key`, or queue a new batch, and wait for its output.

        Raises:
            Exception: Whatever `run_batch` raised for the batch that contained `value`.
        """
        with self._lock:
            self.call_count += 1
            if key not in self._open_batches:
                inputs: list[Input] = []
                self._open_batches[key] = inputs, self._executor.submit(self._close_and_run, key, inputs)
                self.batch_count += 1
            inputs, outputs = self._open_batches[key]
            index = len(inputs)
            inputs.append(value)
            if len(inputs) >= max_batch_size:
                del self._open_batches[key]
        return outputs.result()[index]

    def _close_and_run(self, key: Hashable, inputs: list[Input]) -> Sequence[Output]:
        with self._lock:
            if key in self._open_batches and self._open_batches[key][0] is inputs:
                del self._open_batches[key]
        return self._run_batch(inputs)
