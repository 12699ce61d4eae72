"""Ray's task map for commands that often run without Ray. Importing this module does not import Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pipelines.storage import Location

TaskMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


@contextmanager
def connect_task_map(*shared_locations: Location) -> Iterator[TaskMap]:
    """Connect to Ray and yield `task_map.map_tasks`. Raises EastError if a node cannot reach `shared_locations`."""
    from pipelines.ray_runtime.connection import connect_to_ray
    from pipelines.ray_runtime.task_map import map_tasks

    with connect_to_ray() as cluster:
        cluster.require_shared_storage(*shared_locations)
        yield map_tasks
