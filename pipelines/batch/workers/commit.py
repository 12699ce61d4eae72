"""Apply a task to its part: run the new and changed files through the detector, and commit in one atomic write."""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from east_core.errors import ErrorCode
from east_core.imaging.limits import Limits
from pipelines.batch.config import Columns
from pipelines.batch.entries import BYTES_PER_WEIGHT, READ_ERRORS, Entry
from pipelines.batch.inputs.shards import is_shard
from pipelines.batch.planning.tasks import Action, Change, PartTask
from pipelines.batch.progress import ProgressCounters
from pipelines.batch.state.output import BatchOutput
from pipelines.batch.state.parts import PartWriter, RowKey, StoredPart
from pipelines.batch.workers.fetching import FetchedFile, FetchRequest, fetch_files
from pipelines.batch.workers.isolated_detector import IsolatedDetector, RowBuffer
from pipelines.storage import VersionConflictError

_REPORT_INTERVAL_S = 1.0
_MAX_COMMIT_ATTEMPTS = 3
_FETCH_THREADS_PER_DETECTOR_THREAD, _MAX_FETCH_THREADS = 4, 32


@dataclass(frozen=True)
class BatchWorkerConfig:
    output: BatchOutput
    model_hash: str
    columns: Columns
    limits: Limits


def process_part(
    task: PartTask, config: BatchWorkerConfig, detector: IsolatedDetector, report: Callable[[ProgressCounters], None]
) -> Counter[str]:
    """Return the numbers of files that were "changed" or remain "unverified". `report` may raise to abort the task."""

    def update_part() -> Counter[str]:
        part, is_plan = config.output.read_part_or_plan(task.name)
        with closing(PartWriter(None if is_plan else part)) as writer:
            update = _PartUpdate(part, writer, config)
            update.process_files(update.apply_changes(task.changes), detector, report)
            if is_plan or part.is_outdated or update.is_modified:
                writer.write_tables(part.iter_tables(update.is_retained))
                config.output.commit_part(task.name, writer, update.entries)
        return update.change_counts

    for _ in range(_MAX_COMMIT_ATTEMPTS - 1):
        with suppress(VersionConflictError):  # with another attempt of this task, or with a superseded run
            return update_part()
    return update_part()


