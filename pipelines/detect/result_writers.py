"""The outputs of `-o` and `--icdar`. Each may be a pipe or a device."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from numpy.typing import ArrayLike

from east_core.detection.rows import Row, serialize_row


class RowWriter:
    """Writes rows as JSON Lines to `path`, or to standard output if it is None.

    An earlier output is truncated only for the first row without an error, so a mistyped input loses no results.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._stream: TextIO | None = None if path else sys.stdout
        self._pending_rows: list[Row] = []
        self.is_deferring = bool(path and path.is_file() and path.stat().st_size)
        """Whether the earlier output is still intact."""

    def write_row(self, row: Row) -> None:
        self._pending_rows.append(row)
        if self.is_deferring and row["error"]:
            return
        self.is_deferring = False
        if self._path and not self._stream:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self._path.open("w")
        for pending_row in self._pending_rows:
            print(serialize_row(pending_row), file=self._stream, flush=True)
        self._pending_rows.clear()

    def close(self) -> None:
        if self._path and self._stream:
            self._stream.close()


def save_submission(path: Path, results: Iterable[tuple[str, ArrayLike]]) -> None:
    """Write (image path, quads) pairs as an ICDAR submission. `path` is opened only once the archive is complete."""
    from east_core.evaluation.submission import encode_submission

    archive = encode_submission((_quote_invalid_bytes(name), quads) for name, quads in results)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(archive)


def _quote_invalid_bytes(name: str) -> str:
    """Percent-encode the bytes of `name` that are not UTF-8, which a zip member's name must be."""
    return re.sub(r"[\udc80-\udcff]", lambda match: quote(os.fsencode(match[0])), name)
