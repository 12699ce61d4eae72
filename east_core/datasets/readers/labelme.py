"""LabelMe: one JSON file for each image."""

import posixpath
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import (
    UNSUPPORTED_SHAPE_MESSAGE,
    ZERO_AREA_SHAPES,
    ImageRecord,
    LabelRecord,
    NullableText,
    Outline,
    is_marked_ignored,
    parse_record,
)

AREA_SHAPES = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral", "mask")


class _LabelmeShape(LabelRecord):
    label: NullableText
    points: Outline
    shape_type: str | None = None
    description: NullableText = ""
    difficult: bool = False
    flags: dict[str, Any] | None = None


class _LabelmeFile(ImageRecord):
    shapes: list[_LabelmeShape]
    image: str = Field(alias="imagePath")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")


def read_labelme(file: LabelFile) -> Iterator[Annotation]:
    """Yield the annotation of one image. A shape's text is its `description`, or else its `label`."""
    labelme = parse_record(_LabelmeFile, file)
    boxes = []
    for index, shape in enumerate(labelme.shapes):
        shape_type = (shape.shape_type or "polygon").lower()
        if shape_type not in AREA_SHAPES + ZERO_AREA_SHAPES:
            raise file.make_error(f"shapes[{index}]", UNSUPPORTED_SHAPE_MESSAGE.format(shape_type))
        outline = shape.points if shape_type in AREA_SHAPES else []
        if shape_type != "polygon" and len(outline) == 4:
            outline = make_rectangle_outline(*outline)
        ignored = shape.difficult or is_marked_ignored([shape.label, shape.description], shape.flags or {})
        boxes.append(AnnotatedBox(f"shapes[{index}]", outline, shape.description or shape.label, ignored, shape.label))
    yield Annotation(posixpath.join(posixpath.dirname(file.path), labelme.image), file.uri, boxes, labelme.size)
