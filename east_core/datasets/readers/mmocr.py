"""MMOCR 1.x: one JSON file for a whole text detection dataset."""

from collections.abc import Iterator

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile
from east_core.datasets.readers.fields import ImageRecord, LabelRecord, NullableText, Outline, parse_record


class _MmocrWord(LabelRecord):
    polygon: Outline
    ignore: bool
    text: NullableText = ""


class _MmocrImage(ImageRecord):
    img_path: str
    instances: list[_MmocrWord]


class _MmocrFile(LabelRecord):
    data_list: list[_MmocrImage]


def read_mmocr(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each entry of `data_list`."""
    for image_index, image in enumerate(parse_record(_MmocrFile, file).data_list):
        boxes = [
            AnnotatedBox(f"data_list[{image_index}].instances[{index}]", word.polygon, word.text, word.ignore)
            for index, word in enumerate(image.instances)
        ]
        yield Annotation(image.img_path, file.uri, boxes, image.size)
