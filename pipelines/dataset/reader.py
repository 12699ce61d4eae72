"""Reading a dataset, one row group at a time."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from east_core.concurrency import map_with_prefetch
from east_core.datasets.sample import Sample
from east_core.errors import EastError, check_format_version
from pipelines.dataset.schema import FORMAT_VERSION, MANIFEST, SCHEMA, SHARD_NAME, Manifest, Totals, table_to_samples
from pipelines.storage import Location


class RowGroup(NamedTuple):
    """A reference to a Parquet row group: the unit of reading, a few megabytes in size."""

    shard: str
    group_index: int
    row_count: int


@dataclass(frozen=True)
class Dataset:
    """A handle to a committed dataset. It contains only metadata, so it is cheap to send to workers."""

    location: Location
    row_groups: list[RowGroup]
    totals: Totals
    fingerprint: str
    """A digest of the contents; equal for copies of a dataset."""

    @classmethod
    def open(cls, uri: str | Path | Location) -> "Dataset":
        """Read the manifest of the dataset at `uri`.

        Raises:
            EastError: The dataset is missing, unfinished, corrupt or of a newer format version.
        """
        location = Location.parse(uri)
        manifest = _read_manifest(location)
        row_groups = [
            RowGroup(shard.name, group_index, row_count)
            for shard in manifest.shards
            for group_index, row_count in enumerate(shard.row_groups)
        ]
        digest = hashlib.sha256("".join(shard.sha256 for shard in manifest.shards).encode())
        return cls(location, row_groups, manifest.totals, digest.hexdigest()[:16])

    def __len__(self) -> int:
        return self.totals.images

    def __iter__(self) -> Iterator[Sample]:
        for row_group in self.row_groups:
            yield from self.read_row_group(row_group)

    def read_row_group(self, row_group: RowGroup) -> list[Sample]:
        """Return the samples of `row_group`. Raises EastError if its shard is corrupt."""
        return self._read_samples(row_group.shard, [row_group.group_index], SCHEMA.names)

    def iter_labels(self) -> Iterator[Sample]:
        """Yield every sample with an empty `image`, without reading the image column."""
        columns = [name for name in SCHEMA.names if name != "image"]
        indices_by_shard: dict[str, list[int]] = {}
        for row_group in self.row_groups:
            indices_by_shard.setdefault(row_group.shard, []).append(row_group.group_index)
        for samples in map_with_prefetch(lambda item: self._read_samples(*item, columns), indices_by_shard.items()):
            yield from samples

    def get_sample(self, index: int) -> Sample:
        """Return the sample at `index`, which reads its entire row group. Raises IndexError if out of range."""
        for row_group in self.row_groups:
            if index < row_group.row_count:
                return self.read_row_group(row_group)[index]
            index -= row_group.row_count
        raise IndexError(index)

    def _read_samples(self, shard: str, group_indices: list[int], columns: list[str]) -> list[Sample]:
        location = self.location / shard

        def read_table() -> pa.Table:
            source = location.path if location.is_local else location.open_unbuffered()
            try:
                with pq.ParquetFile(source, pre_buffer=True) as file:
                    return file.read_row_groups(group_indices, columns, use_threads=False)
            except pa.ArrowInvalid as error:
                raise EastError(f"{location} is corrupt ({error}); copy or prepare the dataset again") from error

        return table_to_samples(location.call_with_retry(read_table))


def _read_manifest(location: Location) -> Manifest:
    file = location / MANIFEST
    if not location.exists():
        raise EastError(f"{location}: no such dataset; `east prepare` and `east synth` create one")
    if not location.is_dir() or not file.exists():
        if location.is_dir() and any(SHARD_NAME.fullmatch(child.name) for child, _, _ in islice(location.walk(), 100)):
            raise EastError(f"{location} is unfinished; run the command that was writing it again")
        raise EastError(f"{location} is not a dataset (it has no {MANIFEST}); create one with `east prepare`")
    try:
        fields = json.loads(file.read_bytes())
        check_format_version(f"The dataset {location}", fields["format_version"], FORMAT_VERSION)
        return Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise EastError(f"{file} is corrupt; copy or prepare the dataset again") from error
