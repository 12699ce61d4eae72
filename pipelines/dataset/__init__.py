"""The dataset storage format: Parquet shards, and a manifest whose write commits them."""

from pipelines.dataset.commit import check_output
from pipelines.dataset.reader import Dataset, RowGroup
from pipelines.dataset.schema import Totals
from pipelines.dataset.writer import build_dataset, write_dataset

__all__ = ["Dataset", "RowGroup", "Totals", "build_dataset", "check_output", "write_dataset"]
