"""`east batch` on Ray."""

import io
import json
import shutil

import mlflow
import numpy as np
import pytest
from PIL import Image, ImageOps

from east_core import Detector
from east_core.detection.result_schema import RESULT_SCHEMA, rows_to_table
from east_core.devices import has_gpu
from east_core.model.directory import Model
from pipelines.storage import Location
from tests.support.batch import (
    list_file_names,
    make_tar,
    make_word_image,
    make_word_images,
    read_rows,
    read_summary,
    write_files,
)
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

pytestmark = pytest.mark.slow


def test_edge_cases_on_s3_match_detect(east, ray_cluster, shared_directory, s3):
    cases, options = shared_directory / "cases", ["--scale", 0.3]  # test_cases.py runs them at the defaults
    Location.parse(f"{s3}/in").upload(cases)
    result = east("batch", f"{s3}/in", "-o", f"{s3}/out", *options)
    assert result.exit_code == 0, result.stderr

    detected = rows_to_table(map(json.loads, east("detect", cases, *options).stdout.splitlines())).to_pylist()
    assert any(row["detections"] for row in detected)
    expected = [row | {"uri": row["uri"].replace(str(cases), f"{s3}/in")} for row in detected]
    assert read_rows(f"{s3}/out") == sorted(expected, key=lambda row: (row["uri"], row["page"] or 0))
    counts = read_summary(f"{s3}/out")["counts"]
    assert (counts["files"], counts["skipped"]) == (len(json.loads((cases / "expected.json").read_text())), 1)


def test_sample_then_full_run_then_noop_rerun(east, ray_cluster, s3):
    source = write_files(f"{s3}/in", make_word_images(20) | {"bad.png": b"?", "notes.txt": b"?"})
    model, output_uri = f"{s3}/model", f"{s3}/out"
    Location.parse(model).upload(Model.open("small").path)
    command = ("batch", source, "-o", output_uri, "--model", model, "--crops", "--crop-height", 32, "--workers", 1)

    sample = east(*command, "--limit", 5)
    assert "Estimate for the whole job" in sample.stderr
    assert len(read_rows(output_uri)) == 5
    assert read_summary(output_uri)["estimate"]["pages"] == pytest.approx(20, abs=3.5)
    assert "_SUCCESS" not in list_file_names(output_uri)

    write_files(source, {"a.tar": make_tar(make_word_images(2))})
    assert east(*command).exit_code == 0
    rows, summary = read_rows(output_uri), read_summary(output_uri)
    assert list(rows[0]) == RESULT_SCHEMA.names
    assert Image.open(io.BytesIO(rows[0]["detections"][0]["crop"])).height == 32
    assert summary["counts"] == {"files": 23, "pages": 22, "detections": 22, "errors": 1, "skipped": 1}
    assert summary["errors_by_code"] == {"unsupported_format": 1}
    assert summary["settings"]["model_hash"] == Model.open("small").digest
    run = mlflow.MlflowClient().get_run(summary["last_run"]["mlflow_run"])
    assert (run.info.status, run.data.params["crop_height"], run.data.metrics["pages"]) == ("FINISHED", "32", 22)
    assert run.data.metrics["pages_per_s"] > 0

    assert "Processed 0 pages" in east(*command).stderr
    assert read_rows(output_uri) == rows
    assert "_SUCCESS" in list_file_names(output_uri)

    write_files(source, {"000.png": make_word_image(30)})
    (Location.parse(source) / "001.png").delete()
    messages = east(*command).stderr
    assert "Replaced the rows of 1 file that changed" in messages
    assert "Retained the rows of 1 file gone from the inputs; --prune" in messages
    assert read_summary(output_uri)["input_changes"] == {"changed": 1, "gone": 1, "pruned": 0, "unverified": 0}
    assert "Removed the rows of 1 file" in east(*command, "--prune").stderr
    assert [row["width"] for row in read_rows(output_uri)[:2]] == [190, 162]

    other_model = shutil.copytree(Model.open("small").path, "other")
    (Location.parse(other_model) / "model.onnx").delete()
    rejected = east(*command, "--model", other_model, "--dpi", 300)
    assert (rejected.exit_code, rejected.stderr.count("\n")) == (1, 1)
    assert "model_hash was" in rejected.stderr
    assert "dpi was null and is now 300.0" in rejected.stderr
    assert "_SUCCESS" in list_file_names(output_uri)


