"""Conversion of an image file and its annotation to a validated `Sample`."""

import posixpath

import numpy as np

from east_core.datasets.annotations import Annotation
from east_core.datasets.image_index import format_page_id
from east_core.datasets.repair import OUT_OF_BOUNDS_NOTE, RepairResult, apply_exif_orientation, repair_boxes
from east_core.datasets.sample import Sample
from east_core.errors import ErrorCode, FileError
from east_core.imaging.decoding import open_document, read_header
from east_core.imaging.drawing import encode_image
from east_core.imaging.limits import DEFAULT_DPI

MAX_OUT_OF_BOUNDS_BOXES = 2  # per image; up to this many are always treated as labeling mistakes and dropped


def import_sample(path: str, image: bytes, annotation: Annotation, uses_stored_pixels: bool) -> Sample:
    """Validate an image against its annotation, repair the boxes, and return the sample.

    Args:
        path: the image's relative path, which becomes the sample id.
        image: the encoded file. A page of a PDF or multi-page TIFF is re-encoded as PNG.
        uses_stored_pixels: whether the coordinates refer to the pixels before the EXIF orientation is applied.
            If that orientation swaps width and height, `annotation.size` overrides this argument.

    Raises:
        FileError: the image is corrupt, or the annotation does not match its size or page count.
    """
    document = open_document(image, annotation.dpi or DEFAULT_DPI)
    if annotation.page >= document.page_count:
        raise _make_mismatch_error(annotation, f"are for page {annotation.page}, which it does not have")
    pixels = document.decode(annotation.page)  # detects a corrupt image now instead of during training
    if document.paged:
        image = encode_image(pixels)
    width, height, orientation = read_header(image)

    stored_size = (height, width) if orientation >= 5 else (width, height)
    if annotation.size and annotation.size not in ((width, height), stored_size):
        label_width, label_height = annotation.size
        raise _make_mismatch_error(annotation, f"are for {label_width}x{label_height} pixels, not {width}x{height}")
    if annotation.size and stored_size != (width, height):
        uses_stored_pixels = annotation.size == stored_size
    boxes = annotation.boxes
    if uses_stored_pixels and orientation != 1:
        boxes = [box._replace(outline=apply_exif_orientation(box.outline, orientation, width, height)) for box in boxes]

    repaired = repair_boxes(boxes, width, height)
    _check_coordinate_scale(annotation, repaired, width, height)
    return Sample(
        id=format_page_id(path, annotation.page),
        image=image,
        width=width,
        height=height,
        quads=repaired.quads,
        ignored=np.array([box.ignored for box in repaired.boxes], bool),
        texts=[box.text for box in repaired.boxes],
        repairs=[f"{posixpath.basename(annotation.file)}, {note}" for note in repaired.notes],
    )


def _check_coordinate_scale(annotation: Annotation, repaired: RepairResult, width: int, height: int) -> None:
    """Raise FileError if the dropped boxes indicate other units than pixels, in which case all boxes are wrong."""
    out_of_bounds_count = sum(note.endswith(OUT_OF_BOUNDS_NOTE) for note in repaired.notes)
    if out_of_bounds_count > max(MAX_OUT_OF_BOUNDS_BOXES, len(repaired.boxes)):
        raise _make_mismatch_error(annotation, f"lie mostly outside its {width}x{height} pixels")
    if not repaired.boxes:
        values = [value for box in annotation.boxes for value in box.outline]
        if any(value % 1 for value in values) and max(values) <= 1:
            raise _make_mismatch_error(annotation, "are fractions of its size, not pixels")


def _make_mismatch_error(annotation: Annotation, message: str) -> FileError:
    return FileError(ErrorCode.UNREADABLE, f"its labels in {annotation.file} {message}")