class _PartUpdate:
    """The transition of `part` to its next contents. New rows go to `writer`."""

    def __init__(self, part: StoredPart, writer: PartWriter, config: BatchWorkerConfig) -> None:
        self._part, self._writer, self._config = part, writer, config
        self.entries = part.read_entries()
        self.is_modified = False
        self.change_counts: Counter[str] = Counter()
        self._replaced_uris: set[str] = set()
        self._replaced_keys: set[RowKey] = set()

    def is_retained(self, key: RowKey) -> bool:
        return key[0] not in self._replaced_uris and key not in self._replaced_keys

    def apply_changes(self, changes: list[Change | None]) -> list[FetchRequest]:
        """Apply the changes that need no input, and return the requests of the others."""
        complete_members = defaultdict(set)
        if any(change and change.action is Action.RETRY for change in changes):
            for (uri, member), error_codes in self._part.error_codes.items():
                if not any(error_codes):
                    complete_members[uri].add(member)
        requests = []
        for position, (entry, change) in enumerate(zip(self.entries, changes, strict=True)):
            if not (entry and change):
                continue
            if change.action is Action.REMOVE:
                self.entries[position], self.is_modified = None, True
                self._replaced_uris.add(entry.row_uri)
                continue
            if change.source:
                entry = entry._replace(source=change.source)
                self.entries[position], self.is_modified = entry, True
            if change.action is not Action.KEEP:
                requests.append(
                    FetchRequest(position, entry, change, frozenset(complete_members.get(entry.row_uri, ())))
                )
        return requests

    def process_files(
        self, requests: list[FetchRequest], detector: IsolatedDetector, report: Callable[[ProgressCounters], None]
    ) -> None:
        """Hold back each entry's rows until its last byte is read, because a shard's read can fail at any point."""
        thread_count = min(_FETCH_THREADS_PER_DETECTOR_THREAD * detector.max_threads, _MAX_FETCH_THREADS)
        files = fetch_files(requests, self._config.columns, self._config.limits, thread_count)
        counters, report_time, startup_s = ProgressCounters(), time.monotonic(), detector.startup_s
        page_counts: Counter[str | None] = Counter()
        with closing(RowBuffer()) as entry_rows:
            for file, rows in detector.detect_files(files):
                for pickled_row, error in rows:
                    entry_rows.append(pickled_row, error)
                page_counts[file.member] += rows.page_count
                _count_file(counters, file, rows)
                if file.result:
                    self._accept_result(file.request, file.result, entry_rows, page_counts)
                    entry_rows.clear()
                    page_counts.clear()
                now = time.monotonic()
                if now - report_time >= _REPORT_INTERVAL_S or (file.result and file.request is requests[-1]):
                    counters.counts["busy_s"] = now - report_time - (detector.startup_s - startup_s)
                    report(counters)
                    counters, report_time, startup_s = ProgressCounters(), now, detector.startup_s

    def _accept_result(
        self, request: FetchRequest, result: Entry, rows: RowBuffer, page_counts: Counter[str | None]
    ) -> None:
        """Write the new `rows` of one entry, unless they would lose stored pages. `page_counts` is by member."""
        entry, uri = request.entry, request.entry.row_uri
        rejected_members = set()
        if result.version in READ_ERRORS:
            is_pruned = request.change.action is Action.PRUNE and result.version == ErrorCode.NOT_FOUND
            if entry.page_count and not is_pruned:
                self.change_counts["unverified"] += 1
                return
            if result.version == entry.version and not (entry.page_count or rows.page_count):
                return
        if result.version != entry.version or result.version in READ_ERRORS:
            self._replaced_uris.add(uri)
            if (entry.has_results or entry.skipped_count) and result.version not in READ_ERRORS:
                self.change_counts["changed"] += 1
            result = result._replace(model_hash=self._config.model_hash)
        elif result == entry and not rows.byte_count:
            return
        else:  # a retry, or the rest of a sample: all rows of a member that had an error are replaced together
            for member, page_count in page_counts.items():
                error_codes = self._part.error_codes.get((uri, member), [])
                if not any(error_codes) or (member is not None and request.change.action is not Action.RETRY):
                    continue
                if page_count < error_codes.count(None):
                    rejected_members.add(member)
                else:
                    self._replaced_keys.add((uri, member))
            if is_shard(uri):  # stored rows first, so that members with the same name stay in the shard's order
                self._writer.write_tables(self._part.iter_tables(lambda key: key[0] == uri and self.is_retained(key)))
                self._replaced_uris.add(uri)
            if not entry.page_count:
                result = result._replace(model_hash=self._config.model_hash)
        for pickled_row, _ in rows:
            row = pickle.loads(pickled_row)
            if row["member"] not in rejected_members:
                self._writer.write_row(row, len(pickled_row))
        self.entries[request.position], self.is_modified = result, True


def _count_file(counters: ProgressCounters, file: FetchedFile, rows: RowBuffer) -> None:
    entry, counts = file.request.entry, counters.counts
    counts["pages"] += rows.page_count
    counts["row_bytes"] += rows.byte_count
    if not is_shard(entry.uri):
        counts["weight"] += entry.weight
    elif isinstance(file.content, bytes):
        counts["weight"] += len(file.content) / BYTES_PER_WEIGHT
    if rows.error:
        counts["errors"] += 1
        counters.last_error = f"{entry.row_uri}: {rows.error}"
    if not entry.error_count:  # a file that failed before is expected to fail again
        counts["first_pages"] += rows.page_count
        counts["first_errors"] += bool(rows.error)
