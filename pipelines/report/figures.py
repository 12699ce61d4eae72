"""The drawings of selected rows: each page's image, read from its input, with its boxes and text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from east_core.errors import EastError, ErrorCode, FileError
from east_core.imaging.decoding import open_document
from east_core.viewer import encode_thumbnail, format_points
from pipelines.report.search import TextQuery
from pipelines.report.summary import LOW_WORD_SCORE
from pipelines.results import InputKey, InputReader, ResultChunk, group_rows_by_input

MAX_IMAGE_SIDE_PX = 1600
MAX_BOXES_PER_LAYER = 2000
MAX_TEXT_LENGTH = 20_000
_MAX_TOOLTIP_LENGTH = 200
_SIZE_TOLERANCE_PX = 2  # a row's `dpi` is rounded


@dataclass
class Figure:
    """What the report shows of one page."""

    row: dict[str, Any]
    """The selected row, without `detections` and `text`."""
    box_count: int
    layers: dict[str, list[tuple[str, str]]]
    """(SVG points, tooltip) pairs by CSS class."""
    text_pieces: list[str]
    """The page's text, in which the pieces at odd indices match the query."""
    is_truncated: bool
    image_url: str | None = None
    image_error: str | None = None


def get_figure_id(row: dict[str, Any]) -> str:
    """Return the HTML id of the figure of a selected row."""
    return f"figure-{row['chunk_index']}-{row['row_index']}"


def build_figures(query: TextQuery | None, task: tuple[ResultChunk, Sequence[dict[str, Any]]]) -> list[Figure]:
    """Return the figures of some rows of one chunk. A page whose input is gone or has changed gets an `image_error`."""
    chunk, rows = task
    rows = sorted(rows, key=lambda row: row["row_index"])  # a shard is then read in one pass
    figures = [_build_figure(row, query) for row in rows]
    try:
        with chunk.open_input_reader() as reader:
            for figure, key in zip(figures, _find_input_keys(chunk, rows), strict=True):
                try:
                    figure.image_url = encode_thumbnail(_read_page(reader, key, figure.row), MAX_IMAGE_SIDE_PX)
                except FileError as error:
                    figure.image_error = str(error)
    except EastError as error:  # an unavailable store, or a part that was copied without its plan
        for figure in figures:
            figure.image_error = None if figure.image_url else str(error)
    return figures


def _build_figure(row: dict[str, Any], query: TextQuery | None) -> Figure:
    detections, text = row["detections"], row["text"] or ""
    box_texts = [detection["text"] or "" for detection in detections]
    box_matches = query.match_boxes(text, box_texts) if query else [False] * len(detections)
    layers: dict[str, list[tuple[str, str]]] = {"box": [], "low-score": [], "match": []}
    is_truncated = len(text) > MAX_TEXT_LENGTH
    for detection, box_text, is_match in zip(detections, box_texts, box_matches, strict=True):
        kind, tooltip = "box", f"score {detection['score']:.2f}"
        if (text_score := detection["text_score"]) is not None:
            kind = "low-score" if text_score < LOW_WORD_SCORE else "box"
            tooltip = f"{box_text[:_MAX_TOOLTIP_LENGTH]}\n{tooltip}, text score {text_score:.2f}"
        layer = layers["match" if is_match else kind]
        if len(layer) < MAX_BOXES_PER_LAYER:
            layer.append((format_points(detection["quad"]), tooltip))
        else:
            is_truncated = True
    text = text[:MAX_TEXT_LENGTH]
    other_fields = {name: value for name, value in row.items() if name not in ("detections", "text")}
    return Figure(other_fields, len(detections), layers, query.split_text(text) if query else [text], is_truncated)


def _find_input_keys(chunk: ResultChunk, rows: Sequence[dict[str, Any]]) -> list[InputKey]:
    """Return the key of each row's input. Members may share a name, so the rows before a member are needed."""
    if all(row["member"] is None for row in rows):
        return [InputKey(row["uri"]) for row in rows]
    inputs = group_rows_by_input(chunk.iter_rows(["uri", "member", "page"]))
    keys = [key for key, input_rows in inputs for _ in input_rows]
    if len(keys) <= rows[-1]["row_index"]:
        raise EastError("the results changed while the report was being made; run it again")
    return [keys[row["row_index"]] for row in rows]


def _read_page(reader: InputReader, key: InputKey, row: dict[str, Any]) -> np.ndarray:
    """Return the RGB pixels that `row` describes. Raises FileError, or StorageError for the whole store."""
    if not key.uri:
        raise FileError(ErrorCode.NOT_FOUND, "the row has no uri")
    document, page_index = open_document(reader.read_input(key), row["dpi"]), row["page"] or 0
    if page_index < document.page_count:
        pixels = document.decode(page_index)
        if np.allclose(pixels.shape[:2], (row["height"] or 0, row["width"] or 0), atol=_SIZE_TOLERANCE_PX):
            return pixels
    raise FileError(ErrorCode.UNREADABLE, "the file has changed since its rows were made")
