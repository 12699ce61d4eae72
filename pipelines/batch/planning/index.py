"""Join a run's listing with the stored entries, on disk, so that memory does not grow with their number."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pipelines.batch.entries import Entry, EntryKind

Slot = tuple[int, int]  # the index of a part, and a position in it


class FileIndex:
    """Files by the hash of their resolved URI, in a temporary SQLite file that is unlinked on creation."""

    def __init__(self) -> None:
        self._resolve_directory = lru_cache(4096)(os.path.realpath)
        self._sources: dict[str, int] = {}
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -8000;"  # 8 MB
            "CREATE TABLE files (key PRIMARY KEY, part, position) WITHOUT ROWID;"
            "CREATE TABLE listings (part, position, version, source, PRIMARY KEY (part, position)) WITHOUT ROWID;"
            "CREATE TABLE deferred (entry)"
        )

    def resolve_uri(self, uri: str) -> str:
        """Resolve the symlinks in a local file's directory. Two symlinks to one file are two inputs."""
        if not uri.startswith("/"):
            return uri
        directory, _, name = uri.rpartition("/")
        return f"{self._resolve_directory(directory or '/').rstrip('/')}/{name}"

    def add_stored_entry(self, entry: Entry, slot: Slot) -> bool:
        """Return False if the file already has another slot."""
        insert = "INSERT OR IGNORE INTO files VALUES (?, ?, ?)"
        return self._database.execute(insert, (self._get_key(entry), *slot)).rowcount == 1

    def add_listed_entry(self, entry: Entry) -> tuple[bool, Slot | None]:
        """Return whether this is the file's first listing in this run, and its slot if it is stored."""
        key = self._get_key(entry)
        slot = self._database.execute("SELECT part, position FROM files WHERE key = ?", (key,)).fetchone()
        if slot is None:
            self._database.execute("INSERT INTO files (key) VALUES (?)", (key,))
        if slot is None or slot[0] is None:
            return slot is None, None
        listing = (*slot, entry.version, self._sources.setdefault(entry.source, len(self._sources)))
        return self._database.execute("INSERT OR IGNORE INTO listings VALUES (?, ?, ?, ?)", listing).rowcount == 1, slot

    def iter_listings(self, part_count: int) -> Iterator[dict[int, tuple[str | None, str]]]:
        """Yield for each part the version and the source, by position, of its listed files."""
        sources = list(self._sources)
        for part in range(part_count):
            rows = self._database.execute("SELECT position, version, source FROM listings WHERE part = ?", (part,))
            yield {position: (version, sources[source]) for position, version, source in rows}

    def set_versions(self, part: int, versions: Iterable[tuple[int, str]]) -> None:
        update = f"UPDATE listings SET version = ?2 WHERE part = {part} AND position = ?1"
        self._database.executemany(update, versions)

    def defer_entries(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Consume `entries` now, and return an iterator over them."""
        for entry in entries:
            self._database.execute("INSERT INTO deferred VALUES (?)", (pickle.dumps(entry),))
        return (pickle.loads(row[0]) for row in self._database.execute("SELECT entry FROM deferred"))

    def _get_key(self, entry: Entry) -> bytes:
        uri = self.resolve_uri(entry.uri) + ("/" if entry.kind == EntryKind.DIRECTORY else "")
        return hashlib.blake2b(uri.encode(errors="surrogateescape"), digest_size=16).digest()
