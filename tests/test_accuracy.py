"""The F-scores that the model card states, at the defaults on a CPU."""

import functools
import json
import math

import pytest

from pipelines.dataset import Dataset, write_dataset

TOLERANCE = 0.01
LABELED_SETS = {
    "icdar2015": ("icdar", "icdar2015/test_images", "icdar2015/test_gt"),
    "funsd": ("funsd", "funsd/images", "funsd/annotations"),
    "mlt": ("icdar", "mlt/images", "mlt/labels"),
    "born_digital": ("icdar", "born_digital/images", "born_digital/labels"),
}


@pytest.fixture(scope="module")
def prepare_set(east, shared_directory, tmp_path_factory):
    @functools.cache
    def prepare(name):
        (label_format, images, labels), data = LABELED_SETS[name], shared_directory / "data"
        output = tmp_path_factory.mktemp(name)
        arguments = ["--format", label_format, "--images", data / images, "--labels", data / labels]
        result = east("prepare", *arguments, "-o", output)
        assert result.exit_code == 0, result.stderr
        return output

    return prepare


@pytest.fixture(scope="module")
def detect_set(east, shared_directory, tmp_path_factory):
    @functools.cache
    def detect(name):
        rows_file = tmp_path_factory.mktemp(name) / "rows.jsonl"
        result = east("detect", shared_directory / "data" / LABELED_SETS[name][1], "--engine", "onnx", "-o", rows_file)
        assert result.exit_code == 0, result.stderr
        return rows_file

    return detect


@pytest.mark.parametrize(
    ("name", "image_count", "stated_f"),
    [("icdar2015", 500, 0.834), ("funsd", 50, 0.871), ("mlt", 112, 0.829), ("born_digital", 103, 0.816)],
)
def test_small_reaches_its_stated_f_score(east, prepare_set, detect_set, name, image_count, stated_f):
    scores = json.loads(east("evaluate", prepare_set(name), "--results", detect_set(name), "--json").stdout)
    assert scores["images"] == image_count
    assert scores["f"] == pytest.approx(stated_f, abs=TOLERANCE)


def test_upright_photos_are_rarely_called_rotated(detect_set):
    rows = [json.loads(line) for line in detect_set("icdar2015").read_text().splitlines()]
    is_flipped = [math.cos(math.radians(box["angle"])) < -math.sqrt(0.5) for row in rows for box in row["detections"]]
    assert sum(row["rotation"] not in (0, None) for row in rows) <= 0.01 * len(rows)
    assert sum(is_flipped) <= 0.01 * len(is_flipped)


def test_large_keeps_its_f_score_on_a_sample(east, prepare_set):
    """The whole set would take over an hour on one core."""
    samples = sorted(Dataset.open(str(prepare_set("icdar2015"))), key=lambda sample: sample.id)[:300:56]
    write_dataset(samples, "sample")
    scores = json.loads(east("evaluate", "sample", "--model", "large", "--engine", "onnx", "--json").stdout)
    assert scores["f"] == pytest.approx(0.933, abs=0.03)  # one of the 23 words changes it by about 0.02
