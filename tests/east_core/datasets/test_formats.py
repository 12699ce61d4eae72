import contextlib
import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.image_index import ImageIndex
from east_core.datasets.options import FormatName
from east_core.datasets.repair import repair_boxes
from east_core.errors import EastError
from east_core.geometry.quads import bounds_to_quads
from tests.support.labels import HEIGHT, LABEL_FILES, WIDTH, WORDS, read_boxes, read_labels

FORMATS = get_args(FormatName)
FILE_ENCODERS = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
}


@pytest.mark.parametrize("encoder", FILE_ENCODERS)
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_same_boxes_for_any_encoding_and_line_ending(format, encoder):
    [annotation] = read_labels(format, FILE_ENCODERS[encoder](LABEL_FILES[format][1]))

    assert ImageIndex(["a.jpg", "b.jpg"]).find_path(annotation.image, annotation.file) == "a.jpg"
    np.testing.assert_allclose(
        [box.outline for box in annotation.boxes], bounds_to_quads([w[0] for w in WORDS]).reshape(-1, 8)
    )
    assert [box.ignored for box in annotation.boxes] == [False, format != "doctr"]
    assert annotation.boxes[0].text == ("" if format in ("doctr", "east") else WORDS[0][1])


@pytest.mark.parametrize("format", FORMATS)
def test_file_of_another_format_is_rejected_with_its_name(format):
    for other, (_, text) in LABEL_FILES.items():
        if other != format:
            with pytest.raises(EastError, match=r"other\.file"):
                read_labels(format, text, "other.file")


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(start=st.floats(0, 1), length=st.integers(0, 12), text=st.text('0123456789-.,;e "[]{}<>\n\té', max_size=4))
def test_corrupt_file_is_rejected_or_gives_quads_inside_image(format, start, length, text):
    original = LABEL_FILES[format][1]
    offset = int(start * len(original))
    with contextlib.suppress(EastError):
        for annotation in read_labels(format, original[:offset] + text + original[offset + length :]):
            quads = repair_boxes(annotation.boxes, WIDTH, HEIGHT).quads
            assert ((quads >= 0) & (quads <= [WIDTH, HEIGHT])).all()


@pytest.mark.parametrize(
    ("format", "content", "message"),
    [
        ("icdar", "1,2,3,4,5,6,7,8,a\n\n1,2,3,4,5,6,b", "gt_a.txt, line 3: expected 8 numbers, found 6"),
        ("icdar", "1,2,3,4,5,6,7,8,a\r\r\n1,2,3,4,b", "line 2: expected 8 numbers, found 4"),
        ("icdar", "1,5;2;30;2;30;40;1;40;a", "line 1: expected 8 numbers, found 1"),
        ("icdar", "1,2,30,2,30,40,1,40,12,14,High Street", "line 1: ambiguous: five points, or four"),
        ("icdar", "1,2,3,4,5,6,7,8,a\n1,2,3,4,5,6,7,8,é".encode("cp1252"), "line 2: not UTF-8"),
        ("td500", "0 0 1 2 30 40 45", "line 1: the angle must be in radians"),
        ("td500", "0 5 1 2 30 40 0", "line 1: the second number"),
        (
            "paddleocr",
            'a.jpg\t[]\nb.jpg\t[{"transcription": "a", "points": [1, 2, 3]}]',
            r"line 2, \[0\].points: .*pairs",
        ),
        ("funsd", '{"form": [\n{"words": [,]}]}', "a.json: Invalid JSON.* line 2"),
        ("funsd", '{"form": [{"words": [{"box": [1, 2, NaN, 4], "text": ""}]}]}', r"words\[0\].box\[2\]: .*finite"),
        ("coco", {"images": [], "annotations": [{"image_id": 3, "bbox": [1, 2, 3, 4]}]}, "no image with the id 3"),
        ("coco", {"images": [{"id": 1, "file_name": "a"}] * 2, "annotations": []}, "have the same id 1"),
        (
            "labelme",
            LABEL_FILES["labelme"][1].replace("rectangle", "circle"),
            r"shapes\[0\]: unsupported shape 'circle'",
        ),
        ("cvat", LABEL_FILES["cvat"][1].replace("box", "ellipse"), "shape 1 of a.jpg: unsupported shape 'ellipse'"),
        ("cvat", "<annotations><track/></annotations>", "CVAT for images"),
        ("cvat", "<annotations>\n<image></annotations>", "not XML.*line 2"),
    ],
)
def test_invalid_or_ambiguous_labels_are_rejected_with_source_location(format, content, message):
    with pytest.raises(EastError, match=message):
        read_labels(format, content)


def test_empty_file_is_image_without_text():
    assert read_boxes("icdar", "") == read_boxes("td500", "\ufeff\r\n") == []


def test_rotated_boxes_rotate_clockwise_about_their_center():
    expected_outline = [60, -10, 60, 90, 40, 90, 40, -10]
    cvat = '<annotations><image name="a"><box xtl="0" ytl="30" xbr="100" ybr="50" rotation="90"/></image></annotations>'
    assert read_boxes("td500", f"0 0 0 30 100 20 {math.pi / 2}")[0][0] == pytest.approx(expected_outline)
    assert read_boxes("cvat", cvat)[0][0] == pytest.approx(expected_outline)


def test_published_sample_files_are_parsed(shared_directory):
    def read_sample_file(format, name):
        return read_labels(format, (shared_directory / "data/formats" / name).read_bytes())

    assert read_sample_file("icdar", "icdar2013_train.gt_100.txt")[0].boxes[0][1:3] == (
        [158, 128, 411, 128, 411, 181, 158, 181],
        "Footpath",
    )
    assert read_sample_file("icdar", "icdar2013_test.gt_img_100.txt")[0].boxes[2].text == "(Builders)"
    assert read_sample_file("td500", "hust_tr400.IMG_0001.gt")[0].boxes[0].text == "Wellington Park"
    assert [
        len(repair_boxes(item.boxes, *item.size).quads) for item in read_sample_file("cvat", "cvat_images.xml")
    ] == [1, 1]
