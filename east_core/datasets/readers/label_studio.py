"""Label Studio's JSON export: a list of tasks, each with an image and its submitted annotations."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import AliasChoices, Field, FiniteFloat, PositiveInt, RootModel

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile
from east_core.datasets.readers.fields import (
    UNSUPPORTED_SHAPE_MESSAGE,
    LabelRecord,
    NullableText,
    Outline,
    is_marked_ignored,
    parse_record,
)
from east_core.imaging.decoding import has_image_suffix

LABEL_FIELDS = ("labels", "rectanglelabels", "polygonlabels")
UNSUPPORTED_SHAPES = ("ellipse", "brush", "bitmask", "magicwand", "vector")


class _StudioResult(LabelRecord):
    """One control's value. The results of a region, such as its shape, label and transcription, share an id."""

    id: NullableText = ""
    type: str
    value: dict[str, Any] = Field(default_factory=dict)
    original_width: PositiveInt | None = None
    original_height: PositiveInt | None = None


class _StudioAnnotation(LabelRecord):
    result: list[_StudioResult]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: NullableText = ""  # ISO 8601


class _StudioTask(LabelRecord):
    data: dict[str, Any] | None = None  # absent in the JSON-MIN export
    annotations: list[_StudioAnnotation] = Field([], validation_alias=AliasChoices("annotations", "completions"))


class _StudioRectangle(LabelRecord):
    """Percentages of the image size. `rotation` is in degrees, clockwise about the corner (x, y)."""

    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    rotation: FiniteFloat = 0


class _StudioPolygon(LabelRecord):
    points: Outline  # percentages of the image size


def read_label_studio(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each task that was submitted. Predictions and skipped tasks are not labels.

    Of several annotations of a task, the one marked as ground truth is used, or else the latest.

    Raises:
        EastError: the file is not a full JSON export, has an unsupported shape, or has no submitted task.
    """
    submitted_count = 0
    for index, task in enumerate(parse_record(RootModel[list[_StudioTask]], file).root):
        if task.data is None:
            raise file.make_error(f"[{index}]", "no `data`; export the project as JSON, not JSON-MIN")
        if submitted := [annotation for annotation in task.annotations if not annotation.was_cancelled]:
            submitted_count += 1
            annotation = max(reversed(submitted), key=lambda item: (item.ground_truth, item.updated_at))
            yield _parse_annotation(file, _get_image_path(file, f"[{index}].data", task.data), annotation)
    if not submitted_count:
        raise file.make_error("", "no task has a submitted annotation; review the tasks in Label Studio, then export")


def _get_image_path(file: LabelFile, source_location: str, data: dict[str, Any]) -> str:
    """Return the path in the task's image URL. The project's labeling configuration names that field."""
    paths = {}
    for name, value in data.items():
        if isinstance(value, str) and value.startswith(("/", "http://", "https://")):
            path, _, query = value.partition("?")
            paths[name] = unquote(query[2:] if query.startswith("d=") else path)  # local storage: ?d=PATH
        elif isinstance(value, str):
            paths[name] = value
    images = [paths[name] for name in ("image", "ocr") if name in paths] or list(
        filter(has_image_suffix, paths.values())
    )
    if len(set(images)) != 1:
        raise file.make_error(source_location, f"expected one image URL, found {len(set(images))}")
    return images[0]


def _parse_annotation(file: LabelFile, image_path: str, annotation: _StudioAnnotation) -> Annotation:
    regions = defaultdict(list)
    for index, result in enumerate(annotation.result):
        regions[result.id or f"number {index + 1}"].append(result)
    boxes, size = [], None
    for region_id, results in regions.items():
        source_location = f"region {region_id} of {image_path}"
        if unsupported := [result.type for result in results if result.type.startswith(UNSUPPORTED_SHAPES)]:
            raise file.make_error(source_location, UNSUPPORTED_SHAPE_MESSAGE.format(unsupported[0]))
        shape = next((result for result in results if "points" in result.value or "x" in result.value), None)
        if shape is None:  # a relation, or a classification of the whole image
            continue
        if not shape.original_width or not shape.original_height:
            raise file.make_error(source_location, "no `original_width` and `original_height`")
        size = shape.original_width, shape.original_height
        text = " ".join(_collect_values(results, "text"))
        labels = _collect_values(results, *LABEL_FIELDS)
        ignored = is_marked_ignored([text, *labels], dict.fromkeys(labels + _collect_values(results, "choices"), True))
        outline = _parse_outline(file, source_location, shape, *size)
        boxes.append(AnnotatedBox(source_location, outline, text, ignored, labels[0] if labels else ""))
    return Annotation(image_path, file.uri, boxes, size)


def _parse_outline(file: LabelFile, source_location: str, shape: _StudioResult, width: int, height: int) -> list[float]:
    """Return the shape's flat outline in pixels of a `width` x `height` image; empty for a key point."""
    scale = width / 100, height / 100
    if "points" in shape.value:
        points = parse_record(_StudioPolygon, file, shape.value, source_location).points
        return [value * scale[index % 2] for index, value in enumerate(points)]
    if shape.type.startswith("keypoint"):
        return []
    box = parse_record(_StudioRectangle, file, shape.value, source_location)
    x, y, box_width, box_height = box.x * scale[0], box.y * scale[1], box.width * scale[0], box.height * scale[1]
    cos, sin = math.cos(math.radians(box.rotation)), math.sin(math.radians(box.rotation))
    offsets = (0, 0), (box_width, 0), (box_width, box_height), (0, box_height)
    return [value for dx, dy in offsets for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]


def _collect_values(results: list[_StudioResult], *fields: str) -> list[str]:
    """Return the strings in `fields` of all `results`. A field is a list or a single value."""
    values = (result.value.get(field) or [] for result in results for field in fields)
    return [str(item) for value in values for item in (value if isinstance(value, list) else [value])]
