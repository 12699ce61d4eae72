"""Read an output of any format version without writing to it."""

from pipelines.batch.config import Columns
from pipelines.batch.state.migration import MigratedPart
from pipelines.batch.state.output import read_job
from pipelines.batch.state.parts import StoredPart
from pipelines.storage import Location


def read_part(part: Location) -> StoredPart:
    """Open one of `output.list_parts`. `migration.has_changed` compares its entries with the inputs."""
    return MigratedPart(part, read_job(part.parent)[0])


def read_columns(output: Location) -> Columns:
    """Return the columns with which the job read its Parquet shards."""
    settings = read_job(output)[0]["settings"]
    return Columns(image_column=settings.get("image_column"), id_column=settings.get("id_column"))
