"""Determine the remaining work of a job, and split it into one task for each part."""

import pickle
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from queue import SimpleQueue

from east_core.concurrency import map_with_prefetch
from east_core.errors import ErrorCode
from pipelines.batch.config import JobConfig
from pipelines.batch.entries import READ_ERRORS, Entry, EntryKind, look_up_file
from pipelines.batch.inputs.manifests import has_manifest_suffix
from pipelines.batch.planning.index import FileIndex, Slot
from pipelines.batch.planning.pruning import PruneScope
from pipelines.batch.planning.sampling import Sample
from pipelines.batch.planning.tasks import Action, Change, PartTask
from pipelines.batch.state.output import BatchOutput
from pipelines.batch.state.parts import StoredPart
from pipelines.ray_runtime.lazy_task_map import TaskMap
from pipelines.storage import Location

SAMPLE_LISTING_TIMEOUT_S = 60.0  # `--limit` samples from the files listed within this time

_MIN_PART_WEIGHT = 16
_PARTS_PER_WORKER = 3
_LOOKUP_THREADS = 32


class PartPlanner:
    """Lists and plans on a background thread, so that workers start before a long listing ends.

    Pending plans and new files become tasks immediately, except with `--prune`, which may still stop the run. Changes
    to existing parts follow when the listing is complete, so that a part is rewritten once for all of them.

    Args:
        listing: The entries of `inputs`.
        map_tasks: An unordered `map` that distributes version lookups and migrations over the cluster.
    """

    def __init__(
        self,
        output: BatchOutput,
        inputs: Sequence[str],
        listing: Iterable[Entry],
        config: JobConfig,
        worker_count: int,
        map_tasks: TaskMap,
    ) -> None:
        self.output, self._listing, self._config = output, listing, config
        self._worker_count, self._map_tasks = worker_count, map_tasks
        self._index = FileIndex()
        self._scope = PruneScope(inputs, self._index.resolve_uri)
        self.job_weight = self.run_weight = 0.0  # of all entries, and of the tasks so far
        self.change_counts: Counter[str] = Counter()  # files that are "gone", "pruned" or "unverified"
        self.missing_sources: Counter[str] = Counter()  # files whose rows remain although their input is gone
        self.sample: Sample | None = None
        self.is_listing_complete = self.has_remaining_work = False
        self.part_names: list[str] = []
        self._stored_files: list[Location] = []  # by part index: the part, or its plan
        self._started_parts: set[int] = set()
        self._duplicate_slots: set[Slot] = set()
        self._sampled_shards: dict[Slot | None, Entry] = {}
        self._new_entries: Iterable[Entry] = ()
        self._queue: SimpleQueue[PartTask] = SimpleQueue()
        self._error: Exception | None = None
        self._is_canceled = False

    def iter_task_batches(self, poll_interval_s: float = 10) -> Iterator[list[PartTask]]:
        """Yield the tasks planned in each `poll_interval_s`. A batch must be complete before the next is requested."""
        self.output.migrate(self._map_tasks)
        thread = threading.Thread(target=self._match_listing, daemon=True)
        thread.start()
        try:
            thread.join(poll_interval_s)
            while thread.is_alive():
                yield from self._dequeue_tasks()
                thread.join(poll_interval_s)
        finally:
            self._is_canceled = True
        self.raise_if_failed()
        self._look_up_versions()
        self._review_parts()
        self._scope.check_removals(self._config.prune_limit)
        self._write_plans(self._new_entries)
        yield from self._dequeue_tasks()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def _dequeue_tasks(self) -> Iterator[list[PartTask]]:
        if tasks := [self._queue.get() for _ in range(self._queue.qsize())]:
            self.output.mark_unfinished()
            yield sorted(tasks, key=attrgetter("weight"), reverse=True)  # so that the workers finish together

    def _enqueue_task(self, name: str, entries: Sequence[Entry | None], changes: list[Change | None]) -> None:
        weight = 0.0
        for entry, change in zip(entries, changes, strict=True):
            if entry and change and change.action not in (Action.KEEP, Action.REMOVE):
                weight += min(entry.weight, change.limit or entry.weight)
        self.run_weight += weight
        self._queue.put(PartTask.create(name, weight, changes))

    def _match_listing(self) -> None:
        try:
            self._load_stored_entries()
            if self._config.limit:
                self.sample = Sample(self._iter_unprocessed_entries(), self._config.limit)
                self.has_remaining_work |= not (self.sample.is_whole_population and self.is_listing_complete)
                self._new_entries = [entry for entry in self.sample.entries if entry.progress is None]
            elif self._config.prune:
                self._new_entries = self._index.defer_entries(self._iter_unprocessed_entries())
            else:
                self._write_plans(self._iter_unprocessed_entries())
        except Exception as error:
            self._error = error

    def _load_stored_entries(self) -> None:
        """Index the parts and then the plans, and start the plans that need no review."""
        parts, plans = self.output.reconcile_files()
        self.part_names = parts + plans
        self._stored_files = [*map(self.output.get_part_location, parts), *map(self.output.get_plan_location, plans)]
        for part_index, part in enumerate(map_with_prefetch(StoredPart, self._stored_files, workers=4)):
            entries, duplicate_count = part.read_entries(), len(self._duplicate_slots)
            for position, entry in enumerate(entries):
                if entry and not self._index.add_stored_entry(entry, (part_index, position)):
                    self._duplicate_slots.add((part_index, position))
                elif entry and entry.progress is not None and self._config.limit:
                    self._sampled_shards[part_index, position] = entry
                self.job_weight += entry.weight if entry else 0
            needs_review = self._config.prune or self._config.limit or len(self._duplicate_slots) > duplicate_count
            if part_index >= len(parts) and not needs_review:
                self._started_parts.add(part_index)
                self._enqueue_task(self.part_names[part_index], entries, [Change(Action.READ)] * len(entries))

    def _iter_unprocessed_entries(self) -> Iterator[Entry]:
        """Index the listing. Yield the new files and, with `--limit`, the unchanged shards of earlier samples."""
        deadline = time.monotonic() + SAMPLE_LISTING_TIMEOUT_S
        for entry in self._listing:
            if self._is_canceled or (self._config.limit and time.monotonic() > deadline):
                return
            may_be_unread_manifest = entry.uri.lower().endswith(".parquet") and entry.version != ErrorCode.NOT_FOUND
            if entry.kind == EntryKind.DIRECTORY or may_be_unread_manifest:
                self._scope.exclude_source(entry.uri)
            is_first_listing, slot = self._index.add_listed_entry(entry)
            if is_first_listing and slot is None:
                yield entry
            elif is_first_listing and (shard := self._sampled_shards.get(slot)) and shard.version == entry.version:
                yield shard
        self.is_listing_complete = True

    def _write_plans(self, entries: Iterable[Entry]) -> None:
        def write_plan(numbered_entries: tuple[int, list[Entry]]) -> None:
            index, part_entries = numbered_entries
            name = self.output.write_plan(index, part_entries)
            self.part_names.append(name)
            limits = self.sample.shard_limits if self.sample else {}
            changes: list[Change | None] = [Change(Action.READ, limit=limits.get(entry.uri)) for entry in part_entries]
            self._enqueue_task(name, part_entries, changes)

        list(map_with_prefetch(write_plan, enumerate(self._partition_entries(entries)), workers=4))

    def _partition_entries(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        """Part size grows with the listed weight: a small job uses all workers, and a large job has few parts."""
        part_entries: list[Entry] = []
        weight = partitioned_weight = 0.0
        for entry in entries:
            part_entries.append(entry._replace(weight=round(entry.weight, 2)))
            weight += entry.weight
            self.job_weight += entry.weight
            target_weight = partitioned_weight / (_PARTS_PER_WORKER * self._worker_count)
            if weight >= min(max(target_weight, _MIN_PART_WEIGHT), self._config.part_files):
                yield part_entries
                part_entries, weight, partitioned_weight = [], 0, partitioned_weight + weight
        if part_entries:
            yield part_entries

    def _look_up_versions(self) -> None:
        """Complete the listing with the versions of the stored files that manifests name."""
        lookups = []
        for part_index, listings in enumerate(self._index.iter_listings(len(self._stored_files))):
            positions = [position for position, (version, _) in listings.items() if version is None]
            if positions and part_index not in self._started_parts and not self.sample:
                lookups.append((part_index, self._stored_files[part_index], zlib.compress(pickle.dumps(positions))))
        for part_index, versions in self._map_tasks(_look_up_part, lookups):
            self._index.set_versions(part_index, versions)

    def _review_parts(self) -> None:
        """Enqueue the changes to the stored parts. `--limit` only continues its shards and upgrades schemas."""
        should_retry = self._config.retry_errors or self.output.was_stopped()
        parts = map_with_prefetch(StoredPart, self._stored_files, workers=4)
        for part_index, listings in enumerate(self._index.iter_listings(len(self._stored_files))):
            part, name = next(parts), self.part_names[part_index]
            if part_index in self._started_parts:
                continue
            entries = part.read_entries()
            changes: list[Change | None] = [None] * len(entries)
            for position, entry in enumerate(entries):
                if (part_index, position) in self._duplicate_slots:
                    changes[position] = Change(Action.REMOVE)
                elif entry and (position in listings or self.is_listing_complete):
                    changes[position] = self._choose_change(entry, listings.get(position), should_retry)
            is_plan = part.file.location != self.output.get_part_location(name)
            if self.sample:
                for position, entry in enumerate(entries):
                    limit = entry and entry.progress is not None and self.sample.shard_limits.get(entry.uri)
                    self.has_remaining_work |= bool(changes[position]) and not limit
                    changes[position] = Change(Action.READ, limit=limit) if limit else None
            if any(changes) or (part.is_outdated and not is_plan):
                self._enqueue_task(name, entries, changes)

    def _choose_change(self, entry: Entry, listing: tuple[str | None, str] | None, should_retry: bool) -> Change | None:
        """Compare a stored `entry` with the version and the source that this run listed for it, if any."""
        version, source = listing or (None, entry.source)
        if self._config.prune and entry.has_results:
            self._scope.file_counts[self._scope.find_input(entry) or source] += 1
        if listing is None:
            input_name = self._scope.find_input(entry)
            if input_name or self._scope.is_source_missing(source):
                return self._choose_removal(entry, input_name, Action.REMOVE)
            is_current = entry.version is not None or entry.has_results  # complete the plans of other inputs too
        elif version in READ_ERRORS and entry.has_results:
            if version == ErrorCode.NOT_FOUND and has_manifest_suffix(source):
                return self._choose_removal(entry, self._scope.find_input(entry) or source, Action.PRUNE)
            self.change_counts["unverified"] += 1
            return None
        else:
            is_current = version == entry.version and entry.progress is None
        action = Action.KEEP if is_current else Action.READ
        if should_retry and entry.error_count:
            action = Action.RETRY
        is_source_listed = source == entry.source or entry.uri.startswith(entry.source)
        if not is_source_listed and self._scope.is_source_missing(entry.source):
            return Change(action, source)
        return None if action is Action.KEEP else Change(action)

    def _choose_removal(self, entry: Entry, input_name: str | None, action: Action) -> Change | None:
        """Count a file that was not found. `input_name` is None if it came from an input that no longer exists."""
        if not entry.has_results:
            return Change(action) if self._config.prune or not entry.skipped_count else None
        if self._scope.is_unverifiable(entry):
            self.change_counts["unverified"] += 1
        elif self._config.prune and (input_name or self._config.prune_limit == 1):
            self.change_counts["pruned"] += 1
            self._scope.removal_counts[input_name or entry.source] += 1
            return Change(action)
        else:
            self.change_counts["gone"] += 1
            if input_name is None:
                self.missing_sources[entry.source] += 1
        return None


def _look_up_part(lookup: tuple[int, Location, bytes]) -> tuple[int, list[tuple[int, str]]]:
    part_index, part, compressed_positions = lookup
    entries, positions = StoredPart(part).read_entries(), pickle.loads(zlib.decompress(compressed_positions))
    uris = {position: entry.uri for position in positions if (entry := entries[position])}
    results = map_with_prefetch(look_up_file, map(Location.parse, uris.values()), _LOOKUP_THREADS)
    return part_index, [(position, version) for position, (version, _) in zip(uris, results, strict=True)]
