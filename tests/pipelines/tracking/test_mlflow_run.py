import dataclasses
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

from east_core.errors import EastError
from east_core.model.directory import Model
from pipelines.tracking import mlflow_run
from pipelines.tracking.mlflow_run import MlflowRun

pytestmark = pytest.mark.slow


def get_stored_run(run):
    return MlflowClient().get_run(run.id)


def test_run_resumes_after_restart():
    with pytest.raises(KeyboardInterrupt), MlflowRun.start("test", "first") as run:  # noqa: PT012
        run.log_params({"optimizer": {"rate": 0.1}, "workers": 2})
        run.log_metrics({"loss": 2.0}, step=1)
        raise KeyboardInterrupt
    assert get_stored_run(run).info.status == "KILLED"

    with pickle.loads(pickle.dumps(MlflowRun.start("test", "again", run.id))) as resumed:
        assert get_stored_run(run).info.status == "RUNNING"
        resumed.log_params({"workers": 1, "seed": 3})
        resumed.log_metrics({"loss": np.float32(1.0)}, step=2)
        resumed.log_image(np.zeros((8, 8, 3), np.uint8), "crops")
    assert get_stored_run(run).info.status == "FINISHED"
    assert get_stored_run(run).data.params == {"optimizer.rate": "0.1", "workers": "2", "seed": "3"}
    assert [(point.step, point.value) for point in MlflowClient().get_metric_history(run.id, "loss")] == [
        (1, 2),
        (2, 1),
    ]
    assert [artifact.path for artifact in MlflowClient().list_artifacts(run.id)] == ["crops.png"]
    assert not any(Path.cwd().iterdir())


def test_deleted_or_unknown_run_id_starts_a_new_run():
    deleted = MlflowRun.start("test", "deleted")
    MlflowClient().delete_run(deleted.id)
    for run_id in (deleted.id, "0" * 32):
        assert get_stored_run(MlflowRun.start("test", "new", run_id)).info.run_id != run_id


def test_secrets_are_not_logged():
    run = MlflowRun.start("test", "secrets")
    urls = ["postgresql://me:hunter2@db/x", "https://host/a?X-Amz-Signature=hunter2&page=2"]
    run.log_params({"serve": {"api_key": "hunter2"}, "HF_TOKEN": "hunter2", "urls": urls, "tokenizer": "kept"})
    assert "hunter2" not in str(get_stored_run(run).data.params)
    assert get_stored_run(run).data.params["tokenizer"] == "kept"


def test_default_store_is_in_the_working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "50% off? #1 請求"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run = MlflowRun.start("test", "here")
    monkeypatch.chdir(tmp_path)
    run.log_image(np.zeros((8, 8, 3), np.uint8), "a.jpg")
    assert mlflow_run.is_local_store()
    assert list(tmp_path.iterdir()) == [directory]
    assert sorted(file.name for file in directory.rglob("*") if file.is_file()) == ["a.jpg", "mlflow.db"]


def test_unreachable_server_fails_start_but_not_logging(free_port, monkeypatch, capsys):
    unreachable_uri = f"http://me:hunter2@127.0.0.1:{free_port}"
    run = dataclasses.replace(MlflowRun.start("test", "orphan"), _tracking_uri=unreachable_uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", unreachable_uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert not mlflow_run.is_local_store()
    with pytest.raises(EastError, match="cannot connect; check MLFLOW_TRACKING_URI") as error_info:
        MlflowRun.start("test", "never")
    run.log_metrics({"loss": 1.0}, step=1)
    stderr = capsys.readouterr().err
    assert "Not logged" in stderr
    assert "hunter2" not in f"{error_info.value} {stderr} {run} {run!r}"


@pytest.mark.parametrize("failure", ["no credentials", "no SDK"])
def test_inaccessible_artifact_store_loses_only_artifacts(failure, monkeypatch, capsys):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"])  # bypasses MLflow's cached client
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    monkeypatch.delattr("google.cloud.storage", raising=False)
    artifact_root = "s3://east/artifacts" if failure == "no credentials" else "gs://east/artifacts"
    MlflowClient().create_experiment(failure, artifact_root)
    run = MlflowRun.start(failure, "run")
    run.log_image(np.zeros((8, 8, 3), np.uint8), "crops")
    assert f"Not logged: cannot access MLflow's artifacts at {artifact_root}" in capsys.readouterr().err
    for operation in (run.check_artifact_store, lambda: run.log_model(Model.open("small"))):
        with pytest.raises(EastError, match=artifact_root):
            operation()
