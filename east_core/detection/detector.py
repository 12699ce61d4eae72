"""The detector shared by the Python API, `detect`, `batch`, `serve`, `evaluate` and validation."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pydantic import ValidationError

from east_core.concurrency import map_with_prefetch
from east_core.detection.crop_budget import CropBudget
from east_core.detection.engines import EngineKind, create_engine
from east_core.detection.engines.patch_classifier import create_patch_classifier
from east_core.detection.inputs import DetectorInput, open_input
from east_core.detection.layout import PageLayout, analyze_layout, merge_into_lines
from east_core.detection.options import Options
from east_core.detection.page import Page
from east_core.detection.page_rotation import detect_upright
from east_core.detection.rows import Row, make_error_row
from east_core.detection.scales.levels import AutoScaleDetector, compute_scaled_size, detect_at_scales
from east_core.detection.single_scale import ScoredQuads, SingleScaleDetector
from east_core.devices import DeviceRequest, select_device
from east_core.errors import EastError, FileError, format_validation_error
from east_core.geometry.polygons import align_first_edge
from east_core.imaging.decoding import Document
from east_core.imaging.limits import Limits
from east_core.installation import explain_missing_dependency
from east_core.layout.page_text import assemble_text
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.postprocessing.overlap_removal import remove_overlaps
from east_core.recognition.page_reader import PageReader
from east_core.recognition.protocol import Recognizer
from east_core.recognition.runner import RecognitionRunner


class Detector:
    """Detect text in images and PDFs. Thread-safe; the network and the geometry kernels release the GIL.

    Pickling stores the arguments, and unpickling loads the model again.

    Args:
        model: "small", "large" or a model directory.
        engine: "onnx", "torch", or "auto" for torch on a GPU and ONNX Runtime on the CPU.
        device: "cpu", "gpu", or "auto" for a GPU if one is usable. A Ray worker uses only a GPU that it has reserved.
        threads: CPU threads per network run; by default all. Use 1 if several threads call the detector.
        limits: Limits on the size of an input.
        recognizer: Adds text to the results: "tesseract", "rapidocr", "MODULE:FACTORY" or a `Recognizer`.
        **options: Fields of `Options`, the defaults of every call.

    Raises:
        EastError: The model or the recognizer cannot be loaded, or an option is invalid.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "small",
        *,
        engine: EngineKind = "auto",
        device: DeviceRequest = "auto",
        threads: int | None = None,
        limits: Limits = Limits(),
        recognizer: str | Recognizer | None = None,
        **options: Any,
    ) -> None:
        self.options, self.limits = _apply_option_overrides(Options(), options), limits
        self.model = Model.open(os.fspath(model))
        self.device = select_device(device, engine)
        with explain_missing_dependency(
            f"model {model} with engine {engine}",
            "use the onnx engine and a model with an exported graph, such as small",
        ):
            self.engine = create_engine(self.model, engine, threads, self.device)
        self._classify_patches = create_patch_classifier(self.model, self.engine)
        self._recognition = None if recognizer is None else RecognitionRunner(recognizer, threads, self.device)
        self._arguments: dict[str, Any] = {
            "model": model if model in BUNDLED_MODELS else self.model.path,  # other nodes have another package path
            "engine": engine,
            "device": device,
            "threads": threads,
            "recognizer": recognizer,
        }

    def __reduce__(self) -> tuple[Callable[[], "Detector"], tuple[()]]:
        return functools.partial(type(self), limits=self.limits, **self._arguments, **dict(self.options)), ()

    def detect(self, source: DetectorInput, **options: Any) -> list[Page]:
        """Return the result of every page of `source`. A page that cannot be decoded has `Page.error` set.

        Args:
            source: A path, encoded bytes, a binary file object, a uint8 RGB array or a PIL image.
            **options: Fields of `Options` that override the detector's for this call.

        Raises:
            FileError: The file cannot be read or exceeds a limit, or the recognizer fails on a single image.
        """
        call_options = _apply_option_overrides(self.options, options)

        def detect_and_release(page_index: int) -> Page:
            return replace(self.detect_page(document, page_index, call_options), decoded=None)

        try:
            document = self.open_document(source, call_options)
            if document.page_count == 1:
                return [detect_and_release(0)]
            # Two threads, so that decoding overlaps with inference.
            return list(map_with_prefetch(detect_and_release, range(document.page_count), workers=2))
        except FileError as error:
            if isinstance(source, str | os.PathLike):
                raise FileError(error.code, f"{source}: {error}") from error
            raise

    def pages(self, source: DetectorInput, options: Options | None = None, **overrides: Any) -> Iterator[Page]:
        """Like `detect`, but yield one page at a time. A page holds its pixels until the next is requested.

        `options` replaces the detector's options as a whole, and `overrides` replace single fields.
        """
        options = _apply_option_overrides(options or self.options, overrides)
        document = self.open_document(source, options)
        for page_index in range(document.page_count):
            page = self.detect_page(document, page_index, options)
            yield page
            page.decoded = None

    def rows(
        self,
        source: DetectorInput,
        uri: str | None = None,
        member: str | None = None,
        options: Options | None = None,
        **overrides: Any,
    ) -> Iterator[Row]:
        """Like `pages`, but yield result rows labeled with `uri` and `member`. A bad file yields an error row."""
        crop_budget = CropBudget(self.limits)
        try:
            for page in self.pages(source, options, **overrides):
                yield page.row(uri, member, crop_budget)
        except FileError as error:
            yield make_error_row(error, uri, member)

    def open_document(self, source: DetectorInput, options: Options | None = None) -> Document:
        """Open `source` without decoding its pages, for use with `detect_page`. Raises FileError."""
        return open_input(source, (options or self.options).dpi, self.limits)

    def detect_page(self, document: Document, page_index: int, options: Options | None = None) -> Page:
        """Decode and process one page of `document`. Threads may process pages of one document concurrently.

        Raises:
            FileError: A single-image file cannot be decoded or recognized. In a PDF or TIFF, `Page.error` is set.
        """
        options = options or self.options
        try:
            pixels, declared_dpi, page_size = document.decode_at_full_resolution(page_index)
            # A line recognizer needs the words, also where the result has one box for each line.
            reads_words = options.lines and self._recognition is not None and self._recognition.reads_lines
            layout_options = options.model_copy(update={"lines": False}) if reads_words else options
            layout = self._detect_layout(pixels, declared_dpi, layout_options)
            height, width = pixels.shape[:2]
            page = Page(document, options, page_index, width, height, limits=self.limits, decoded=pixels, **layout)
            if self._recognition:
                self._read_text(self._recognition, page, pixels)
            if reads_words and layout:
                texts, text_scores = _join_cell_texts(page)
                page = replace(page, texts=texts, text_scores=text_scores, **merge_into_lines(layout, (width, height)))
            if page_size:
                quads = (page.quads * np.divide(page_size, (width, height))).round(2).astype(np.float32)
                page = replace(page, width=page_size[0], height=page_size[1], quads=quads, decoded=None)
        except FileError as error:
            if not document.paged:
                raise
            # Copy the error: its traceback would keep the pixels alive.
            return Page(document, options, page_index, error=FileError(error.code, error.message))
        return page

    def warm_up(self) -> None:
        """Compile or load the kernels and initialize the engine, so that the first file has no extra latency."""
        # Two rotated words, one of them long, and tiny words in separate regions use every kernel.
        image = Image.new("RGB", (512, 512), "white")
        ImageDraw.Draw(image).text((144, 240), "Slanted inscriptions", "black", font_size=26)
        image = image.rotate(35, fillcolor="white")
        for position in (32, 224, 448):
            ImageDraw.Draw(image).text((position, 32), "summer", "black", font_size=9)
        document = open_input(image, None, Limits())  # `self.limits` may exclude an image of this size
        options = self.options.model_copy(update={"scale": "auto", "merge": "voting", "crops": False})
        with suppress(FileError):  # an error of the recognizer belongs in the rows of real pages
            self.detect_page(document, 0, options).row()

    def _detect_layout(self, pixels: np.ndarray, declared_dpi: float, options: Options) -> PageLayout:
        """Return the sorted boxes of a page. One that turns out to be rotated is detected again, upright."""
        detect_boxes = functools.partial(self._detect_boxes, declared_dpi=declared_dpi, options=options)

        def detect_with_rotation(rotation: int) -> PageLayout:
            boxes = detect_upright(detect_boxes, pixels, rotation)
            return analyze_layout(self._classify_patches, pixels, boxes, options)

        if options.orientation != "auto":
            return detect_with_rotation(options.orientation)
        layout = detect_with_rotation(0)
        if layout.get("rotation"):
            return detect_with_rotation(layout["rotation"]) or layout
        return layout

    def _detect_boxes(self, pixels: np.ndarray, declared_dpi: float, options: Options) -> ScoredQuads:
        """Return the boxes of all requested scales that reach the score threshold, in page pixels."""
        config = self.model.config
        detector = SingleScaleDetector(self.engine, options.cell_threshold or config.cell_threshold, options.merge)
        if options.scale == "auto":
            # Choose scales with the model's threshold, so that `options.threshold` only filters a fixed set of boxes.
            boxes = AutoScaleDetector(detector, config.threshold, self.limits.allows).detect_boxes(pixels, declared_dpi)
        else:
            scaled_size = compute_scaled_size(pixels, max(options.scale))
            self.limits.check_scaled_pixels((pixels.shape[1], pixels.shape[0]), scaled_size)
            boxes = detect_at_scales(detector, pixels, options.scale)
        if options.merge == "voting":
            boxes = ScoredQuads(*remove_overlaps(*boxes, config.threshold))
        return boxes.take(
            boxes.scores.round(4) >= (config.threshold if options.threshold is None else options.threshold)
        )

    def _read_text(self, runner: RecognitionRunner, page: Page, pixels: np.ndarray) -> None:
        """Set the text fields of `page`, whose boxes are in the coordinates of `pixels`. Raises FileError."""
        if not len(page.quads):
            page.texts = []
            return
        quads = align_first_edge(page.quads, page.text_angles)
        reader = PageReader(runner, pixels, quads, page.cells, page.script, CropBudget(self.limits).reserve)
        text_layer = page.document.read_text_layer(page.number) if page.options.pdf_text else None
        page.texts, page.text_scores, page.text_source, page.warning_code = reader.read_text(text_layer)


def _join_cell_texts(page: Page) -> tuple[list[str], np.ndarray]:
    """Return the text and the mean character score of each cell of a recognized page."""
    word_texts, texts = np.array(page.texts, object), []
    for words in np.split(np.arange(len(page.cells)), np.flatnonzero(np.diff(page.cells)) + 1):
        quads, angles, cells = page.quads[words], page.text_angles[words], page.cells[words]
        texts.append(assemble_text(word_texts[words].tolist(), quads, angles, cells, cells, cells, page.script))
    lengths = np.array([len(text) for text in word_texts])
    scores = np.bincount(page.cells, page.text_scores * lengths) / np.bincount(page.cells, lengths).clip(1)
    return texts, scores.astype(np.float32)


def _apply_option_overrides(options: Options, overrides: dict[str, Any]) -> Options:
    """Return `options` updated with `overrides`. Raises EastError for an unknown name or an invalid value."""
    try:
        return Options.model_validate(dict(options) | overrides) if overrides else options
    except ValidationError as error:
        raise EastError(format_validation_error(error)) from None
