"""The output directory, and the protocol that commits every input file to it exactly once.

The driver assigns each new file to a plan, which is a part without rows in `_plan/`. A worker creates the part of the
same name, and every later change replaces that part in one write, so rows and versions always agree.

A run claims the output by replacing `_job.json`, and only then lists it. It therefore adopts every plan for which an
earlier run may still create a part. All writes of parts are conditional: of two workers that read the same version of
a part, or the same plan, only the first commits. A plan that a superseded driver writes later gets no part, because a
worker checks the claim before it commits; the next run drops its duplicate entries.
"""

import io
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

from east_core.concurrency import map_with_prefetch
from east_core.errors import EastError, ErrorCode, FileError, check_format_version
from pipelines.batch.entries import Entry
from pipelines.batch.state.migration import list_old_plans, migrate_parts, upgrade_job
from pipelines.batch.state.parts import PartWriter, StoredPart
from pipelines.ray_runtime.lazy_task_map import TaskMap
from pipelines.storage import FileEntry, Location, VersionConflictError
from pipelines.storage.backends.local import LOCK_FILE

FORMAT_VERSION = 3

JOB_FILE, _SUMMARY_FILE, _SUCCESS_FILE, _STOPPED_FILE = "_job.json", "_summary.json", "_SUCCESS", "_STOPPED"
_PART_PATTERN = re.compile(r"(?P<plan>_plan/)?(?P<name>part-(?P<run>\d{4,}[0-9a-f]{8})-(?P<index>\d{6,}))\.\w+")


@dataclass(frozen=True)
class OutputSettings:
    """What determines the rows. The field names are keys of `_job.json`, and an absent setting has the value None."""

    settings: dict[str, Any]  # JSON values by name, including the model's digest as `model_hash`
    defaults: dict[str, Any]  # those of the version of east that ran
    bundled_model: str | None

    def describe_conflicts(self, job: Mapping[str, Any]) -> list[str]:
        """Describe each difference from `job`, except the changed defaults and bundled weights of an upgrade."""
        conflicts = []
        for name, value in self.settings.items():
            stored_value = job["settings"].get(name)
            if name == "model_hash":
                is_upgrade = self.bundled_model is not None and self.bundled_model == job["bundled_model"]
            else:
                is_upgrade = value == self.defaults.get(name) and stored_value == job["defaults"].get(name)
            if value != stored_value and not is_upgrade:
                conflicts.append(f"{name} was {json.dumps(stored_value)} and is now {json.dumps(value)}")
        return conflicts


@dataclass(frozen=True)
class BatchOutput:
    """An output directory, accessed on behalf of the run `run_id`."""

    location: Location
    run_id: str

    @classmethod
    def claim(cls, location: Location, settings: OutputSettings, overwrite: bool) -> Self:
        """Start a run at `location`, which supersedes any run in progress."""
        job, job_file = create_next_job(location, settings, overwrite)
        if overwrite:
            for name in (_SUCCESS_FILE, _SUMMARY_FILE, _STOPPED_FILE):
                (location / name).delete()
        try:
            (location / JOB_FILE).write_if_unchanged(io.BytesIO(json.dumps(job, indent=2).encode()), job_file)
        except VersionConflictError:
            if read_job(location)[0]["run"] != job["run"]:  # otherwise a retried request had succeeded
                raise EastError(f"{location}: another `east batch` run has just taken over this output") from None
        return cls(location, job["run"])

    def check_ownership(self) -> dict[str, Any]:
        """Return the contents of the job file. Raises EastError if this run has been superseded."""
        job, _ = read_job(self.location)
        if job["run"] != self.run_id:
            raise EastError(f"{self.location}: a later `east batch` run has taken over this output")
        return job

    def migrate(self, map_tasks: TaskMap) -> None:
        """Convert the parts of an older format version, with the unordered `map_tasks`."""
        if old_plans := list_old_plans(self.location):
            self.mark_unfinished()
            parts = list(map(self.get_part_location, self.reconcile_files()[0]))
            migrate_parts(parts, old_plans, self.check_ownership(), map_tasks)

    def get_part_location(self, name: str) -> Location:
        return self.location / f"{name}.parquet"

    def get_plan_location(self, name: str) -> Location:
        return self.location / f"_plan/{name}.pending"

    def write_plan(self, index: int, entries: Sequence[Entry]) -> str:
        """Write the plan of this run's part `index`, and return the part's name."""
        name = f"part-{self.run_id}-{index:06}"
        with PartWriter().finish([entry._replace(version=None) for entry in entries]) as plan:
            self.get_plan_location(name).write_file(plan)
        return name

    def read_part_or_plan(self, name: str) -> tuple[StoredPart, bool]:
        """Return the part `name` and False, or its plan and True if the part does not exist."""
        try:
            return StoredPart(self.get_part_location(name), download=True), False
        except FileError as error:
            if error.code is not ErrorCode.NOT_FOUND and self.get_part_location(name).exists():  # 403 may be absence
                raise
        with suppress(FileError):
            return StoredPart(self.get_plan_location(name)), True
        self.check_ownership()
        raise EastError(f"{self.get_part_location(name)} was deleted while the job ran; run this again to recreate it")

    def commit_part(self, name: str, writer: PartWriter, entries: Sequence[Entry | None]) -> None:
        self.check_ownership()
        writer.commit(self.get_part_location(name), entries)
        if not _is_valid(read_job(self.location)[0], _PART_PATTERN.fullmatch(f"{name}.parquet")):
            self.get_part_location(name).delete()  # a run with --overwrite began during the write

    def reconcile_files(self) -> tuple[list[str], list[str]]:
        """Delete overwritten parts and completed plans. Return the names of the parts, and of the pending plans."""
        matches = list_part_files(self.location)
        job = self.check_ownership()  # after the listing, which therefore has no file of a later run
        for match in matches:
            if not match["plan"] and match["run"] not in {*job["earlier_runs"], self.run_id}:
                raise EastError(f"{self.location / match[0]} is a part of another job; move it away")
        parts = {match["name"] for match in matches if not match["plan"] and _is_valid(job, match)}
        plans, obsolete_files = [], []
        for match in matches:
            is_plan = match[0].endswith(".pending")
            if not _is_valid(job, match) or (is_plan and match["name"] in parts):
                obsolete_files.append(self.location / match[0])
            elif is_plan:
                plans.append(match["name"])
        list(map_with_prefetch(Location.delete, obsolete_files, workers=16))
        return sorted(parts), sorted(plans, reverse=True)  # a late plan of an earlier run yields to later ones

    def mark_unfinished(self, is_stopped: bool = False) -> None:
        """Remove `_SUCCESS`. With `is_stopped`, record that the next run must retry the failed files."""
        self.check_ownership()
        (self.location / _SUCCESS_FILE).delete()
        if is_stopped:
            (self.location / _STOPPED_FILE).write_bytes(b"")

    def was_stopped(self) -> bool:
        return (self.location / _STOPPED_FILE).exists()

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self.check_ownership()
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
        (self.location / _SUMMARY_FILE).write_bytes(f"{text}\n".encode())

    def mark_finished(self) -> None:
        (self.location / _STOPPED_FILE).delete()
        (self.location / _SUCCESS_FILE).write_bytes(b"")


