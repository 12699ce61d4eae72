"""The F-scores that the model card states, at the defaults on a CPU."""

import json

import pytest

TOLERANCE = 0.01


@pytest.mark.parametrize(
    ("label_format", "images", "labels", "image_count", "stated_f"),
    [
        pytest.param("icdar", "icdar2015/test_images", "icdar2015/test_gt", 500, 0.834, id="icdar2015"),
        pytest.param("funsd", "funsd/images", "funsd/annotations", 50, 0.871, id="funsd"),
        pytest.param("icdar", "mlt/images", "mlt/labels", 112, 0.828, id="mlt"),
        pytest.param("icdar", "born_digital/images", "born_digital/labels", 103, 0.816, id="born_digital"),
    ],
)
def test_small_reaches_its_stated_f_score(east, shared_directory, label_format, images, labels, image_count, stated_f):
    data = shared_directory / "data"
    prepared = east(
        "prepare", "--format", label_format, "--images", data / images, "--labels", data / labels, "-o", "set"
    )
    assert prepared.exit_code == 0, prepared.stderr
    scores = json.loads(east("evaluate", "set", "--engine", "onnx", "--json").stdout)
    assert scores["images"] == image_count
    assert scores["f"] == pytest.approx(stated_f, abs=TOLERANCE)
