"""Run the batch planner and worker in the test's process, without Ray, and simulate kills."""

import math
from contextlib import ExitStack, contextmanager
from unittest import mock

from east_core import Limits
from pipelines.batch.config import Columns, JobConfig
from pipelines.batch.inputs.listing import list_entries
from pipelines.batch.planning.planner import PartPlanner
from pipelines.batch.progress import ProgressCounters
from pipelines.batch.report import create_summary
from pipelines.batch.state.output import BatchOutput, OutputSettings
from pipelines.batch.workers.commit import BatchWorkerConfig, process_part
from pipelines.storage import Location


def make_settings(model_hash="digest", bundled_model=None, **settings):
    return OutputSettings({"model_hash": model_hash} | settings, {}, bundled_model)


class LocalRun:
    """One run. It plans its `tasks` on construction, processes them on demand, and has a `summary` when finished."""

    def __init__(self, detector, inputs, output, settings=None, **config):
        config, location = JobConfig(**{"part_files": 4} | config), Location.parse(output)
        inputs, settings = list(map(str, inputs)), settings or make_settings()
        listing = list_entries(inputs, Columns(), location)
        self.output = BatchOutput.claim(location, settings, config.overwrite)
        self._detector, self._counters = detector, ProgressCounters()
        self._worker_config = BatchWorkerConfig(self.output, settings.settings["model_hash"], Columns(), Limits())
        self._planner = PartPlanner(self.output, inputs, listing, config, worker_count=2, map_tasks=map)
        self.tasks = [task for tasks in self._planner.iter_task_batches(poll_interval_s=600) for task in tasks]

    def process_tasks(self, tasks):
        for task in tasks:
            self._planner.change_counts.update(process_part(task, self._worker_config, self._detector, self._report))
        return self

    def finish(self):
        self.process_tasks(self.tasks)
        self.summary = create_summary(self._planner, self._counters, worker_count=2, seconds=1, mlflow_run_id="")
        self.counts = self.summary["counts"]
        self.changes = {name: count for name, count in self.summary["input_changes"].items() if count}
        return self

    @property
    def processed_count(self):
        return self._counters.counts["pages"] + self._counters.counts["errors"]

    def _report(self, increment):
        self._counters.add(increment, math.inf)


class SimulatedKillError(Exception):
    pass


@contextmanager
def intercept_writes(before_write, after_write=lambda location: None):
    """Call the two functions with the location of every write and delete."""

    def wrap_operation(operation):
        def wrapper(location, *arguments):
            before_write(location)
            operation(location, *arguments)
            after_write(location)

        return wrapper

    with ExitStack() as stack:
        for name in ("write_file", "write_if_unchanged", "delete"):
            stack.enter_context(mock.patch.object(Location, name, wrap_operation(getattr(Location, name))))
        yield


def run_until_killed(step, write_count):
    """Call `step` with every write and delete after the first `write_count` failing. Return whether it completed."""
    remaining_writes = iter(range(write_count))

    def count_write(_):
        if next(remaining_writes, None) is None:
            raise SimulatedKillError

    try:
        with intercept_writes(count_write):
            step()
    except SimulatedKillError:
        return False
    return True
