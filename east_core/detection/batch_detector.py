"""The detector as a batch function for Ray Data's `map_batches`, or for any other source of Arrow tables."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from east_core.concurrency import map_with_prefetch
from east_core.detection.detector import Detector
from east_core.detection.result_schema import RESULT_SCHEMA, rows_to_table
from east_core.detection.rows import make_error_row
from east_core.errors import EastError, ErrorCode, FileError


class BatchDetector:
    """Maps a table of images or PDFs to a table of result rows.

    Args:
        model: As in `Detector`.
        image_column: The column of encoded files, of structs with a `bytes` field, or of uint8 RGB arrays.
        uri_column: The column that becomes each row's `uri`; None leaves `uri` null.
        keep_columns: Input columns to append to the rows of each file. A mapping renames them.
        threads: As in `Detector`, but 1 by default because Ray Data reserves one CPU per actor.
        **arguments: The other arguments of `Detector`. In a Ray actor, the default `device` is a GPU only if the
            actor has reserved one with `num_gpus`.

    Raises:
        EastError: A kept column has the name of a result column, or `Detector` rejects an argument.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "small",
        *,
        image_column: str = "bytes",
        uri_column: str | None = "path",
        keep_columns: Sequence[str] | Mapping[str, str] = (),
        threads: int | None = 1,
        **arguments: Any,
    ) -> None:
        if isinstance(keep_columns, str):
            keep_columns = [keep_columns]
        if not isinstance(keep_columns, Mapping):
            keep_columns = {name: name for name in keep_columns}
        [(name, name_count)] = Counter([*RESULT_SCHEMA.names, *keep_columns.values()]).most_common(1)
        if name_count > 1:
            hint = f"rename one, as in keep_columns={{{name!r}: 'input_{name}'}}"
            raise EastError(f"the result would have two columns named {name!r}; {hint}")
        self._image_column, self._uri_column, self._kept_columns = image_column, uri_column, keep_columns
        self.detector = Detector(model, threads=threads, **arguments)

    def __call__(self, batch: Any) -> pa.Table:
        """Return one row per page, in input order, with `RESULT_SCHEMA` and then the kept columns.

        An unreadable file gets an error row.

        Args:
            batch: An Arrow table, a pandas DataFrame or a dict of arrays. The default column names are those of
                `read_binary_files(..., include_paths=True)`.

        Raises:
            EastError: A column is missing or has an unsupported type.
        """
        images = _iter_values(_get_column(batch, self._image_column))
        uris = repeat(None) if self._uri_column is None else _iter_values(_get_column(batch, self._uri_column))
        kept_columns = {new_name: _get_arrow_column(batch, name) for name, new_name in self._kept_columns.items()}
        files_in_flight = self.detector.engine.concurrency if self.detector.engine.name == "torch" else 1
        tables = list(map_with_prefetch(self._detect_file, zip(images, uris, strict=False), files_in_flight))
        result = pa.concat_tables([RESULT_SCHEMA.empty_table(), *tables]).combine_chunks()
        file_indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        for name, column in kept_columns.items():
            result = result.append_column(name, column.take(file_indices))
        return result

    def _detect_file(self, file: tuple[Any, Any]) -> pa.Table:
        image, uri = file
        uri = None if uri is None else str(uri)
        if isinstance(image, Mapping):  # the Image feature of Hugging Face datasets
            image = image.get("bytes")
        # Ray Data's `download` returns null for a missing or forbidden object, and pandas represents null as NaN.
        if image is None or isinstance(image, float):
            error = FileError(ErrorCode.UNREADABLE, f"the {self._image_column} column is null")
            return rows_to_table([make_error_row(error, uri)])
        if not isinstance(image, bytes | np.ndarray):
            cause = f"image_column {self._image_column!r} has a value of type {type(image).__name__}"
            raise EastError(f"{cause}; expected a file's bytes or a uint8 array")
        return rows_to_table(self.detector.rows(image, uri))


def _get_column(batch: Any, name: str) -> Any:
    column_names = getattr(batch, "column_names", None) or list(batch)
    if name not in column_names:
        raise EastError(
            f"the batch has no column {name!r}, only {', '.join(column_names)}; "
            "check image_column, uri_column and keep_columns, or pass include_paths=True to Ray Data's reader"
        )
    return batch[name]


def _get_arrow_column(batch: Any, name: str) -> pa.ChunkedArray:
    try:
        return pa.table({name: _get_column(batch, name)})[name]
    except pa.ArrowException as error:
        raise EastError(f"cannot keep column {name!r} ({error}); pass batch_format='pyarrow' to map_batches") from error


def _iter_values(column: Any) -> Iterator[Any]:
    """Yield the values of an Arrow, pandas or NumPy column, converting one at a time."""
    for value in column:
        if isinstance(value, pa.FixedShapeTensorScalar) and value.is_valid:  # `as_py` would flatten it
            yield value.to_numpy()
        else:
            yield value.as_py() if isinstance(value, pa.Scalar) else value
