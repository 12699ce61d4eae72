from pathlib import Path

import pytest
from mlflow import MlflowClient

from east_core.errors import EastError
from east_core.model.directory import BUNDLED_MODELS, Model
from pipelines.storage import Location
from pipelines.tracking.mlflow_run import MlflowRun
from pipelines.tracking.model_resolution import pin_model, resolve_model
from tests.support.object_stores import BUCKET


@pytest.fixture(autouse=True)
def _isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def get_digest(spec):
    return Model.open(resolve_model(spec)).digest


def test_bundled_names_and_local_directories_are_not_copied():
    assert resolve_model("large") == pin_model("large") == "large"
    assert resolve_model("runs/model") == "runs/model"
    assert pin_model("runs/model") == str(Path.cwd() / "runs/model")


def test_model_in_bucket_is_cached_until_it_changes(s3):
    with pytest.raises(EastError, match="not a model directory"):
        resolve_model(s3)
    Location.parse(s3).upload(BUNDLED_MODELS["small"])
    assert get_digest(s3) == get_digest("small")
    assert resolve_model(s3) == resolve_model(f"{s3}/")
    (Location.parse(s3) / "model.onnx").delete()
    Location.parse(s3).upload(BUNDLED_MODELS["large"])
    assert get_digest(s3) == get_digest("large")


@pytest.mark.slow
def test_alias_follows_the_registry_and_pinned_version_does_not():
    def register_bundled_model(name):
        run = MlflowRun.start("test", name)
        artifact_name = run.log_model(Model.open(name))
        uri = run.register_model("receipts@champion", artifact_name)
        assert run.register_model("receipts", artifact_name) == uri
        return uri

    first_uri = register_bundled_model("small")
    assert pin_model("models:/receipts@champion") == first_uri
    register_bundled_model("large")
    assert get_digest(first_uri) == get_digest("small")
    assert get_digest("models:/receipts@champion") == get_digest("models:/receipts/latest") == get_digest("large")


@pytest.mark.parametrize("spec", ["models:/absent@champion", "models:/absent/1", "models:/absent", "models:/a/b/c"])
@pytest.mark.slow
def test_unknown_registry_model_is_named_in_the_error(spec):
    with pytest.raises(EastError, match=spec):
        resolve_model(spec)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_model_is_registered_in_an_artifact_root_in_a_bucket(scheme, start_object_store):
    start_object_store(scheme)
    MlflowClient().create_experiment(scheme, f"{scheme}://{BUCKET}/artifacts")
    run = MlflowRun.start(scheme, "run")
    run.check_artifact_store()
    assert get_digest(run.register_model(scheme, run.log_model(Model.open("small")))) == get_digest("small")
