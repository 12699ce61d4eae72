"""The Arrow schema of result rows."""

from collections.abc import Iterable

import pyarrow as pa

from east_core.detection.rows import Row

FORMAT_VERSION = 3

_DETECTION = pa.struct(
    [
        ("quad", pa.list_(pa.list_(pa.float32(), 2), 4)),
        ("score", pa.float32()),
        ("line", pa.int32()),
        ("crop", pa.binary()),
        ("text", pa.string()),
        ("text_score", pa.float32()),
        ("block", pa.int32()),
        ("angle", pa.float32()),
    ]
)

RESULT_SCHEMA = pa.schema(
    [
        ("uri", pa.string()),
        ("member", pa.string()),
        ("page", pa.int32()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("dpi", pa.float32()),
        ("detections", pa.list_(_DETECTION)),
        ("error", pa.string()),
        ("error_code", pa.string()),
        ("rotation", pa.int16()),
        ("script", pa.string()),
        ("text", pa.string()),
        ("text_score", pa.float32()),
        ("text_source", pa.string()),
        ("text_area", pa.float32()),
        ("warning_code", pa.string()),
    ],
    metadata={"format_version": str(FORMAT_VERSION)},
)


def rows_to_table(rows: Iterable[Row]) -> pa.Table:
    """Convert result rows to a table with RESULT_SCHEMA; missing fields become null."""
    return pa.Table.from_pylist(list(rows), RESULT_SCHEMA)
