import os
from functools import partial

import pytest
import ray

from east_core.errors import EastError, ErrorCode, FileError
from pipelines.ray_runtime.task_map import map_tasks, map_tasks_on_actors

pytestmark = pytest.mark.usefixtures("ray_cluster")


class CountingWorker:
    def __init__(self, offset):
        if offset < 0:
            raise EastError("offset is negative")
        self.offset, self.call_count = offset, 0

    def __call__(self, task):
        self.call_count += 1
        return task + self.offset, self.call_count, os.getpid()


def raise_file_error(task):
    raise FileError(ErrorCode.CORRUPT, f"{task} is corrupt")


def test_map_tasks_returns_every_result_including_none():
    assert sorted(map_tasks(lambda key: {1: "a", 2: "b"}.get(key), [1, 2, 3]), key=str) == [None, "a", "b"]
    assert list(map_tasks(str, [])) == []


def test_an_actor_keeps_its_worker_between_tasks():
    results = list(map_tasks_on_actors(partial(CountingWorker, 10), range(3), max_actors=1))
    values, call_counts, process_ids = zip(*results, strict=True)
    assert (sorted(values), sorted(call_counts)) == ([10, 11, 12], [1, 2, 3])
    assert os.getpid() not in process_ids


@pytest.mark.parametrize(
    "function", [raise_file_error, lambda task: ray.get(ray.remote(raise_file_error).remote(task))]
)
def test_a_user_error_reaches_the_driver_unwrapped(function):
    with pytest.raises(FileError, match=r"^a\.png is corrupt$") as raised:
        list(map_tasks(function, ["a.png"]))
    assert (type(raised.value), raised.value.code) == (FileError, ErrorCode.CORRUPT)


def test_a_user_error_of_the_worker_constructor_reaches_the_driver():
    with pytest.raises(EastError, match=r"^offset is negative$"):
        list(map_tasks_on_actors(partial(CountingWorker, -1), [0], max_actors=4))
