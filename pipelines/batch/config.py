"""The settings of a batch job, other than the detection options."""

from pydantic import Field

from east_core.settings import Settings


class Columns(Settings):
    """The columns to read from tabular inputs."""

    uri_column: str | None = None
    """A manifest's column of URIs. Default: the one named uri, url, path, file, image or similar."""
    image_column: str | None = None
    """A Parquet file's column of encoded images. Default: its only binary column."""
    id_column: str | None = None
    """The Parquet column that becomes `member`. Default: id, or else the row index."""


class JobConfig(Settings):
    """How a job runs. These settings do not affect a file's rows, so they may differ between runs."""

    limit: int | None = Field(None, ge=1)
    """Process only a random sample of this many files, and estimate the whole job."""
    retry_errors: bool = False
    """Process the failed files again, and replace their rows."""
    prune: bool = False
    """Remove the rows of files that no longer exist, below the inputs of this run only."""
    prune_limit: float = Field(0.5, gt=0, le=1)
    """Stop if --prune would remove more than this fraction of an input's files. 1 also prunes inputs that are gone."""
    overwrite: bool = False
    """Delete the existing results at the output, and start again."""
    keep_going: bool = False
    """Finish the job even if nearly every file fails."""
    workers: int | None = Field(None, ge=1)
    """The maximum number of workers. Default: as many as the cluster can schedule or scale up to."""
    gpus_per_worker: float | None = Field(None, ge=0, le=1)
    """The fraction of a GPU per worker; 0 for none. Default: as many workers as its memory and the CPUs allow."""
    part_files: int = Field(8192, ge=1)
    """The maximum number of files per Parquet part. Large files and PDFs count as several."""
    page_timeout_s: float = Field(600, gt=0, le=1e6)
    """Fail a file if one of its pages takes longer than this many seconds."""
