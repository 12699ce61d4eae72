"""Run the batch planner and worker in the test's process, without Ray, and simulate kills."""

from contextlib import ExitStack
from unittest import mock

from east_core import Limits
from pipelines.batch.commit_protocol import BatchOutput
from pipelines.batch.config import Columns, JobConfig
from pipelines.batch.listing import list_items
from pipelines.batch.output_settings import OutputSettings
from pipelines.batch.parts import sum_part_counts
from pipelines.batch.planning import PartPlanner
from pipelines.batch.scope import InputScope
from pipelines.batch.versions import ChangeCounts
from pipelines.batch.worker import BatchWorkerConfig, process_part
from pipelines.storage import Location


class LocalRun:
    """One run. It plans its first batch of `tasks` on construction, and processes parts on demand."""

    def __init__(self, detector_config, detector, inputs, output, settings=None, **config):
        config, location = JobConfig(**{"part_files": 4} | config), Location.parse(output)
        inputs, settings = list(map(str, inputs)), settings or OutputSettings({"model_hash": "digest"})
        items = list_items(inputs, Columns(), location)
        self.output = BatchOutput.claim(location, settings, config.overwrite)
        self.processed_count, self.changes = 0, ChangeCounts()
        self._detector = detector
        self._worker_config = BatchWorkerConfig(
            self.output, detector_config, settings.settings["model_hash"], Columns(), Limits(), config.prune
        )
        self._planner = PartPlanner(self.output, items, InputScope(inputs), config, worker_count=2)
        self._task_batches = self._planner.iter_task_batches(poll_interval_s=600)
        self.tasks = next(self._task_batches, [])

    def process_tasks(self, tasks):
        for task in tasks:
            self.changes.add(process_part(task, self._worker_config, self._detector, self._record_progress))
        return self

    def finish(self):
        self.process_tasks(self.tasks)
        for tasks in self._task_batches:
            self.process_tasks(tasks)
        self.changes.add(self._planner.changes)
        self.output.reconcile_parts()
        return self

    def sum_counts(self):
        return sum_part_counts(map(self.output.get_part_location, self.output.reconcile_parts()))

    def get_counts(self):
        return self.sum_counts().get_totals()

    def _record_progress(self, counters):
        self.processed_count += counters.pages + counters.errors


class SimulatedKillError(Exception):
    pass


def run_until_killed(step, write_count):
    """Call `step` with every write and delete after the first `write_count` failing. Return whether it completed."""
    remaining_writes = iter(range(write_count))

    def inject_failure(operation):
        def wrapper(*arguments):
            if next(remaining_writes, None) is None:
                raise SimulatedKillError
            operation(*arguments)

        return wrapper

    with ExitStack() as stack:
        for name in ("write_file", "delete"):
            stack.enter_context(mock.patch.object(Location, name, inject_failure(getattr(Location, name))))
        try:
            step()
        except SimulatedKillError:
            return False
    return True
