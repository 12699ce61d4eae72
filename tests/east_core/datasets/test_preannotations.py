import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.preannotations import PredictedImage, build_cvat_files, build_label_studio_files
from east_core.geometry.quads import canonicalize_quads, rectangles_to_quads
from tests.support.labels import read_labels, submit_predictions

MARKUP = '<b a="1">&amp; é'


def round_trip_cvat(images):
    return read_labels("cvat", build_cvat_files(images)["preannotations.xml"])


def round_trip_label_studio(images):
    return read_labels("label-studio", submit_predictions(build_label_studio_files(images)["tasks.json"]))


@pytest.mark.parametrize("round_trip", [round_trip_cvat, round_trip_label_studio])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(width=st.floats(5, 200), height=st.floats(5, 200), angle=st.floats(-0.75, 0.75))
def test_rotated_boxes_and_text_round_trip(round_trip, width, height, angle):
    quads = rectangles_to_quads([400, 150, width, height, angle])
    images = [
        PredictedImage("b é.png", 800, 300, quads, [0.9], [MARKUP]),
        PredictedImage("a.png", 9, 9, quads[:0], [], []),
    ]

    empty, annotation = round_trip(images)

    assert (empty.boxes, annotation.size, annotation.image.removeprefix("images/")) == ([], (800, 300), "b é.png")
    [box] = annotation.boxes
    np.testing.assert_allclose(canonicalize_quads(box.outline), canonicalize_quads(quads), atol=0.05)
    assert (box.text, box.ignored) == (MARKUP, False)


def test_cvat_boxes_have_required_fields_and_declared_labels():
    image = PredictedImage("a.png", 100, 50, rectangles_to_quads([50, 20, 40, 10, -np.pi / 6]), [0.9], ["a\fb"])
    files = build_cvat_files([image])

    box = ElementTree.fromstring(files["preannotations.xml"]).find("image[@id='0']/box")
    [label] = json.loads(files["labels.json"])
    assert box.attrib == {
        "xtl": "30.00",
        "ytl": "15.00",
        "xbr": "70.00",
        "ybr": "25.00",
        "rotation": "330.00",
        "label": label["name"],
        "source": "auto",
        "occluded": "0",
    }
    assert label["type"] == "any"  # CVAT's label editor rejects a label without a type
    assert box.findtext(f"attribute[@name='{label['attributes'][0]['name']}']") == "ab"


def test_label_studio_results_match_labeling_configuration():
    image = PredictedImage("a.png", 100, 50, rectangles_to_quads([50, 20, 40, 10, 0]), [0.9], ["word"])
    files = build_label_studio_files([image])

    config, [task] = ElementTree.fromstring(files["config.xml"]), json.loads(files["tasks.json"])
    controls = [(tag.get("name"), tag.get("toName"), tag.tag.lower()) for tag in config if tag.get("toName")]
    results = task["predictions"][0]["result"]
    assert [(result["from_name"], result["to_name"], result["type"]) for result in results] == controls
    assert [results[0]["value"][name] for name in ("x", "y", "width", "height")] == pytest.approx([30, 30, 40, 20])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    x=st.floats(0, 100), y=st.floats(0, 30), width=st.floats(5, 130), height=st.floats(5, 40), angle=st.floats(-3, 3)
)
def test_label_studio_percentages_are_at_most_100_and_cover_the_visible_box(x, y, width, height, angle):
    quads = rectangles_to_quads([x, y, width, height, angle])
    images = [PredictedImage("a.png", 100, 30, quads, [0.9], [""])]

    [task] = json.loads(build_label_studio_files(images)["tasks.json"])
    [result] = task["predictions"][0]["result"]
    assert max(result["value"][name] for name in ("x", "y", "width", "height")) <= 100  # as label-studio-sdk validates

    [annotation] = round_trip_label_studio(images)
    outline = np.float32(annotation.boxes[0].outline).reshape(4, 2)
    inner_points = rectangles_to_quads([[x, y, width * scale, height * scale, angle] for scale in (0.1, 0.5, 1)])
    for point in inner_points.reshape(-1, 2).tolist():
        if 0 <= point[0] <= 100 and 0 <= point[1] <= 30:
            assert cv2.pointPolygonTest(outline, point, measureDist=True) > -0.05
