"""The detection result of one page."""

import base64
import html
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from east_core.detection.crop_budget import CropBudget
from east_core.detection.options import Options
from east_core.detection.rows import Detection, Row, make_error_row
from east_core.errors import EastError, FileError, WarningCode
from east_core.geometry.polygons import align_first_edge
from east_core.geometry.quads import as_quads
from east_core.imaging.decoding import Document
from east_core.imaging.drawing import draw_quads, encode_image
from east_core.imaging.limits import Limits
from east_core.layout.page_text import assemble_text
from east_core.postprocessing.crops import add_margin, count_crop_pixels, iter_crops
from east_core.postprocessing.masks import rasterize_quads
from east_core.recognition.protocol import TextSource

_MAX_NOTEBOOK_SIDE_PX = 1280
_AREA_GRID_SIZE = 1024  # `text_area` samples the page on a grid of this many rows and columns


@dataclass(eq=False, repr=False)
class Page:
    """The boxes of one page in reading order. A page that could not be decoded has an `error`, no size and no boxes."""

    document: Document
    options: Options
    number: int
    """Zero-based page index."""
    width: int = 0
    height: int = 0
    quads: np.ndarray = field(default_factory=lambda: np.empty((0, 4, 2), np.float32))
    """(N, 4, 2) float32, clockwise from the top left, in the page's pixels."""
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """(N,) float32 in 0..1."""
    lines: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """(N,) int32: zero-based line index of each box."""
    blocks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """(N,) int32: zero-based index of the paragraph or table that holds each box."""
    cells: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """(N,) int32: zero-based index of the run of adjacent words, within one line, that holds each box."""
    text_angles: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """(N,) float32: the clockwise angle of each box's text in radians, from -pi to pi; 0 is upright."""
    rotation: int | None = None
    """0, 90, 180 or 270: how far clockwise the text is rotated from upright. None on a page without text."""
    script: str | None = None
    """The main script, such as "latin" or "arabic". None if the classifier is not confident."""
    texts: list[str] | None = None
    """The recognized text of each box, empty where none was read. None without a recognizer."""
    text_scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """(N,) float32 in 0..1: the recognizer's confidence in each of `texts`."""
    text_source: TextSource | None = None
    """Whether `texts` are from the recognizer, from the PDF's own text, or both. None on a page without text."""
    warning_code: WarningCode | None = None
    """Why `texts` are unreliable; otherwise None."""
    error: FileError | None = None
    limits: Limits = field(default_factory=Limits)
    decoded: np.ndarray | None = None
    """The cached pixels; None once released, so that a list of pages uses little memory."""

    @property
    def text(self) -> str | None:
        """The recognized text in reading order, with a tab between cells and an empty line between blocks."""
        if self.texts is None:
            return None
        return assemble_text(self.texts, self.quads, self.text_angles, self.cells, self.lines, self.blocks, self.script)

    @property
    def text_score(self) -> float | None:
        """The mean score of the page's characters, in 0..1. None on a page without recognized text."""
        if not self.texts or not any(self.texts):
            return None
        return round(float(np.average(self.text_scores, weights=[len(text) for text in self.texts])), 4)

    @property
    def text_area(self) -> float:
        """The fraction of the page that the boxes cover."""
        if not len(self.quads):
            return 0.0
        quads = as_quads(self.quads) * _AREA_GRID_SIZE / (self.width, self.height)
        mask = rasterize_quads(quads, _AREA_GRID_SIZE, _AREA_GRID_SIZE)
        return round(int(np.count_nonzero(mask)) / mask.size, 6)

    @property
    def dpi(self) -> float | None:
        """The resolution of a PDF page's coordinates and pixels; None for other files."""
        return self.document.get_dpi(self.number)

    @property
    def pixels(self) -> np.ndarray:
        """The page as (H, W, 3) uint8 RGB. Decoded again on each access once `decoded` has been released."""
        return self.document.decode(self.number) if self.decoded is None else self.decoded

    def iter_crops(
        self, height: int | None = None, margin: float | None = None, budget: CropBudget | None = None
    ) -> Iterator[np.ndarray]:
        """Return an iterator over the boxes as rectified, upright uint8 RGB images, each made on demand.

        Args:
            height: Output height in pixels. Default: the `crop_height` option.
            margin: Padding on each side as a fraction of the text height. Default: the `crop_margin` option.
            budget: The budget shared with the other pages of the file. Default: a new one.

        Raises:
            FileError: The crops would exceed a limit. This call raises it, before any crop is made.
        """
        if not len(self.quads):
            return iter(())
        height, margin = height or self.options.crop_height, self.options.crop_margin if margin is None else margin
        quads = align_first_edge(self.quads, self.text_angles)
        (budget or CropBudget(self.limits)).reserve(int(count_crop_pixels(quads, height, margin).sum()))
        return iter_crops(self.pixels, quads, height, margin)

    def crops(self, height: int | None = None, margin: float | None = None) -> list[np.ndarray]:
        """Return the images of `iter_crops` as a list."""
        return list(self.iter_crops(height, margin))

    def text_mask(self, margin: float = 0.0) -> np.ndarray:
        """Return an (H, W) bool array that is True inside the boxes.

        Args:
            margin: Padding on each side of a box, as a fraction of its text height.
        """
        if not margin >= 0:
            raise EastError(f"margin must be 0 or more, got {margin}")
        if not len(self.quads):
            return np.zeros((self.height, self.width), bool)
        quads = add_margin(align_first_edge(self.quads, self.text_angles), margin)
        return rasterize_quads(quads, self.width, self.height)

    def draw(self) -> np.ndarray:
        """Return a copy of the page's RGB pixels with the boxes outlined."""
        return draw_quads(self.pixels, self.quads)

    def row(self, uri: str | None = None, member: str | None = None, budget: CropBudget | None = None) -> Row:
        """Return the page's result row, labeled with `uri` and `member`, with PNG crops if `options.crops`.

        If the crops exceed a limit or the `budget` (see `iter_crops`), the result is an error row.
        """
        if self.error:
            return make_error_row(self.error, uri, member, self.number)
        # Round again in float64; otherwise 12.34 is serialized as 12.34000015258789.
        quads, scores = self.quads.astype(float).round(2).tolist(), self.scores.astype(float).round(4).tolist()
        angles = (np.degrees(self.text_angles.astype(float)).round(1) % 360).round(1).tolist()
        detections = [
            Detection(quad=quad, score=score, line=line, block=block, angle=angle)
            for quad, score, line, block, angle in zip(
                quads, scores, self.lines.tolist(), self.blocks.tolist(), angles, strict=True
            )
        ]
        if self.options.crops:
            try:
                crops = self.iter_crops(budget=budget)
            except FileError as error:
                return make_error_row(error, uri, member, self.number)
            for detection, crop in zip(detections, crops, strict=True):
                detection["crop"] = encode_image(crop)
        row = Row(
            uri=uri,
            member=member,
            page=self.number,
            width=self.width,
            height=self.height,
            dpi=self.dpi,
            detections=detections,
            error=None,
            error_code=None,
            rotation=self.rotation,
            script=self.script,
            text_area=self.text_area,
            warning_code=self.warning_code.value if self.warning_code else None,
        )
        if (page_text := self.text) is not None:
            row["text"], row["text_score"], row["text_source"] = page_text, self.text_score, self.text_source
            for detection, text, score in zip(detections, self.texts or [], self.text_scores.tolist(), strict=True):
                detection["text"], detection["text_score"] = text, round(score, 4)
        return row

    def __repr__(self) -> str:
        return f"<Page {self.number}: {self._summarize()}>"

    def _repr_html_(self) -> str:
        """Return the summary and a reduced image with the boxes, for display in a notebook."""
        caption = f"<p>Page {self.number}: {html.escape(self._summarize())}</p>"
        if self.error:
            return caption
        scale = min(1.0, _MAX_NOTEBOOK_SIDE_PX / max(self.width, self.height))
        size = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        image = draw_quads(cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA), self.quads * scale)
        data = base64.b64encode(encode_image(image, ".jpg")).decode()
        return f'{caption}<img alt="The page with its boxes outlined" src="data:image/jpeg;base64,{data}">'

    def _summarize(self) -> str:
        if self.error:
            return f"{self.error.code.value}: {self.error}"
        summary = f"{self.width}x{self.height}, {len(self.quads)} {'box' if len(self.quads) == 1 else 'boxes'}"
        return f"{summary}, rotation {self.rotation}, script {self.script}" if len(self.quads) else summary
