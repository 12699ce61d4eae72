"""CVAT's "CVAT for images" XML export."""

import math
import re
from collections.abc import Iterator
from typing import Annotated
from xml.etree import ElementTree

from pydantic import BeforeValidator, FiniteFloat

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import (
    UNSUPPORTED_SHAPE_MESSAGE,
    ZERO_AREA_SHAPES,
    ImageRecord,
    LabelRecord,
    Outline,
    get_transcription,
    is_marked_ignored,
    parse_record,
)


class _CvatImage(ImageRecord):
    name: str
    subset: str = ""


class _CvatBox(LabelRecord):
    xtl: FiniteFloat
    ytl: FiniteFloat
    xbr: FiniteFloat
    ybr: FiniteFloat
    rotation: FiniteFloat = 0  # degrees, clockwise about the center


class _CvatPolygon(LabelRecord):
    points: Annotated[Outline, BeforeValidator(lambda text: [pair.split(",") for pair in re.findall("[^;]+", text)])]


def read_cvat(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each `<image>` element. Raises EastError for a video export, which has tracks."""
    try:
        root = ElementTree.fromstring(file.data)
    except ElementTree.ParseError as error:
        raise file.make_error("", f"not XML ({error})") from None
    if root.tag != "annotations" or root.find("track") is not None:
        raise file.make_error("", 'expected <annotations> with <image> elements; export the task as "CVAT for images"')
    for image_number, element in enumerate(root.iterfind("image"), 1):
        image = parse_record(_CvatImage, file, element.attrib, f"image {image_number}")
        shapes = enumerate((shape for shape in element if shape.tag != "tag"), 1)
        boxes = [_parse_shape(file, f"shape {number} of {image.name}", shape) for number, shape in shapes]
        yield Annotation(image.name, file.uri, boxes, image.size, image.subset)


def _parse_shape(file: LabelFile, source_location: str, shape: ElementTree.Element) -> AnnotatedBox:
    outline = []
    if shape.tag == "box":
        box = parse_record(_CvatBox, file, shape.attrib, source_location)
        outline = make_rectangle_outline(box.xtl, box.ytl, box.xbr, box.ybr, math.radians(box.rotation))
    elif shape.tag == "polygon":
        outline = parse_record(_CvatPolygon, file, shape.attrib, source_location).points
    elif shape.tag not in ZERO_AREA_SHAPES:
        raise file.make_error(source_location, UNSUPPORTED_SHAPE_MESSAGE.format(shape.tag))
    attributes = {item.get("name", ""): (item.text or "").strip() for item in shape.iterfind("attribute")}
    text, label = get_transcription(attributes), shape.get("label", "")
    return AnnotatedBox(source_location, outline, text, is_marked_ignored([text, label], attributes), label)
