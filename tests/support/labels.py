"""The same two words in each annotation format, and helpers that read labels."""

import io
import json

import numpy as np
from PIL import Image

from east_core.datasets.annotations import LabelFile
from east_core.datasets.formats import read_annotations
from east_core.datasets.options import ReadOptions
from east_core.datasets.sample import Sample
from east_core.geometry.quads import bounds_to_quads

WIDTH, HEIGHT = 320, 200
WORDS = [((10, 20, 110, 50), "Café, 1,000", False), ((150, 100, 300, 140), "###", True)]
"""Bounds, transcription and ignore flag."""


def make_blank_jpeg(width=WIDTH, height=HEIGHT, orientation=1):
    image, exif, file = Image.new("RGB", (width, height), "white"), Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image.save(file, "JPEG", exif=exif)
    return file.getvalue()


def make_sample(name, words=WORDS, image=None):
    bounds, texts, ignored = zip(*words, strict=True) if words else ([], [], [])
    return Sample(
        name, image or make_blank_jpeg(), WIDTH, HEIGHT, bounds_to_quads(bounds), np.array(ignored, bool), list(texts)
    )


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def _build_label_files():
    def dump_json(tree, indent=1):
        return json.dumps(tree, indent=indent, ensure_ascii=False)

    words = [
        {
            "bounds": [x0, y0, x1, y1],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "flat": [x0, y0, x1, y0, x1, y1, x0, y1],
            "points": [[x0, y0], [x1, y0], [x1, y1], [x0, y1]],
            "text": text,
            "ignored": ignored,
        }
        for (x0, y0, x1, y1), text, ignored in WORDS
    ]
    size = {"width": WIDTH, "height": HEIGHT}
    coco_text = {
        "imgs": {"7": {"file_name": "a.jpg", "set": "train", **size}},
        "anns": {
            str(number): {"image_id": 7, "bbox": word["bbox"], "utf8_string": word["text"]}
            | {"legibility": "illegible" if word["ignored"] else "legible"}
            for number, word in enumerate(words)
        },
    }
    coco = {
        "images": [{"id": 7, "file_name": "train/a.jpg", **size}],
        "annotations": [
            {"image_id": 7, "bbox": w["bbox"], "segmentation": [w["flat"]], "iscrowd": w["ignored"], "text": w["text"]}
            for w in words
        ],
    }
    instances = [{"polygon": word["flat"], "ignore": word["ignored"], "text": word["text"]} for word in words]
    shapes = [{"label": word["text"], "points": word["points"][::2], "shape_type": "rectangle"} for word in words]
    form = [{"words": [{"box": word["bounds"], "text": "" if word["ignored"] else word["text"]} for word in words]}]
    detections = [{"quad": word["points"], "score": 0.6 if word["ignored"] else 0.95} for word in words]
    paddle = [{"transcription": word["text"], "points": word["points"]} for word in words]
    cvat = "".join(
        '<box label="text" xtl="{}" ytl="{}" xbr="{}" ybr="{}">\n'.format(*word["bounds"])
        + f'<attribute name="text">{word["text"]}</attribute></box>\n'
        for word in words
    )
    regions = [
        {
            "id": f"r{index}",
            "original_width": WIDTH,
            "original_height": HEIGHT,
            "type": result_type,
            "value": value | extra,
        }
        for index, word in enumerate(words)
        for value in [
            dict(
                zip(
                    ("x", "y", "width", "height"), np.divide(word["bbox"], [WIDTH / 100, HEIGHT / 100] * 2), strict=True
                )
            )
        ]
        for result_type, extra in (("rectangle", {}), ("textarea", {"text": [word["text"]]}))
    ]
    task = {"data": {"ocr": "/data/upload/3/0a1b2c3d-a.jpg"}, "annotations": [{"result": regions}]}
    return {
        "label-studio": ("export.json", dump_json([task])),
        "icdar": ("gt_a.txt", "".join(",".join(map(str, [*word["flat"], word["text"]])) + "\n" for word in words)),
        "td500": (
            "a.gt",
            "".join("0 {:d} {} {} {} {} 0.0 {}\n".format(w["ignored"], *w["bbox"], w["text"]) for w in words),
        ),
        "paddleocr": ("Label.txt", f"train/a.jpg\t{dump_json(paddle, None)}\n"),
        "coco-text": ("cocotext.json", dump_json(coco_text)),
        "coco": ("_annotations.coco.json", dump_json(coco)),
        "mmocr": (
            "textdet.json",
            dump_json({"data_list": [{"img_path": "imgs/a.jpg", "instances": instances, **size}]}),
        ),
        "doctr": ("labels.json", dump_json({"a.jpg": {"polygons": [word["points"] for word in words]}})),
        "labelme": ("a.json", dump_json({"imagePath": "..\\images\\a.jpg", "shapes": shapes})),
        "funsd": ("a.json", dump_json({"form": form})),
        "cvat": ("annotations.xml", f'<annotations>\n<image name="a.jpg">\n{cvat}</image>\n</annotations>\n'),
        "east": (
            "rows.jsonl",
            dump_json({"uri": "/scans/a.jpg", "page": 0, "detections": detections, **size}, None) + "\n",
        ),
    }


LABEL_FILES = _build_label_files()
"""For each format, the name and text of a file that labels `a.jpg` with WORDS."""


def read_labels(format, content, name=None, **options):
    """Return the annotations in `content`: bytes, text, or an object to serialize as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    name = name or LABEL_FILES[format][0]
    return read_annotations([LabelFile(name, name, content)], format, ReadOptions(**options))


def read_boxes(format, content, **options):
    """Return (outline, text, ignored) for each box of the first annotation in `content`."""
    return [(list(box.outline), box.text, box.ignored) for box in read_labels(format, content, **options)[0].boxes]


def submit_predictions(tasks_json):
    """Return the Label Studio export in which every prediction of `tasks_json` was submitted unchanged."""
    return [task | {"annotations": task["predictions"]} for task in json.loads(tasks_json)]
