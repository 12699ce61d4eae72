"""COCO and COCO-Text: one JSON file whose annotations refer to its images by id."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field, FiniteFloat

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import (
    Bounds,
    ImageRecord,
    LabelRecord,
    NullableText,
    Outline,
    get_transcription,
    is_marked_ignored,
    parse_record,
)


class _CocoTextImage(ImageRecord):
    file_name: str
    set: str = ""


class _CocoImage(_CocoTextImage):
    id: str


class _CocoCategory(LabelRecord):
    id: str
    name: str


class _CocoObject(LabelRecord):
    image_id: str
    category_id: str = ""
    bbox: Bounds
    # A run-length encoded mask is a dict. It is discarded, so that `bbox` is used.
    segmentation: Annotated[list[Outline], BeforeValidator(lambda s: s if isinstance(s, list) else [])] = Field([])
    iscrowd: bool = False
    ignore: bool = False
    text: NullableText = Field("", validation_alias=AliasChoices("text", "transcription", "utf8_string"))
    attributes: dict[str, Any] = Field(default_factory=dict)
    # CVAT's: degrees, clockwise about the center of `bbox`.
    rotation: FiniteFloat | None = Field(None, validation_alias=AliasPath("attributes", "rotation"))
    # Other tools' fields, which differ in unit, in center, and in whether `bbox` is already rotated.
    unsupported_rotation: FiniteFloat | None = Field(
        None, validation_alias=AliasChoices("rotation", "angle", AliasPath("attributes", "angle"))
    )


class _CocoFile(LabelRecord):
    images: list[_CocoImage]
    annotations: list[_CocoObject]
    categories: list[_CocoCategory] = Field(default_factory=list)


class _CocoTextWord(LabelRecord):
    image_id: str
    bbox: Bounds
    mask: Outline | None = None
    legibility: Annotated[Literal["legible", "illegible"], BeforeValidator(lambda text: str(text).strip().lower())]
    utf8_string: NullableText = ""


class _CocoTextFile(LabelRecord):
    imgs: dict[str, _CocoTextImage]
    anns: dict[str, _CocoTextWord]


def read_coco(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each image of a COCO file. An outline is the `segmentation`, or else the `bbox`."""
    coco = parse_record(_CocoFile, file)
    categories = {category.id: category.name for category in coco.categories}
    images: dict[str, _CocoTextImage] = {}
    for image in coco.images:
        if (other := images.setdefault(image.id, image)) is not image:
            raise file.make_error("images", f"{other.file_name} and {image.file_name} have the same id {image.id}")

    def iter_boxes() -> Iterator[tuple[str, AnnotatedBox]]:
        for index, item in enumerate(coco.annotations):
            outline = _get_outline(file, f"annotations[{index}]", item)
            text, category = item.text or get_transcription(item.attributes), categories.get(item.category_id, "")
            ignored = item.iscrowd or item.ignore or is_marked_ignored([text, category], item.attributes)
            yield item.image_id, AnnotatedBox(f"annotations[{index}]", outline, text, ignored, category)

    return _group_by_image(file, images, iter_boxes())


def read_coco_text(file: LabelFile, use_polygons: bool) -> Iterator[Annotation]:
    """Yield an annotation for each image of a COCO-Text file. `use_polygons` selects v2's `mask` instead of `bbox`."""
    coco = parse_record(_CocoTextFile, file)

    def iter_boxes() -> Iterator[tuple[str, AnnotatedBox]]:
        for key, word in coco.anns.items():
            outline = word.mask if use_polygons else _bbox_to_outline(word.bbox)
            if outline is None:
                raise file.make_error(f"anns.{key}", "no `mask`; --polygons requires COCO-Text v2")
            yield word.image_id, AnnotatedBox(f"anns.{key}", outline, word.utf8_string, word.legibility == "illegible")

    return _group_by_image(file, coco.imgs, iter_boxes())


def _get_outline(file: LabelFile, source_location: str, item: _CocoObject) -> list[float]:
    """Return the segmentation's points, or the rotated `bbox` if the segmentation is missing or only repeats `bbox`."""
    points = [value for polygon in item.segmentation for value in polygon]
    if not item.rotation and not item.unsupported_rotation:
        return points or _bbox_to_outline(item.bbox)
    x, y, width, height = item.bbox
    is_bbox = all(min(abs(value - x), abs(value - x - width)) < 0.51 for value in points[::2]) and all(
        min(abs(value - y), abs(value - y - height)) < 0.51 for value in points[1::2]
    )
    if not is_bbox:
        return points
    if not item.rotation:
        message = "a rotation or angle whose convention is unknown; give the corners as `segmentation`"
        raise file.make_error(source_location, message)
    return _bbox_to_outline(item.bbox, math.radians(item.rotation))


def _bbox_to_outline(bbox: Bounds, angle: float = 0) -> list[float]:
    x, y, width, height = bbox
    return make_rectangle_outline(x, y, x + width, y + height, angle)


def _group_by_image(
    file: LabelFile, images: dict[str, _CocoTextImage], boxes: Iterable[tuple[str, AnnotatedBox]]
) -> Iterator[Annotation]:
    """Yield an annotation for each of `images` (by id) from (image id, box) pairs."""
    boxes_by_image: dict[str, list[AnnotatedBox]] = {image_id: [] for image_id in images}
    for image_id, box in boxes:
        if image_id not in boxes_by_image:
            raise file.make_error(box.source_location, f"the file lists no image with the id {image_id}")
        boxes_by_image[image_id].append(box)
    for image_id, image in images.items():
        yield Annotation(image.file_name, file.uri, boxes_by_image[image_id], image.size, image.set)
