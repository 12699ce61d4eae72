import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from east_core import Detector
from east_core.datasets.synth import Kind, render_sample
from east_core.datasets.synth.assets import build_assets
from east_core.imaging.decoding import decode_image
from east_core.model.directory import BUNDLED_MODELS
from east_core.model.orientation_network import OrientationNetwork, save_orientation_network
from pipelines.dataset import write_dataset
from tests.support.fonts import get_bundled_font
from tests.support.labels import make_sample


@pytest.fixture(scope="module")
def samples():
    assets = build_assets([get_bundled_font("DejaVuSans.ttf")], word_lists=[["Total", "Date", "Table"]])
    return [render_sample(seed, assets, 256, [Kind.PROSE]) for seed in range(20)]


def parse_rotation_accuracies(output):
    return tuple(map(float, re.search(r"rotation (\S+) \(previously (\S+)\)", output).groups()))


@pytest.mark.slow
def test_classifier_trained_from_scratch_is_used_by_detector(east, samples):
    write_dataset(samples[:10], "first")
    write_dataset(samples[10:], "second")
    flags = "--data", "first", "--data", "second", "--batch-size", 32

    result = east("train-orientation", *flags, "--steps", 60, "-o", "model")

    assert result.exit_code == 0, result.stderr
    assert parse_rotation_accuracies(result.stdout)[0] > 0.75
    assert "will not report: cyrillic, greek" in result.stderr
    pixels, detector = decode_image(samples[0].image), Detector("model", threads=1)
    assert [detector.detect(np.rot90(pixels, -turns))[0].rotation for turns in (0, 2)] == [0, 180]
    arabic = render_sample(1, build_assets(word_lists=[["مرحبا", "العالم"]]), 384, [Kind.PROSE]).image
    assert Detector(threads=1).detect(arabic)[0].script == "arabic" != detector.detect(arabic)[0].script


@pytest.mark.slow
def test_fine_tuning_starts_from_current_classifier(east, samples):
    write_dataset(samples, "data")
    result = east("train-orientation", "--data", "data", "--fine-tune", "--steps", 2, "-o", "model")
    trained, previous = parse_rotation_accuracies(result.stdout)
    assert trained == pytest.approx(previous, abs=0.1)
    assert previous > 0.9


@pytest.mark.slow
def test_export_keeps_classifier_and_removes_that_of_replaced_model(east):
    shutil.copytree(BUNDLED_MODELS["small"], "model")
    save_orientation_network(OrientationNetwork(), Path("model"))

    assert east("export", "model", "-o", "exported").exit_code == 0
    assert Path("exported/orientation.onnx").read_bytes() == Path("model/orientation.onnx").read_bytes()
    assert east("export", "small", "-o", "exported", "--overwrite").exit_code == 0
    assert not list(Path("exported").glob("orientation.*"))


def test_dataset_without_words_is_rejected(east):
    write_dataset([make_sample(name, []) for name in "ab"], "data")
    assert "at least 2 images with words" in east("train-orientation", "--data", "data", "-o", "model").stderr
    assert not Path("model").exists()
