import shutil
from pathlib import Path

import pytest

from east_core import Detector
from east_core.datasets.synth import render_sample
from east_core.evaluation import score_detector
from east_core.model.directory import BUNDLED_MODELS
from east_core.quantization import calibration, convert, gating
from pipelines.dataset import write_dataset
from pipelines.export import export
from pipelines.tracking.model_resolution import resolve_model


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    samples = (render_sample(seed, size=320) for seed in range(200, 220))
    return write_dataset(samples, tmp_path_factory.mktemp("data") / "rendered")


@pytest.fixture(autouse=True)
def _shorten_calibration(monkeypatch):
    monkeypatch.setattr(calibration, "RENDERED_IMAGE_COUNT", 3)
    monkeypatch.setattr(gating, "_TRAINING_STEPS", 400)


@pytest.mark.slow
def test_int8_export_validates_and_writes_in_place(dataset):
    model_directory = shutil.copytree(BUNDLED_MODELS["small"], "model", ignore=shutil.ignore_patterns("*.onnx"))
    report = export(model_directory, model_directory, int8=True, data=dataset.location, max_drop=0.03)
    assert report.image_count == 10
    assert report.float32.ground_truth_count > 100
    assert Path(model_directory, "model.onnx").stat().st_size < 2e6
    assert score_detector(Detector(model_directory, engine="onnx", threads=1), dataset).f > 0.8


@pytest.mark.slow
def test_inaccurate_int8_graph_is_rejected_without_output(east, monkeypatch):
    monkeypatch.setattr(convert, "MAX_WEIGHT_MAGNITUDE", 1)
    result = east("export", "small", "--int8", "--images", 2, "-o", "out")
    assert result.exit_code == 1
    assert "int8 graph rejected: F is 0." in result.stderr
    assert not Path("out").exists()


def test_export_to_s3_requires_overwrite_to_replace_model(east, s3, dataset):
    assert east("export", "small", "-o", s3).stdout == f"{s3}: float graph\n"
    assert score_detector(Detector(resolve_model(s3), engine="onnx", threads=1), [dataset.get_sample(0)]).f > 0.8
    result = east("export", "large", "-o", s3)
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr


def test_data_without_int8_is_usage_error(east):
    assert east("export", "small", "--data", "data", "-o", "out").exit_code == 2
