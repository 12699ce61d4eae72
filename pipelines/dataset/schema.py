"""The file names, Parquet schema and manifest of a dataset, and conversion between samples and tables."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from east_core.datasets.sample import Sample

FORMAT_VERSION = 1
MANIFEST = "_dataset.json"  # Parquet readers skip names that begin with an underscore
SHARD_NAME = re.compile(r"shard-[0-9a-f]{8}-\d+-\d+\.parquet")  # run ID, task index, shard index
MAX_EXAMPLES = 5

SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("image", pa.binary()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("quads", pa.list_(pa.list_(pa.list_(pa.float32(), 2), 4))),
        ("ignored", pa.list_(pa.bool_())),
        ("texts", pa.list_(pa.string())),
        ("repairs", pa.list_(pa.string())),
    ]
)


class Totals(BaseModel):
    """Counts of a dataset's contents. The field names are stored in the manifest."""

    images: int = 0
    words: int = 0
    """Boxes that are not ignored."""
    ignored: int = 0
    repaired: int = 0
    skipped: int = 0
    """Images that could not be read."""
    examples: list[str] = []
    """Descriptions of the first `MAX_EXAMPLES` repairs and skipped images."""

    @classmethod
    def from_sample(cls, sample: Sample) -> "Totals":
        ignored_count = int(sample.ignored.sum())
        return cls(
            images=1,
            words=len(sample.quads) - ignored_count,
            ignored=ignored_count,
            repaired=len(sample.repairs),
            examples=sample.repairs,
        )

    def __add__(self, other: "Totals") -> "Totals":
        sums = {name: value + getattr(other, name) for name, value in self}
        return Totals(**sums | {"examples": sums["examples"][:MAX_EXAMPLES]})

    def __str__(self) -> str:
        return f"{self.images:,} images, {self.words:,} words, {self.ignored:,} ignored, {self.repaired:,} repaired"


class Shard(BaseModel):
    """The manifest entry of one Parquet file."""

    name: str
    sha256: str
    row_groups: list[int]
    """The row count of each row group, so that readers can plan without opening the file."""


class Manifest(BaseModel):
    """The contents of `_dataset.json`."""

    format_version: int = FORMAT_VERSION
    totals: Totals
    shards: list[Shard]


def samples_to_table(samples: Sequence[Sample]) -> pa.Table:
    """Convert `samples` to a table with `SCHEMA`."""
    rows = [vars(sample) | {"quads": sample.quads.tolist(), "ignored": sample.ignored.tolist()} for sample in samples]
    return pa.Table.from_pylist(rows, SCHEMA)


def table_to_samples(table: pa.Table) -> list[Sample]:
    """Convert `table` to samples. If it has no `image` column, each `image` is empty."""
    # Converting the nested coordinates through Python lists would take a millisecond for a dense page.
    # DLPack avoids `to_numpy`, which imports pandas.
    column = table["quads"].combine_chunks()
    coordinates = np.from_dlpack(pc.list_flatten(column, recursive=True)).reshape(-1, 4, 2)
    quad_arrays = np.split(coordinates, np.cumsum(np.from_dlpack(pc.list_value_length(column))))[:-1]
    rows = table.drop_columns("quads").to_pylist()
    return [_row_to_sample(quads.copy(), **row) for quads, row in zip(quad_arrays, rows, strict=True)]


def _row_to_sample(quads: np.ndarray, ignored: list[bool], image: bytes = b"", **fields: Any) -> Sample:
    return Sample(image=image, quads=quads, ignored=np.array(ignored, bool), **fields)
