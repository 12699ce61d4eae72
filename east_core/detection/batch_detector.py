"""The detector as a batch function for Ray Data's `map_batches`, or for any other source of Arrow tables."""

import os
from typing import Any

import pyarrow as pa

from east_core.concurrency import map_with_prefetch
from east_core.detection.detector import Detector
from east_core.detection.result_schema import RESULT_SCHEMA, rows_to_table
from east_core.detection.rows import make_error_row
from east_core.errors import EastError, ErrorCode, FileError


class BatchDetector:
    """Maps a table of encoded files to a table of result rows.

    It takes the arguments of `Detector`, but `threads` defaults to 1 because Ray Data reserves one CPU per actor.
    """

    def __init__(self, model: str | os.PathLike[str] = "small", *, threads: int | None = 1, **arguments: Any) -> None:
        self.detector = Detector(model, threads=threads, **arguments)

    def __call__(self, batch: Any) -> pa.Table:
        """Return one row per page, in input order, with `RESULT_SCHEMA`. An unreadable file gets an error row.

        Args:
            batch: An Arrow table, a pandas DataFrame or a dict of arrays with the columns `bytes` (a file's contents)
                and `path` (its `uri` in the results), as `read_binary_files(..., include_paths=True)` returns.

        Raises:
            EastError: A column is missing.
        """
        column_names = getattr(batch, "column_names", None) or list(batch)
        if not {"bytes", "path"} <= set(column_names):
            raise EastError(
                f"expected the columns bytes and path, got {', '.join(column_names)}; "
                "pass include_paths=True to read_binary_files"
            )
        files = pa.table({"bytes": batch["bytes"], "path": batch["path"]})
        files_in_flight = self.detector.engine.concurrency if self.detector.engine.name == "torch" else 1
        rows = (file for chunk in files.to_batches(max_chunksize=1) for file in chunk.to_pylist())
        tables = list(map_with_prefetch(self._detect_file, rows, files_in_flight))
        return pa.concat_tables(tables).combine_chunks() if tables else RESULT_SCHEMA.empty_table()

    def _detect_file(self, file: dict[str, Any]) -> pa.Table:
        if file["bytes"] is None:  # Ray Data's `download` returns null for a missing or forbidden object
            error = FileError(ErrorCode.UNREADABLE, "the bytes column is null")
            return rows_to_table([make_error_row(error, file["path"])])
        return rows_to_table(self.detector.rows(file["bytes"], file["path"]))
