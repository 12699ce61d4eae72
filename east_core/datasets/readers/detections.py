"""East's own result rows as labels, so that an accurate model can label training data for a fast one."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile
from east_core.datasets.readers.fields import ImageRecord, LabelRecord, NullableText, Outline, parse_record

DETECTION_SUFFIXES = (".jsonl", ".parquet")


class _DetectionRecord(LabelRecord):
    quad: Outline
    score: float
    text: NullableText = ""


class _ResultRecord(ImageRecord):
    uri: str
    member: str | None = None
    page: int | None
    dpi: float | None = None
    detections: list[_DetectionRecord] | None
    error: str | None = None


def read_detections(file: LabelFile, min_score: float) -> Iterator[Annotation]:
    """Yield an annotation for each error-free row in the JSON Lines of `east detect` or the Parquet of `east batch`.

    Boxes with a score below `min_score` are marked as ignored.
    """
    if any(part.startswith("_") for part in file.path.split("/")):  # metadata of a batch job
        return
    for source_location, content in _iter_parquet_rows(file) if file.data.startswith(b"PAR1") else file.iter_lines():
        row = parse_record(_ResultRecord, file, content, source_location)
        if row.error is None:
            boxes = [
                AnnotatedBox(source_location, box.quad, box.text, ignored=box.score < min_score, score=box.score)
                for box in row.detections or []
            ]
            yield Annotation(row.member or row.uri, file.uri, boxes, row.size, page=row.page or 0, dpi=row.dpi)


def _iter_parquet_rows(file: LabelFile) -> Iterator[tuple[str, dict]]:
    try:
        batches = pq.ParquetFile(pa.BufferReader(file.data)).iter_batches(batch_size=256)
        for row_number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"row {row_number}", row
    except pa.ArrowException as error:
        raise file.make_error("", f"corrupt Parquet file ({error})") from error
