"""The instructions that the driver sends to a worker for one part."""

import pickle
import zlib
from enum import Enum, auto
from typing import NamedTuple, Self


class Action(Enum):
    KEEP = auto()
    READ = auto()  # process the file, or the rest of a sampled shard, unless its rows are current
    RETRY = auto()  # the same, and also process the failed files and members
    PRUNE = auto()  # as READ, but if the file is missing, a `not_found` row replaces its rows
    REMOVE = auto()


class Change(NamedTuple):
    action: Action
    source: str | None = None  # replaces the entry's source
    limit: int | None = None  # the maximum number of a shard's images to process


class PartTask(NamedTuple):
    """Create the part if it does not exist, apply the changes, and upgrade its schema if necessary. Idempotent."""

    name: str
    weight: float
    compressed_changes: bytes  # so that the driver's memory depends on the number of parts, not of files

    @classmethod
    def create(cls, name: str, weight: float, changes: list[Change | None]) -> Self:
        """`changes` has one element for each position in the part."""
        return cls(name, weight, zlib.compress(pickle.dumps(changes)))

    @property
    def changes(self) -> list[Change | None]:
        return pickle.loads(zlib.decompress(self.compressed_changes))
