"""The table of annotation formats, and filtering of annotations by split and category."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

from east_core.datasets.annotations import Annotation, LabelFile
from east_core.datasets.options import FormatName, ReadOptions
from east_core.datasets.readers.coco import read_coco, read_coco_text
from east_core.datasets.readers.cvat import read_cvat
from east_core.datasets.readers.detections import DETECTION_SUFFIXES, read_detections
from east_core.datasets.readers.doctr import read_doctr
from east_core.datasets.readers.funsd import read_funsd
from east_core.datasets.readers.icdar import ICDAR_SUFFIXES, has_polygons, read_icdar
from east_core.datasets.readers.label_studio import read_label_studio
from east_core.datasets.readers.labelme import read_labelme
from east_core.datasets.readers.mmocr import read_mmocr
from east_core.datasets.readers.paddleocr import read_paddleocr
from east_core.datasets.readers.td500 import read_td500
from east_core.errors import EastError

AnnotationReader = Callable[[LabelFile], Iterator[Annotation]]

SPLIT_ALIASES = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}


def get_reader(format: FormatName, options: ReadOptions) -> tuple[AnnotationReader, tuple[str, ...]]:
    """Return the reader for `format`, and the suffixes that select its files in a directory or zip archive."""
    readers: dict[FormatName, tuple[AnnotationReader, tuple[str, ...]]] = {
        "icdar": (read_icdar, ICDAR_SUFFIXES),
        "coco-text": (partial(read_coco_text, use_polygons=options.polygons), (".json",)),
        "td500": (read_td500, (".gt",)),
        "paddleocr": (read_paddleocr, (".txt",)),
        "mmocr": (read_mmocr, (".json",)),
        "coco": (read_coco, (".json",)),
        "doctr": (read_doctr, (".json",)),
        "labelme": (read_labelme, (".json",)),
        "cvat": (read_cvat, (".xml",)),
        "label-studio": (read_label_studio, (".json",)),
        "funsd": (read_funsd, (".json",)),
        "east": (partial(read_detections, min_score=options.sure_score), DETECTION_SUFFIXES),
    }
    return readers[format]


def read_annotations(files: Iterable[LabelFile], format: FormatName, options: ReadOptions) -> list[Annotation]:
    """Parse `files` and return the annotations of the splits and categories that `options` selects.

    An annotation without a stated split gets the directory of its label file as its split.

    Raises:
        EastError: a file is malformed, a requested split or category does not exist, or COCO-Text needs a split.
    """
    read_file, _ = get_reader(format, options)
    if format == "icdar":
        files = list(files)
        read_file = partial(read_icdar, is_polygon_dataset=cache(partial(has_polygons, files)))
    annotations = [
        item if item.split else replace(item, split=posixpath.dirname(file.path) or file.path)
        for file in files
        for item in read_file(file)
    ]
    splits = {item.split for item in annotations}
    if options.split:
        selected = _select_names("split", options.split, splits, _matches_split)
        annotations = [item for item in annotations if item.split in selected]
    elif format == "coco-text" and len(splits) > 1:
        raise EastError(f"{annotations[0].file} contains the splits {_format_names(splits)}; select one with --split")
    if options.category:
        categories = {box.category for item in annotations for box in item.boxes}
        selected = _select_names("category", options.category, categories, lambda label, name: label.casefold() == name)
        annotations = [
            replace(item, boxes=[box for box in item.boxes if box.category in selected]) for item in annotations
        ]
    return annotations


def find_standard_splits(annotations: list[Annotation]) -> list[str]:
    """Return those of "train", "val" and "test" that at least one annotation belongs to."""
    splits = {item.split for item in annotations}
    return [name for name in ("train", "val", "test") if any(_matches_split(split, name) for split in splits)]


def _select_names(option: str, requested: str, available: set[str], is_match: Callable[[str, str], bool]) -> set[str]:
    """Return the names in `available` that match the comma-separated `requested` names, each of which must match."""
    selected: set[str] = set()
    for name in map(str.strip, requested.casefold().split(",")):
        matches = {candidate for candidate in available if is_match(candidate, name)}
        if not matches:
            raise EastError(f"the labels have no {option} {name!r}; available: {_format_names(available)}")
        selected |= matches
    return selected


def _matches_split(split: str, name: str) -> bool:
    """Return whether `name` selects `split`: "train" selects "Train", "dataset/training_data" and "train2014"."""
    words = [*split.casefold().split("/"), *re.findall("[a-z]+", split.casefold())]
    return SPLIT_ALIASES.get(name, name) in (SPLIT_ALIASES.get(word, word) for word in words)


def _format_names(names: set[str]) -> str:
    return ", ".join(sorted(filter(None, names))[:8]) or "none"
