"""Convert outputs of format versions 1 (release 0.1.0) and 2 (release 0.2.0), without processing a file again.

Those formats kept each part's items in a plan file, and could spread a shard over several parts, by row group or by
`--limit`. Such a shard's rows are staged in a file of their own, then removed from the old parts, then published, so
no row is ever visible twice. The old plans are deleted last, and an interrupted migration can start again.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from east_core.concurrency import map_with_prefetch
from east_core.errors import FileError
from pipelines.batch.entries import BYTES_PER_WEIGHT, READ_ERRORS, Entry, EntryKind, compute_version, estimate_weight
from pipelines.batch.state.parts import ENTRIES_KEY, PartWriter, RowKey, StoredPart, decode_footer_value
from pipelines.ray_runtime.lazy_task_map import TaskMap
from pipelines.storage import FileEntry, Location
from pipelines.storage.backends import get_backend
from pipelines.storage.uris import AZURE_SCHEMES
from pipelines.storage.zip_archives import repair_member_name

# Format version 1 recorded neither the defaults nor the model's name. These are those of the release that wrote it.
_VERSION_1_DEFAULTS = {
    "scale": "auto",
    "merge": "voting",
    "lines": False,
    "dpi": 200.0,
    "crops": False,
    "crop_margin": 0.1,
}
_VERSION_1_BUNDLED_MODELS = {
    "6da93b9e09ee24121e63ee8f4fd376eccd1de6f6728e5bf54b21dcb5d2f6105e": "small",
    "892b92df81bff044fe990dff3324173f3a499ecbc381bcfbf2d99869c8dc5c58": "large",
}
_MERGED_RUN = "000000000000"  # in the names of the parts of merged shards
_ALL_IMAGES = 1 << 62
_UNRECORDED = "unrecorded"  # the version of every file in format 1

PlanItem = dict[str, Any]


def upgrade_job(job: dict[str, Any]) -> dict[str, Any]:
    if job["format_version"] == 1:
        model_hash = job["version_1_model_hash"] = job["settings"]["model_hash"]
        job |= {"defaults": _VERSION_1_DEFAULTS, "bundled_model": _VERSION_1_BUNDLED_MODELS.get(model_hash)}
    if job["format_version"] < 3:
        job["earlier_runs"][_MERGED_RUN] = None
    return job


def list_old_plans(output: Location) -> list[Location]:
    return [file for file, _, _ in (output / "_plan").walk() if file.name.endswith((".plan", ".parquet"))]


def migrate_parts(parts: list[Location], old_plans: list[Location], job: dict[str, Any], map_tasks: TaskMap) -> None:
    planned_names = {plan.name.partition(".")[0] for plan in old_plans}
    parts = [part for part in parts if part.name.partition(".")[0] in planned_names]
    shard_parts = defaultdict(list)
    for part, items in zip(parts, map_with_prefetch(_read_plan, parts, workers=8), strict=True):
        for uri in {item["uri"] for item in items if _is_split(item)}:
            shard_parts[uri].append(part)
    stagings = [
        (index, uri, shard_parts[uri]) for index, uri in enumerate(sorted(shard_parts)) if len(shard_parts[uri]) > 1
    ]
    moved_uris = defaultdict(set)
    for _, uri, source_parts in stagings:
        for part in source_parts:
            moved_uris[part].add(uri)
    list(map_tasks(partial(_stage_shard, job), stagings))
    list(map_tasks(partial(_convert_part, job), [(part, moved_uris[part]) for part in parts]))
    staged_files = [file for file, _, _ in old_plans[0].parent.walk() if file.name.endswith(".staged")]
    list(map_with_prefetch(_publish_shard, staged_files, workers=8))
    list(map_with_prefetch(Location.delete, old_plans, workers=16))


def _stage_shard(job: dict[str, Any], staging: tuple[int, str, list[Location]]) -> None:
    index, uri, locations = staging
    writer, fragments, row_uri = PartWriter(), [], Entry(uri, EntryKind.FOUND, uri).row_uri
    for location in locations:
        part = MigratedPart(location, job)
        if part.is_current:  # all shards were staged before any part was converted
            return
        fragments += part.read_fragments(uri)
        writer.write_tables(part.iter_tables(lambda key: key[0] == row_uri))
    staged_file = locations[0].parent / f"_plan/part-{_MERGED_RUN}-{index:06}.staged"
    staged_file.write_file(writer.finish(_merge_fragments(fragments)))


def _convert_part(job: dict[str, Any], task: tuple[Location, set[str]]) -> None:
    location, moved_uris = task
    part = MigratedPart(location, job, download=True)
    if not part.is_current:
        entries = [entry for entry in _merge_fragments(part.read_fragments()) if entry.uri not in moved_uris]
        row_uris = {entry.row_uri for entry in entries}
        writer = PartWriter(part)
        writer.write_tables(part.iter_tables(lambda key: key[0] in row_uris))
        writer.commit(location, entries)


def _publish_shard(staged_file: Location) -> None:
    part = staged_file.parent.parent / staged_file.name.replace(".staged", ".parquet")
    if not part.exists():
        with staged_file.open() as stream:
            part.write_if_unchanged(stream, None)
    staged_file.delete()


class MigratedPart(StoredPart):
    """A part of any format version, with the current schema and its stored versions. `job` comes from `read_job`."""

    def __init__(self, location: Location, job: dict[str, Any], download: bool = False) -> None:
        super().__init__(location, download)
        self.is_current, self._model_hash = ENTRIES_KEY in self.footer, job.get("version_1_model_hash")

    def read_entries(self) -> list[Entry | None]:
        return super().read_entries() if self.is_current else [entry for _, entry in self.read_fragments()]

    def iter_tables(self, is_selected: Callable[[RowKey], bool] = lambda _: True) -> Iterator[pa.Table]:
        for table in super().iter_tables(is_selected):
            members = table["member"].to_pylist()
            for index, uri in enumerate(table["uri"].to_pylist()):
                if members[index] and uri.lower().endswith(".zip") and not self.is_current:
                    members[index] = repair_member_name(members[index])
            yield table.set_column(table.column_names.index("member"), "member", pa.array(members, pa.string()))

    def read_fragments(self, uri: str | None = None) -> list[tuple[PlanItem, Entry]]:
        """Return each item of the plan that has not been removed, with its entry; only those of `uri` if given."""
        items, counts = _read_plan(self.file.location), json.loads(self.footer[b"east.counts"])
        states = decode_footer_value(self.footer[b"east.items"]) if b"east.items" in self.footer else None
        row_uris, fragments = {key[0] for key in self.error_codes}, []
        for position, item in enumerate(items):
            kind = item["kind"] if item["kind"] in list(EntryKind) else EntryKind.FOUND
            entry = Entry(
                item["uri"], kind, item.get("manifest") or item["uri"].rpartition("/")[0] or "/", item["weight"]
            )
            is_skipped = item["kind"] == EntryKind.FOUND and entry.row_uri not in row_uris
            version, model_hash, skipped_count = (
                states[position]
                if states
                else (_UNRECORDED, self._model_hash, counts["skipped"].pop(entry.row_uri, int(is_skipped)))
            )
            if version == "removed" or uri not in (None, entry.uri):
                continue
            # These formats recorded the listed version also for a file that they failed to read.
            error_codes = self.error_codes.get((entry.row_uri, None), [])
            version = next((code for code in error_codes if code in READ_ERRORS), version)
            fragments.append(
                (item, entry._replace(version=version, model_hash=model_hash, skipped_count=skipped_count))
            )
        return fragments


def _read_plan(part: Location) -> list[PlanItem]:
    plan = part.parent / f"_plan/{part.name.replace('.parquet', '.plan')}"
    data = (plan if plan.exists() else plan.parent / part.name).read_bytes()
    items = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pylist()
    for item in items:
        for name in ("uri", "manifest"):
            item[name] = item.get(name) and item[name].decode(errors="surrogateescape")
    return items


def _is_split(item: PlanItem) -> bool:
    return item["row_group"] is not None or item["start"] > 0 or item["stop"] is not None


def _translate_version(fragment: tuple[PlanItem, Entry]) -> tuple[PlanItem, Entry]:
    """Record today's version of an unchanged file for format 1, which has none, and for Azure's modification times."""
    item, entry = fragment
    location = Location.parse(entry.uri)
    is_unrecorded = entry.version == _UNRECORDED
    if entry.version in READ_ERRORS or not (is_unrecorded or location.scheme in AZURE_SCHEMES):
        return fragment
    try:
        file = location.stat()
        is_unchanged = _may_have_size(item, file.size) if is_unrecorded else not has_changed(entry, file)
    except FileError:
        return item, entry._replace(version=None)
    return item, entry._replace(version=compute_version(file) if is_unchanged else None)


def has_changed(entry: Entry, file: FileEntry) -> bool:
    """Return whether `file` is known to differ from the version that an `entry` of any format has recorded."""
    if entry.version in (compute_version(file), _UNRECORDED):
        return False
    location = file.location
    if location.scheme not in AZURE_SCHEMES:
        return True
    client = get_backend(location.scheme, location.account_host).client  # type: ignore[attr-defined]
    properties = location.call_with_retry(client.get_blob_client(*location.path.split("/", 1)).get_blob_properties)
    time_ns = int(properties.last_modified.timestamp()) * 10**9
    return entry.version != compute_version(file._replace(version=str(time_ns)))


def _may_have_size(item: PlanItem, size: int) -> bool:
    """Compare `size` with the size that a format 1 plan implies through the item's weight, where it implies one."""
    if item["kind"] == "tar" and not _is_split(item):
        return math.isclose(item["weight"], size / BYTES_PER_WEIGHT)
    is_manifest_entry = item["kind"] == EntryKind.NAMED and item["weight"] == estimate_weight(item["uri"], None)
    is_shard = item["kind"] not in list(EntryKind)
    return is_shard or is_manifest_entry or math.isclose(item["weight"], estimate_weight(item["uri"], size))


def _merge_fragments(fragments: Iterable[tuple[PlanItem, Entry]]) -> list[Entry]:
    """Return one entry for each URI. Ranges with gaps or different versions get no version, and are read again."""
    entries: dict[str, Entry] = {}
    fragments = map_with_prefetch(_translate_version, fragments, workers=16)
    for item, entry in sorted(fragments, key=lambda fragment: fragment[0]["start"]):
        section = str(item["row_group"] or 0)
        merged = entries.get(entry.uri) or entry._replace(weight=0, skipped_count=0, progress={})
        progress = dict(merged.progress or {})
        is_consistent = entry.version == merged.version and item["start"] == progress.get(section, 0)
        progress[section] = item["stop"] or _ALL_IMAGES
        entries[entry.uri] = merged._replace(
            version=entry.version if is_consistent else None,
            weight=merged.weight + entry.weight,
            skipped_count=merged.skipped_count + entry.skipped_count,
            # Only a worker can tell whether a Parquet file has further row groups.
            progress=None if item["row_group"] is None and item["stop"] is None else progress,
        )
    return list(entries.values())