def read_job(location: Location) -> tuple[dict[str, Any], FileEntry]:
    """Return the contents of the job file in the current format, and its version.

    `earlier_runs` has the number of valid parts of each earlier run: None for all, and 0 after an --overwrite.
    """
    data, file = (location / JOB_FILE).read_file()
    try:
        job = json.loads(data)
        check_format_version(str(location), job["format_version"], FORMAT_VERSION)
        return upgrade_job(job), file
    except (ValueError, KeyError, TypeError) as error:
        raise EastError(f"{file.location} is corrupt; restore it, or choose another output") from error


def create_next_job(
    location: Location, settings: OutputSettings, overwrite: bool
) -> tuple[dict[str, Any], FileEntry | None]:
    """Return a new run's job file, and the file that it replaces. Raises EastError for an incompatible output."""
    job: dict[str, Any] = {}
    job_file, runs = None, {}
    if (location / JOB_FILE).exists():
        job, job_file = read_job(location)
        runs = job["earlier_runs"] | {job["run"]: None}
        conflicts = settings.describe_conflicts(job)
        if conflicts and not overwrite and any(_is_valid(job, match) for match in list_part_files(location)):
            raise EastError(
                f"{location} contains results of other settings: {'; '.join(conflicts)}. "
                "Choose another output, or add --overwrite to delete them"
            )
        if conflicts or overwrite:
            runs = dict.fromkeys(runs, 0)
    elif any(file == location or not file.name.startswith((".", LOCK_FILE)) for file, _, _ in location.walk()):
        raise EastError(f"{location} contains files that `east batch` did not write; choose a new or empty directory")
    run = {"format_version": FORMAT_VERSION, "earlier_runs": runs, "run": f"{len(runs):04}{secrets.token_hex(4)}"}
    return job | asdict(settings) | run, job_file


def list_part_files(location: Location) -> list[re.Match[str]]:
    """Return a match of the relative path of each part and plan."""
    matches = (_PART_PATTERN.fullmatch(file.relative_to(location)) for file, _, _ in location.walk())
    return [match for match in matches if match and (match["plan"] or match[0].endswith(".parquet"))]


def list_parts(location: Location) -> list[Location]:
    """Return the valid parts of an output of any format version, without claiming it."""
    job, _ = read_job(location)
    return sorted(
        location / match[0] for match in list_part_files(location) if not match["plan"] and _is_valid(job, match)
    )


def _is_valid(job: Mapping[str, Any], match: Any) -> bool:
    part_count = (job["earlier_runs"] | {job["run"]: None}).get(match["run"], 0)
    return part_count is None or int(match["index"]) < part_count


def is_part_file(uri: str) -> bool:
    """Return whether `uri` has the name of a part of some batch output."""
    return uri.endswith(".parquet") and _PART_PATTERN.fullmatch(uri.rpartition("/")[2]) is not None


def is_state_file(uri: str) -> bool:
    """Return whether `uri` has the name of a plan, job file, summary or marker of some batch output."""
    directory, _, name = uri.rpartition("/")
    is_plan = directory.endswith("/_plan") and _PART_PATTERN.fullmatch(name) is not None
    return is_plan or name in (JOB_FILE, _SUMMARY_FILE, _SUCCESS_FILE, _STOPPED_FILE, LOCK_FILE)
