"""The values that a detector replica returns to a gateway."""

from typing import NamedTuple, NotRequired

from pydantic import BaseModel

from east_core.detection.options import Options
from east_core.detection.rows import Row, serialize_row
from pipelines.serve.config import RequestLimits

MODEL_HEADER = "East-Model"
FAILED_PAGES_HEADER = "East-Failed-Pages"
PAGE_COUNT_HEADER = "East-Page-Count"


class PageRow(Row):
    """Quads are four [x, y] points in the page's pixels, clockwise from the top left. Images are in base64."""

    preview: NotRequired[bytes]


class SerializedRow(NamedTuple):
    """A result row as JSON, which is smaller than the row's lists and is encoded off the event loop."""

    json: bytes
    box_count: int
    error_row: Row | None
    page_count: int
    """Of the file; 1 if it cannot be opened."""

    @classmethod
    def from_row(cls, row: Row, page_count: int = 1) -> "SerializedRow":
        """Serialize `row`, one of `page_count`."""
        return cls(serialize_row(row).encode(), len(row["detections"]), row if row["error"] else None, page_count)


class DetectionResponse(NamedTuple):
    """The result of a successful detection request."""

    body: bytes
    """`{"pages": [rows]}`, one row of a stream, or a document. Encoded by the replica: a gateway only forwards it."""
    model_digest: str
    page_count: int
    failed_page_count: int = 0


class ModelInfo(BaseModel):
    """The model that is served, and the defaults and limits of requests."""

    name: str
    digest: str
    engine: str
    recognizer: str | None
    backbone: str
    geometry: str
    unit: str
    options: Options
    limits: RequestLimits
