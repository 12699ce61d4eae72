"""PaddleOCR: one text file, with a line for each image."""

import re
from collections.abc import Iterator

from pydantic import RootModel

from east_core.datasets.annotations import ILLEGIBLE_TEXT, AnnotatedBox, Annotation, LabelFile
from east_core.datasets.readers.fields import LabelRecord, NullableText, Outline, parse_record

LINE_PATTERN = re.compile(
    r'"?(?P<path>.*?[^\s,;"])"?[\s,;]+(?P<quote>"?)(?P<words>\[\s*(?:\{.*\}\s*)?\])(?P=quote)[,;]*'
)
IGNORED_TEXTS = (ILLEGIBLE_TEXT, "*")


class _PaddleWord(LabelRecord):
    points: Outline
    transcription: NullableText
    difficult: bool = False


def read_paddleocr(file: LabelFile) -> Iterator[Annotation]:
    """Yield an annotation for each line: an image path, a tab, and a JSON list of words."""
    for location, line in file.iter_lines():
        fields = LINE_PATTERN.fullmatch(line)
        if not fields:
            raise file.make_error(location, "expected an image path, a tab and a JSON list of words")
        words = fields["words"].replace('""', '"') if fields["quote"] else fields["words"]  # CSV quoting
        boxes = [
            AnnotatedBox(
                location, word.points, word.transcription, word.difficult or word.transcription in IGNORED_TEXTS
            )
            for word in parse_record(RootModel[list[_PaddleWord]], file, words, location).root
        ]
        yield Annotation(fields["path"], file.uri, boxes)
