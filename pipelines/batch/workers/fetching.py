"""Fetch the contents of a part's files ahead of the detector, each together with the version that was read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from east_core.concurrency import map_with_prefetch
from east_core.errors import ErrorCode, FileError
from east_core.imaging.decoding import SIGNATURE_BYTES, has_image_signature, has_image_suffix
from east_core.imaging.limits import Limits
from pipelines.batch.config import Columns
from pipelines.batch.entries import READ_ERRORS, Entry, EntryKind, compute_version, look_up_file
from pipelines.batch.inputs.shards import NoImageColumnError, is_shard, read_shard
from pipelines.batch.planning.tasks import Action, Change
from pipelines.storage import Location, StorageError

_MAX_PREFETCH_BYTES = 16 << 20  # larger files are not prefetched, which bounds the memory in flight
_MAX_GROUP_WEIGHT = 12


class FetchRequest(NamedTuple):
    position: int
    entry: Entry
    change: Change
    complete_members: frozenset[str | None] = frozenset()  # for a retry: those with rows, none of them an error


class FetchedFile(NamedTuple):
    """One file or member. The last of each request has the `result`, and in a shard no content other than an error."""

    request: FetchRequest
    member: str | None
    content: bytes | FileError | None  # None if there is nothing to process
    result: Entry | None = None  # the entry with the version that was read, or with one of READ_ERRORS


def fetch_files(
    requests: Iterable[FetchRequest], columns: Columns, limits: Limits, thread_count: int
) -> Iterator[FetchedFile]:
    """Yield the files and members of `requests` in order. Raises StorageError if an object store is unavailable."""

    def prefetch_files(group: list[FetchRequest]) -> list[FetchedFile]:
        return list(map(partial(_fetch_file, max_bytes=min(_MAX_PREFETCH_BYTES, limits.max_bytes)), group))

    def is_shard_request(request: FetchRequest) -> bool:
        return is_shard(request.entry.uri) and request.entry.kind != EntryKind.DIRECTORY

    for are_shards, run in groupby(requests, is_shard_request):
        if are_shards:
            yield from chain.from_iterable(_fetch_shard(request, columns, limits) for request in run)
            continue
        for file in chain.from_iterable(map_with_prefetch(prefetch_files, _group_small_local_files(run), thread_count)):
            is_large = isinstance(file.content, FileError) and file.content.code is ErrorCode.TOO_MANY_BYTES
            yield _fetch_file(file.request, limits.max_bytes) if is_large else file


def _group_small_local_files(requests: Iterable[FetchRequest]) -> Iterator[list[FetchRequest]]:
    """Yield groups for one thread each: reading a small local file costs less than a switch of threads."""
    group, group_weight = [], 0.0
    for request in requests:
        group.append(request)
        has_local_size = request.entry.kind == EntryKind.FOUND and request.entry.uri.startswith("/")
        group_weight += request.entry.weight if has_local_size else _MAX_GROUP_WEIGHT
        if group_weight >= _MAX_GROUP_WEIGHT:
            yield group
            group, group_weight = [], 0.0
    yield group


def _fetch_file(request: FetchRequest, max_bytes: int) -> FetchedFile:
    entry, location = request.entry, Location.parse(request.entry.uri)
    try:
        if entry.kind == EntryKind.DIRECTORY:
            next(location.walk(), None)  # raises the cause
            raise FileError(ErrorCode.UNREADABLE, "the directory could not be listed; run the job again")
        if entry.kind == EntryKind.FOUND and not has_image_suffix(entry.uri):
            stream, file = location.open_file()
            with stream:
                if not has_image_signature(stream.read(SIGNATURE_BYTES)):
                    return FetchedFile(
                        request, None, None, entry._replace(version=compute_version(file), skipped_count=1)
                    )
        content, file = location.read_file(max_bytes)
    except (FileError, StorageError) as error:
        file_error = _get_file_error(error, location)
        version = file_error.code if file_error.code in READ_ERRORS else look_up_file(location)[0]
        return FetchedFile(request, None, file_error, entry._replace(version=version, skipped_count=0))
    result = entry._replace(version=compute_version(file), skipped_count=0)
    is_current = result.version == entry.version and request.change.action is not Action.RETRY
    return FetchedFile(request, None, None if is_current else content, result)


def _fetch_shard(request: FetchRequest, columns: Columns, limits: Limits) -> Iterator[FetchedFile]:
    entry, location, limit = request.entry, Location.parse(request.entry.uri), request.change.limit
    result, shard_error = entry._replace(progress=None, skipped_count=0), None
    try:
        stream, file = location.open_file()
        with stream:
            result = result._replace(version=compute_version(file))
            is_unchanged = result.version == entry.version
            is_retry = is_unchanged and request.change.action is Action.RETRY
            if is_unchanged and entry.progress is None and not is_retry:
                yield FetchedFile(request, None, None, entry)
                return
            progress = Counter(entry.progress if is_unchanged else None)
            image_counts: Counter[str] = Counter()
            for member in read_shard(location.name, stream, columns, limits, None if is_retry else progress):
                if member.content is None:
                    result = result._replace(skipped_count=result.skipped_count + 1)
                    continue
                is_done = is_unchanged and (
                    entry.progress is None or image_counts[member.section] < progress[member.section]
                )
                if not is_done or (is_retry and member.name not in request.complete_members):
                    if limit == 0:
                        result = result._replace(progress=dict(progress | image_counts))
                        break
                    limit = limit and limit - 1
                    yield FetchedFile(request, member.name, member.content)
                image_counts[member.section] += 1
    except (FileError, StorageError) as error:
        shard_error = _get_file_error(error, location)
        if isinstance(error, NoImageColumnError) and entry.kind == EntryKind.FOUND:
            result, shard_error = result._replace(skipped_count=1), None
        elif shard_error.code in READ_ERRORS:
            result = result._replace(version=shard_error.code)
    yield FetchedFile(request, None, shard_error, result)


def _get_file_error(error: FileError | StorageError, location: Location) -> FileError:
    """Return the error for the file's row, which has the URI in its own column."""
    if isinstance(error, StorageError) and not location.is_local:
        location.parent.exists()  # raises if the store is unavailable; otherwise only this file is affected
    code = error.code if isinstance(error, FileError) else ErrorCode.UNREADABLE
    return FileError(code, str(error).removeprefix(f"{location}: "))
