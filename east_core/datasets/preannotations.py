"""Detections as pre-annotations for CVAT and Label Studio: rotated rectangles, which are easier to edit than quads."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from east_core.geometry.quads import quads_to_rectangles, rectangles_to_quads

IMAGE_DIRECTORY = "images"
TEXT_LABEL, ILLEGIBLE_LABEL = "text", "illegible"
INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
LABEL_STUDIO_CONFIG = f"""<View>
  <Image name="image" value="$image" zoomControl="true"/>
  <RectangleLabels name="label" toName="image" canRotate="true" opacity="0.1">
    <Label value="{TEXT_LABEL}" background="green"/>
    <Label value="{ILLEGIBLE_LABEL}" background="gray"/>
  </RectangleLabels>
  <TextArea name="transcription" toName="image" perRegion="true" editable="true" maxSubmissions="1"/>
</View>
"""


class PredictedImage(NamedTuple):
    """The detections of one image."""

    name: str
    """The file name within `IMAGE_DIRECTORY`."""
    width: int
    height: int
    quads: np.ndarray
    """(N, 4, 2), in pixels."""
    scores: Sequence[float]
    texts: Sequence[str]
    """N transcriptions, empty without a recognizer."""


def build_cvat_files(images: Sequence[PredictedImage]) -> dict[str, bytes]:
    """Return, by file name, the annotations in the "CVAT for images 1.1" format and the task's label specification."""
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    for index, image in enumerate(sorted(images, key=lambda image: image.name)):  # CVAT's default frame order
        element = ElementTree.SubElement(
            root, "image", id=str(index), name=image.name, width=str(image.width), height=str(image.height)
        )
        for (x, y, width, height, angle), text in zip(quads_to_rectangles(image.quads), image.texts, strict=True):
            # CVAT stores the box before rotation, and rotates it clockwise about its center.
            values = {"xtl": x - width / 2, "ytl": y - height / 2, "xbr": x + width / 2, "ybr": y + height / 2}
            attributes = {name: f"{value:.2f}" for name, value in (values | {"rotation": _to_degrees(angle)}).items()}
            box = ElementTree.SubElement(element, "box", attributes, label=TEXT_LABEL, source="auto", occluded="0")
            ElementTree.SubElement(box, "attribute", name="text").text = INVALID_XML_CHARACTERS.sub("", text)
    ElementTree.indent(root)
    attribute_specs = [
        {"name": "text", "input_type": "text", "mutable": False, "default_value": "", "values": [""]},
        {
            "name": ILLEGIBLE_LABEL,
            "input_type": "checkbox",
            "mutable": False,
            "default_value": "false",
            "values": ["false"],
        },
    ]
    label = {"name": TEXT_LABEL, "type": "any", "attributes": attribute_specs}  # "any" also allows polygons
    return {
        "preannotations.xml": ElementTree.tostring(root, "utf-8", xml_declaration=True),
        "labels.json": json.dumps([label], indent=2).encode(),
    }


def build_label_studio_files(images: Sequence[PredictedImage]) -> dict[str, bytes]:
    """Return, by file name, the tasks with their predictions and the project's labeling configuration.

    Image URLs refer to local storage whose document root is the parent of `IMAGE_DIRECTORY`.
    """
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d={IMAGE_DIRECTORY}/{quote(image.name)}"},
            "predictions": [{"model_version": "east", "result": _build_label_studio_results(image)}],
        }
        for image in sorted(images, key=lambda image: image.name)
    ]
    return {"tasks.json": json.dumps(tasks).encode(), "config.xml": LABEL_STUDIO_CONFIG.encode()}


def _build_label_studio_results(image: PredictedImage) -> list[dict[str, Any]]:
    results = []
    for index, (quad, score, text) in enumerate(zip(image.quads, image.scores, image.texts, strict=True)):
        value = _build_label_studio_rectangle(quad, np.array([image.width, image.height]))
        region = {
            "id": f"box{index}",
            "to_name": "image",
            "original_width": image.width,
            "original_height": image.height,
        }
        label = {"from_name": "label", "type": "rectanglelabels", "value": value | {"rectanglelabels": [TEXT_LABEL]}}
        results.append(region | label | {"score": round(score, 4)})
        if text:
            results.append(
                region | {"from_name": "transcription", "type": "textarea", "value": value | {"text": [text]}}
            )
    return results


def _build_label_studio_rectangle(quad: np.ndarray, image_size: np.ndarray) -> dict[str, float]:
    """Return the top left corner and the size as percentages of `image_size`, and the rotation about that corner.

    Label Studio rejects a percentage above 100. Such a box is replaced by its axis-aligned bounds within the image.
    """
    [rectangle] = quads_to_rectangles(quad)
    corner, size, angle = rectangles_to_quads(rectangle)[0, 0], rectangle[2:4], rectangle[4]
    if np.any(np.maximum(corner, size) > image_size):
        visible_quad = quad.clip(0, image_size)
        corner, size, angle = visible_quad.min(axis=0), np.ptp(visible_quad, axis=0), 0
    (x, y), (width, height) = (np.array([corner, size]) / image_size * 100).tolist()
    return {"x": x, "y": y, "width": width, "height": height, "rotation": _to_degrees(angle)}


def _to_degrees(angle: float) -> float:
    """Convert radians to degrees in [0, 360), the range of both tools."""
    return round(math.degrees(angle), 2) % 360
