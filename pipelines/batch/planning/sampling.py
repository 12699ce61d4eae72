"""Draw the random sample of `--limit`."""

import heapq
import random
from collections.abc import Iterable
from pathlib import PurePosixPath

from east_core.imaging.decoding import has_image_suffix
from pipelines.batch.entries import Entry, EntryKind
from pipelines.batch.inputs.shards import is_shard


class Sample:
    """A reproducible selection of `size` images from `entries`. A shard contributes its first unprocessed images."""

    def __init__(self, entries: Iterable[Entry], size: int) -> None:
        self.population_weight = 0.0  # of the entries that are likely to have images
        self._generator, self._entry_count = random.Random(0), 0
        self.entries = heapq.nsmallest(size, entries, key=self._get_sort_key)
        self.is_whole_population = self._entry_count <= size
        shards = [entry.uri for entry in self.entries if is_shard(entry.uri)]
        image_count, remainder = divmod(size - len(self.entries) + len(shards), len(shards) or 1)
        self.shard_limits = {uri: image_count + (index < remainder) for index, uri in enumerate(shards)}

    def _get_sort_key(self, entry: Entry) -> tuple[bool, float]:
        has_known_suffix = has_image_suffix(entry.uri) or is_shard(entry.uri)
        is_likely_image = entry.kind != EntryKind.FOUND or has_known_suffix or not PurePosixPath(entry.uri).suffix
        self._entry_count += 1
        if is_likely_image:
            self.population_weight += entry.weight
        return not is_likely_image, self._generator.random()
