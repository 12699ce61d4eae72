"""What release 0.1.0 (commit 02159f1) stored opens in this version.

That release wrote the files in `fixtures/format_v1` from rendered images. Never write them again with a later one.
Release 0.2.0 (commit 2dbcb1e) wrote `fixtures/format_v2`, which `pipelines/batch/test_migration.py` resumes.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from east_core import Detector
from east_core.detection.result_schema import RESULT_SCHEMA
from east_core.imaging.decoding import decode_image
from east_core.model.directory import Model
from east_core.model.onnx_session import INPUT_NAME, open_session
from east_core.model.weights import load_network
from pipelines.dataset import Dataset
from pipelines.storage import Location
from tests.support import ROOT
from tests.support.batch import list_part_names, read_rows, read_summary
from tests.support.object_stores import BUCKET

FIXTURES = ROOT / "tests/fixtures/format_v1"


def test_dataset_opens_with_its_images_labels_and_fingerprint():
    dataset = Dataset.open(FIXTURES / "dataset")
    samples = list(dataset)
    assert dataset.fingerprint == "d1d81358e5c91258"
    assert [(sample.id, len(sample.quads)) for sample in samples] == [
        ("page_0.jpg", 0),
        ("sign_1.jpg", 1),
        ("screen_2.jpg", 6),
    ]
    assert samples[1].texts == ["Iilor"]
    assert samples[2].quads.sum() == pytest.approx(4380.8, abs=0.01)
    assert [decode_image(sample.image).shape for sample in samples] == [(192, 192, 3)] * 3


def test_model_keeps_its_digest_and_its_output_maps():
    model, expected = Model.open(FIXTURES / "model"), np.load(FIXTURES / "model_maps.npy")
    assert model.digest == "942c6131384528cad0bc899f9a84b8f8e2e3a78a4f9424adb5d2f14d6ec0a300"
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    with torch.inference_mode():
        torch_maps = load_network(model)(torch.from_numpy(pixels).permute(0, 3, 1, 2).float()).numpy()
    [onnx_maps] = open_session(model.path / "model.onnx", 1).run(None, {INPUT_NAME: pixels})
    np.testing.assert_allclose(torch_maps, expected, atol=1e-4)
    np.testing.assert_allclose(onnx_maps, expected, atol=1e-4)


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_model_runs_in_detector(engine):
    [page] = Detector(FIXTURES / "model", engine=engine).detect(FIXTURES / "batch_inputs/1.png")
    assert (page.width, page.height, page.error) == (161, 64, None)


def test_unfinished_checkpoint_resumes_with_its_original_command(east, ray_cluster):
    for name in ("dataset", "model", "run"):
        shutil.copytree(FIXTURES / name, name)
    overrides = [f"--set={setting}" for setting in ("start=model", "steps=40", "batch_size=2", "crop_size=64")]
    result = east("train", "finetune", "--data", "dataset", *overrides, "--device", "cpu", "-o", "run")
    assert result.exit_code == 0, result.stderr
    assert "from step 25 " in result.stderr
    assert Model.open(Path("run/model")).config.network == Model.open(Path("model")).config.network


def test_unfinished_batch_output_resumes_without_repeating_its_files(east, ray_cluster, s3_server):
    root = Location.parse(f"s3://{BUCKET}/format-v1")  # the stored rows and plans contain this URI
    for path in FIXTURES.glob("batch_*/**/*.*"):
        (root / str(path.relative_to(FIXTURES))).write_bytes(path.read_bytes())
    stored_rows = [row for part in FIXTURES.glob("batch_output/part-*") for row in pq.read_table(part).to_pylist()]
    assert len(stored_rows) == 4

    output = root / "batch_output"
    result = east("batch", root / "batch_inputs", "-o", output)
    assert result.exit_code == 0, result.stderr
    rows = {row["uri"]: row for row in read_rows(output)}
    assert [row["uri"] for row in read_rows(output)] == [f"{root}/batch_inputs/{index}.png" for index in range(6)]
    assert read_summary(output)["last_run"]["run_pages"] == 2
    for stored in stored_rows:
        [expected], [actual] = stored["detections"], rows[stored["uri"]]["detections"]
        assert expected.items() <= actual.items()
    for name in list_part_names(output):
        assert pq.read_schema((output / name).open()).equals(RESULT_SCHEMA)
