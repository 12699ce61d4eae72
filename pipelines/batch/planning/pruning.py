"""Decide whether a stored file that a run did not find is gone, and whether its rows may be removed."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from east_core.errors import EastError
from pipelines.batch.entries import Entry, EntryKind
from pipelines.batch.inputs.listing import InputPattern
from pipelines.batch.inputs.manifests import has_manifest_suffix
from pipelines.storage import Location


class PruneScope:
    """The files that a listing of `inputs` yields if they exist, under their literal or their resolved paths."""

    def __init__(self, inputs: Sequence[str], resolve_uri: Callable[[str], str]) -> None:
        self._resolve_uri = resolve_uri
        self._patterns_by_root: dict[str, list[tuple[str, InputPattern]]] = defaultdict(list)
        for text in inputs:
            pattern = InputPattern.parse(text)
            root = pattern.root
            resolved_root = root.resolve() if root.is_local and root.is_dir() else Location.parse(resolve_uri(root.uri))
            for alias in {root, resolved_root}:
                self._patterns_by_root[alias.uri].append((text, pattern._replace(root=alias)))
        self._unreadable_uris: set[str] = set()
        self._schemes = {"", *(Location.parse(text).scheme for text in inputs)}
        self.is_source_missing = lru_cache(4096)(self._is_source_missing)
        self.file_counts: Counter[str] = Counter()  # files with results, by input
        self.removal_counts: Counter[str] = Counter()

    def exclude_source(self, uri: str) -> None:
        """Protect the files of a directory or manifest that could not be listed, because they may still exist."""
        self._unreadable_uris |= {uri, Location.parse(uri).resolve().uri}

    def is_unverifiable(self, entry: Entry) -> bool:
        """Return whether the file or its manifest is below an unreadable directory or behind a broken symlink."""
        for uri in {entry.uri, entry.source, self._resolve_uri(entry.uri), self._resolve_uri(entry.source)}:
            for prefix in _iter_prefixes(uri):
                is_broken_symlink = uri.startswith("/") and os.path.islink(prefix) and not os.path.exists(prefix)  # noqa: PTH110, PTH114
                if is_broken_symlink or prefix in self._unreadable_uris:
                    return True
        return False

    def find_input(self, entry: Entry) -> str | None:
        """Return the innermost input that selects the file, or the manifest that listed it."""
        for uri in (entry.uri, self._resolve_uri(entry.uri)):
            for text, pattern in self._iter_patterns(uri):
                if pattern.matches(uri, entry.kind == EntryKind.DIRECTORY):
                    return text
        if has_manifest_suffix(entry.source):
            for uri in (entry.source, self._resolve_uri(entry.source)):
                for text, pattern in self._iter_patterns(uri):
                    if pattern.selects_manifests and pattern.matches(uri):
                        return text
        return None

    def check_removals(self, max_fraction: float) -> None:
        for text, count in self.removal_counts.items():
            if count > max_fraction * self.file_counts[text]:
                raise EastError(
                    f"--prune would remove the rows of {count:,} of the {self.file_counts[text]:,} files of {text}, so "
                    "nothing was changed; check that it is mounted and complete, or add --prune-limit 1"
                )

    def _iter_patterns(self, uri: str) -> Iterator[tuple[str, InputPattern]]:
        for prefix in (*_iter_prefixes(uri), "/" if uri.startswith("/") else ""):
            yield from self._patterns_by_root.get(prefix, ())

    def _is_source_missing(self, source: str) -> bool:
        """Return whether an earlier input has been moved, deleted or emptied. Other stores are not contacted."""
        location = Location.parse(source)
        try:
            return location.scheme in self._schemes and next(location.walk(), None) is None
        except EastError:
            return False


def _iter_prefixes(uri: str) -> Iterator[str]:
    """Yield `uri` and the URIs of its ancestor directories."""
    while uri:
        yield uri
        uri = uri.rpartition("/")[0]
