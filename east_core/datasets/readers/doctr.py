"""docTR: one `labels.json` that maps image names to polygons."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, RootModel

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile, make_rectangle_outline
from east_core.datasets.readers.fields import LabelRecord, Outline, parse_record


class _DoctrImage(LabelRecord):
    # The file has either one list, or a list for each class.
    polygons: Annotated[dict[str, list[Outline]], BeforeValidator(lambda p: {"words": p} if isinstance(p, list) else p)]


def read_doctr(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each image. A polygon of two points is the diagonal of an axis-aligned box."""
    for name, image in parse_record(RootModel[dict[str, _DoctrImage]], file).root.items():
        boxes = [
            AnnotatedBox(
                f"{name}.polygons[{index}]",
                make_rectangle_outline(*outline) if len(outline) == 4 else outline,
                category=category,
            )
            for category, outlines in image.polygons.items()
            for index, outline in enumerate(outlines)
        ]
        yield Annotation(name, file.uri, boxes)
