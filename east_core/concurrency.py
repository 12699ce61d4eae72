"""Thread-level parallelism for functions that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_available_cpu_count() -> int:
    """Return the number of CPUs that this process may use, given its affinity mask and its container's CPU quota."""
    from loky import cpu_count  # not at module level, which `east --help` imports

    return cpu_count()


def map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in input order, computed on a thread pool.

    At most `2 * workers + 1` items are in flight, so memory use does not depend on the number of items.

    Args:
        function: Called concurrently. Its exception is raised when its result would be yielded.
        items: Consumed lazily, on the calling thread.
        workers: The thread count; by default, the number of available CPUs.
    """
    workers = workers or get_available_cpu_count()
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
