"""FUNSD: one JSON file for each scanned form."""

import posixpath
from collections.abc import Iterator

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import Bounds, LabelRecord, NullableText, parse_record


class _FunsdWord(LabelRecord):
    box: Bounds
    text: NullableText


class _FunsdEntity(LabelRecord):
    words: list[_FunsdWord]


class _FunsdFile(LabelRecord):
    form: list[_FunsdEntity]


def read_funsd(file: LabelFile) -> Iterator[Annotation]:
    """Yield the annotation of one form. Words with empty text are marked as ignored."""
    boxes = [
        AnnotatedBox(
            f"form[{entity_index}].words[{index}]", make_rectangle_outline(*word.box), word.text, not word.text.strip()
        )
        for entity_index, entity in enumerate(parse_record(_FunsdFile, file).form)
        for index, word in enumerate(entity.words)
    ]
    yield Annotation(posixpath.splitext(file.path)[0] + ".*", file.uri, boxes)