def test_invalid_credentials_stop_job_and_next_run_retries(east, east_process, ray_cluster, s3, tmp_path):
    write_files(s3, {f"{number}.png": make_word_image(0) for number in range(300)})
    (tmp_path / "files.txt").write_text("".join(f"{s3}/{number}.png\n" for number in range(301)))
    command = ("batch", tmp_path / "files.txt", "-o", tmp_path / "out", "--part-files", 20)

    result = east_process(*command, env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert result.exit_code == 1
    assert "access denied; check the credentials" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert "_SUCCESS" not in list_file_names(tmp_path / "out")
    rows = read_rows(tmp_path / "out")
    assert {row["error_code"] for row in rows} == {"forbidden"}
    assert len(rows) < 150

    assert east(*command).exit_code == 0
    summary = read_summary(tmp_path / "out")
    assert (summary["counts"]["pages"], summary["errors_by_code"]) == (300, {"not_found": 1})


def test_job_with_only_errors_fails_without_keep_going(east, ray_cluster, tmp_path):
    command = ("batch", write_files(tmp_path / "in", {"a.png": b""}), "-o", tmp_path / "out")
    result = east(*command)
    assert result.exit_code == 1
    assert f"1 of 1 files failed, such as {tmp_path}/in/a.png" in result.stderr
    assert east(*command, "--keep-going").exit_code == 0
    assert "_SUCCESS" in list_file_names(tmp_path / "out")


@pytest.mark.skipif(has_gpu(), reason="requires a machine without a GPU")
def test_unavailable_gpu_is_rejected(east, ray_cluster, tmp_path):
    source = write_files(tmp_path / "in", make_word_images(1))
    result = east("batch", source, "-o", tmp_path / "out", "--gpus-per-worker", 0.5)
    assert result.exit_code == 1
    assert "0.5 GPUs" in result.stderr


def test_warnings_are_counted_and_a_recognizer_exception_is_one_error_row(east, ray_cluster, tmp_path):
    page = RenderedPage(640, 200).fill(24).image
    images = {"a.png": page, "b.png": page, "dark.png": ImageOps.invert(page)}
    files = {name: encode_pil_image(image, "PNG") for name, image in images.items()}
    recognizer = "tests.support.batch:UnreliableRecognizer"
    result = east("batch", write_files(tmp_path / "in", files), "-o", tmp_path / "out", "--recognizer", recognizer)
    assert result.exit_code == 0, result.stderr
    assert [row["error_code"] for row in read_rows(tmp_path / "out")] == [None, None, "recognizer_failed"]
    assert read_summary(tmp_path / "out")["warnings_by_code"] == {"low_text_score": 2}
    assert "whose text may be wrong: 2 low_text_score" in result.stderr


@pytest.mark.gpu
def test_gpu_detections_match_cpu(east, ray_cluster, tmp_path):
    files = {
        f"{seed:03}.jpg": encode_pil_image(RenderedPage(1280, 720, seed).fill(32).image, "JPEG") for seed in range(200)
    }
    assert east("batch", write_files(tmp_path / "in", files), "-o", tmp_path / "out").exit_code == 0
    assert read_summary(tmp_path / "out")["engine"] == "torch"
    detector = Detector(engine="onnx")
    for row, data in zip(read_rows(tmp_path / "out"), files.values(), strict=True):
        predicted = np.array([detection["quad"] for detection in row["detections"]], np.float32)
        assert compute_f_score(predicted, detector.detect(data)[0].quads) > 0.95
