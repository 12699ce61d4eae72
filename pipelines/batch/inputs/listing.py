"""Expand the user's inputs into a stream of entries."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple, Self

from east_core.errors import EastError, FileError
from pipelines.batch.config import Columns
from pipelines.batch.entries import Entry, EntryKind, compute_version, estimate_weight, look_up_file
from pipelines.batch.inputs.manifests import has_manifest_suffix, read_manifest
from pipelines.batch.inputs.shards import has_image_column, is_shard
from pipelines.batch.state.output import is_part_file, is_state_file
from pipelines.ray_runtime import is_cluster_configured
from pipelines.storage import Location, StorageError

_WILDCARD = re.compile(r"[*?\[]")


class InputPattern(NamedTuple):
    """Selects the files below `root` whose relative path, or one of its directories, matches `segments`.

    `*` stays within a name, and `**` spans directories. A literal input has no segments.
    """

    root: Location
    segments: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        root = location = Location.parse(text)
        while _WILDCARD.search(root.path) and not root.exists():
            root = root.parent
        return cls(root, tuple(filter(None, location.relative_to(root).split("/"))))

    @property
    def selects_manifests(self) -> bool:
        """`lists/*.csv` selects manifests, but the text files that `scans/*` matches are not manifests."""
        return has_manifest_suffix(self.segments[-1] if self.segments else self.root.name)

    def matches(self, uri: str, is_directory: bool = False) -> bool:
        """Return whether `uri`, which is below `root`, is selected or, with `is_directory`, may have selected files."""
        return _match_segments(uri[len(self.root.uri) :].removeprefix("/").split("/"), self.segments, is_directory)


def _match_segments(path: Sequence[str], pattern: Sequence[str], is_directory: bool) -> bool:
    if not (path and pattern):
        return not pattern or is_directory
    if pattern[0] == "**":
        return _match_segments(path, pattern[1:], is_directory) or _match_segments(path[1:], pattern, is_directory)
    return fnmatchcase(path[0], pattern[0]) and _match_segments(path[1:], pattern[1:], is_directory)


def list_entries(inputs: Sequence[str], columns: Columns, output: Location | None = None) -> Iterator[Entry]:
    """Return the entries of all `inputs`, including duplicates, without `output` and the files of other outputs.

    Raises:
        EastError: Immediately, if an input is empty, missing or equal to `output`, or starts with an ambiguous file.
    """

    def start_listing(text: str) -> Iterator[Entry]:
        if output and Location.parse(text).resolve() == output.resolve():
            raise EastError(f"{text} is both an input and the output; give the results their own directory")
        entries = _list_input(InputPattern.parse(text), columns, output)
        if (first_entry := next(entries, None)) is None:
            raise EastError(f"{text}: no files found; give a file, directory, pattern or manifest that exists")
        with suppress(FileError, StorageError):  # the file gets an error row
            has_image_column(Location.parse(first_entry.uri), columns)
        return chain([first_entry], entries)

    for text in inputs[1:]:
        start_listing(text)  # then discard: keeping every listing open could exceed the descriptor limit
    return chain(start_listing(inputs[0]), chain.from_iterable(map(start_listing, inputs[1:])))


def _list_input(pattern: InputPattern, columns: Columns, output: Location | None) -> Iterator[Entry]:
    root, source = pattern.root, pattern.root.uri
    kind = EntryKind.NAMED if root.is_file() else EntryKind.FOUND
    may_be_manifest = pattern.selects_manifests and (kind is EntryKind.NAMED or bool(pattern.segments))
    unreadable_directories: list[Entry] = []

    def add_unreadable_directory(directory: Location, error: FileError) -> None:
        unreadable_directories.append(Entry(directory.uri, EntryKind.DIRECTORY, source, version=error.code))

    def should_skip(directory: Location) -> bool:
        target = directory.resolve()
        if output and target == output.resolve():
            return True
        if pattern.segments:
            return not pattern.matches(directory.uri, is_directory=True)
        # The target of a symlink within the root is listed under its real path.
        is_symlink = target != directory.parent.resolve() / directory.name
        return is_symlink and target.uri.startswith(f"{root.resolve().uri}/")

    for file in root.walk(on_error=add_unreadable_directory, skip_directory=should_skip):
        location, uri = file.location, file.location.uri
        is_in_output = output and kind is EntryKind.FOUND and uri.startswith(f"{output.uri}/")
        if is_in_output or (pattern.segments and not pattern.matches(uri)):
            continue
        if may_be_manifest and _is_manifest(location, columns):
            yield from _list_manifest(location, columns)
        elif kind is EntryKind.NAMED or not (is_state_file(uri) or is_part_file(uri)):
            version, size = (compute_version(file), file.size) if file.version else look_up_file(location)
            yield Entry(uri, kind, source, estimate_weight(uri, size), version)
    yield from unreadable_directories


def _is_manifest(location: Location, columns: Columns) -> bool:
    try:
        return has_manifest_suffix(location.name) and not has_image_column(location, columns)
    except (FileError, StorageError):  # an unreadable Parquet file gets an error row
        return False


def _list_manifest(manifest: Location, columns: Columns) -> Iterator[Entry]:
    """Look up only shards, for their size, and the local files of a single node. The planner distributes the rest."""
    source, is_single_node = manifest.uri, not is_cluster_configured()
    for file in read_manifest(manifest, columns.uri_column):
        version, size = (
            look_up_file(file) if is_shard(file.path) or (file.is_local and is_single_node) else (None, None)
        )
        yield Entry(file.uri, EntryKind.NAMED, source, estimate_weight(file.path, size), version)
