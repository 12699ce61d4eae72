import base64
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import mlflow.pyfunc
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from east_core import Detector
from east_core.model.directory import BUNDLED_MODELS, Model
from pipelines.tracking.mlflow_run import MlflowRun
from pipelines.tracking.model_resolution import resolve_model
from pipelines.tracking.pyfunc_model import DETECTION_REQUIREMENTS, save_pyfunc_model
from tests.support import BIN, ROOT, wait_until
from tests.support.pages import RenderedPage, encode_pil_image

IMAGE = encode_pil_image(RenderedPage(300, 100).fill(22).image, "PNG")


@pytest.fixture(scope="module")
def model_uri():
    run = MlflowRun.start("test", "pyfunc")
    run.register_model("words@champion", run.log_model(Model.open("small")))
    return "models:/words@champion"


@pytest.mark.slow
def test_loaded_model_predicts_the_rows_of_the_python_api(model_uri):
    model, detector = mlflow.pyfunc.load_model(model_uri), Detector()
    files = pd.DataFrame({"image": [IMAGE, b"not an image"]}, index=[7, 3])
    for params in {}, {"lines": True, "threshold": 0.5}:
        expected = {index: list(detector.rows(data, **params)) for index, data in files.image.items()}
        assert model.predict(files, params=params).pages.to_dict() == expected
        assert expected[7][0]["detections"]
    assert expected[3][0]["error_code"] == "unsupported_format"


@pytest.mark.slow
def test_results_have_every_field_of_the_struct_that_spark_udf_infers(model_uri):
    model = mlflow.pyfunc.load_model(model_uri)
    result = model.predict({"image": [IMAGE, b"not an image"]})
    assert model.metadata.signature.outputs.input_names() == list(result) == ["pages", "box_count"]
    [page], [error_page] = result.pages
    assert result.box_count.tolist() == [len(page["detections"]), 0]
    row_fields = model.metadata.signature.outputs.to_dict()[0]["items"]["properties"]
    assert row_fields.keys() == page.keys() == error_page.keys()
    assert row_fields["detections"]["items"]["properties"].keys() == page["detections"][0].keys()


@pytest.mark.slow
def test_path_is_not_opened(model_uri):
    Path("page.png").write_bytes(IMAGE)
    with pytest.raises((MlflowException, TypeError)):
        mlflow.pyfunc.load_model(model_uri).predict(pd.DataFrame({"image": [str(Path("page.png").absolute())]}))


@pytest.mark.slow
def test_mlflow_serves_the_model(model_uri, free_port):
    command = [BIN / "mlflow", "models", "serve", "-m", model_uri, "--env-manager=local", f"--port={free_port}"]
    server = psutil.Popen(command, env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"})
    request = {"dataframe_records": [{"image": base64.b64encode(IMAGE).decode()}]}

    def try_request():
        assert server.poll() is None
        try:
            return httpx.post(f"http://127.0.0.1:{free_port}/invocations", json=request, timeout=180)
        except httpx.ConnectError:
            return None

    try:
        response = wait_until(try_request, "mlflow models serve")
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()
    assert response.json()["predictions"][0]["pages"] == list(Detector().rows(IMAGE))


@pytest.mark.slow
def test_saved_model_has_no_pickle_or_other_file_and_loads_without_east(tmp_path):
    shutil.copytree(BUNDLED_MODELS["small"], "model")
    for name in ("model/notes.txt", "pyproject.toml", "uv.lock"):
        Path(name).write_text("")
    save_pyfunc_model(Model.open("model"), tmp_path)
    assert {path.name for path in tmp_path.rglob("*.*")} == {
        *("config.json", "model.safetensors", "model.onnx", "east_core.zip", "east_pyfunc_loader.py"),
        *("conda.yaml", "python_env.yaml", "requirements.txt"),
    }
    script = f"""
import sys, pathlib, mlflow.pyfunc
sys.path[:] = [entry for entry in sys.path if not pathlib.Path(entry, "east_core").exists()]
mlflow.pyfunc.load_model({str(tmp_path)!r})
print(sys.modules["east_core"].__file__, {{"pipelines", "torch", "ray"}} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert re.fullmatch(r".*/east-\w+/east_core/__init__.py set\(\)\n", output)


def test_requirements_are_those_of_east_lite_without_the_command_line():
    dependencies = tomllib.loads((ROOT / "packaging/lite/pyproject.toml").read_text())["project"]["dependencies"]
    unused = {"rich", "typer", "lxml", "python-bidi"}  # the last two write documents
    assert {re.match(r"[\w-]+", line)[0] for line in dependencies} - unused == set(DETECTION_REQUIREMENTS)


@pytest.mark.slow
def test_version_without_an_mlmodel_file_loads_in_east(tmp_path, monkeypatch):
    """Version 0.1 registered the plain model directory."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    client, run = MlflowClient(), MlflowRun.start("test", "plain")
    client.log_artifacts(run.id, str(BUNDLED_MODELS["small"]), "model")
    assert Model.open(resolve_model(run.register_model("plain", "model"))).digest == Model.open("small").digest
