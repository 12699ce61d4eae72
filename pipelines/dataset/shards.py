"""Encoding samples as Parquet shards."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from east_core.datasets.sample import Sample
from pipelines.dataset.schema import SCHEMA, Shard, Totals, samples_to_table
from pipelines.storage import Location

ROW_GROUP_BYTES = 4 << 20
ROW_GROUP_ROWS = 256  # without this limit, tiny images would give training too few row groups to shuffle
SHARD_BYTES = 64 << 20


@dataclass
class WrittenShards:
    """The output of one write task."""

    task_index: int
    shards: list[Shard] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)


def write_shards(samples: Iterable[Sample], directory: Location, run_id: str, task_index: int) -> WrittenShards:
    """Write `samples` to `directory` as shards of about `SHARD_BYTES`, named after `run_id` and `task_index`."""
    result = WrittenShards(task_index)
    row_groups = _iter_row_groups(samples)
    while row_group := next(row_groups, None):
        buffer, row_counts = pa.BufferOutputStream(), []
        # Images are already compressed, and min/max statistics of the image column would take megabytes.
        with pq.ParquetWriter(
            buffer, SCHEMA, compression="none", use_dictionary=False, write_statistics=["id"]
        ) as writer:
            while row_group:
                writer.write_table(samples_to_table(row_group))
                row_counts.append(len(row_group))
                result.totals = sum(map(Totals.from_sample, row_group), result.totals)
                row_group = next(row_groups, None) if buffer.tell() < SHARD_BYTES else None
        data = buffer.getvalue().to_pybytes()
        name = f"shard-{run_id}-{task_index:05d}-{len(result.shards)}.parquet"
        (directory / name).write_bytes(data)
        result.shards.append(Shard(name=name, sha256=hashlib.sha256(data).hexdigest(), row_groups=row_counts))
    return result


def _iter_row_groups(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    row_group: list[Sample] = []
    image_bytes = 0
    for sample in samples:
        row_group.append(sample)
        image_bytes += len(sample.image)
        if image_bytes >= ROW_GROUP_BYTES or len(row_group) == ROW_GROUP_ROWS:
            yield row_group
            row_group, image_bytes = [], 0
    if row_group:
        yield row_group
