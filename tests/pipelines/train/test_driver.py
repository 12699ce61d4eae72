"""`east train` on real Ray, MLflow and S3. A run takes about 20 s, so each one serves several tests."""

import json
import pickle
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
import psutil
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load, load_file

from east_core import Detector
from east_core.model.directory import Model
from east_core.model.weights import load_network
from pipelines.dataset import write_dataset
from pipelines.storage import Location
from pipelines.tracking.model_resolution import resolve_model
from pipelines.train.checkpoint import Checkpoint
from pipelines.train.recipe import load_recipe
from tests.support import EAST, ROOT, wait_until

STEPS = 160
TINY_RECIPE = f"""
network: {{backbone: test_efficientnet, widths: [16, 16, 16], drop_path: 0.2}}
pretrained: false
steps: {STEPS}
batch_size: 5
crop_size: 64
checkpoint_every: 20
log_every: 20
validation: {{every: 70, patience: null}}
"""


class FinishedRun(NamedTuple):
    arguments: list
    output: Path


@pytest.fixture(scope="module")
def finished_run(east, ray_cluster, rendered_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("train")
    (directory / "tiny.yaml").write_text(TINY_RECIPE)
    data = ["--data", rendered_dataset.location.uri, "--val", rendered_dataset.location.uri]
    arguments = ["train", str(directory / "tiny.yaml"), *data, "--workers", "2", "--device", "cpu"]
    result = east(*arguments, "-o", directory / "run", "--register", "tiny@champion")
    assert result.exit_code == 0, result.stderr
    assert result.stdout == f"{directory}/run/model\n"
    return FinishedRun(arguments, directory / "run")


def load_checkpoint(output):
    return Checkpoint.load(Location.parse(output))


def get_checkpoint_step(output):
    return load_checkpoint(output).step if (Location.parse(output) / "checkpoint.pt").exists() else 0


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def test_output_contains_recipe_and_onnx_model(finished_run, rendered_dataset):
    assert {path.name for path in finished_run.output.iterdir()} == {"checkpoint.pt", "model", "resolved-recipe.yaml"}
    assert load_recipe(str(finished_run.output / "resolved-recipe.yaml")) == load_recipe(finished_run.arguments[1])
    assert (finished_run.output / "model/model.onnx").exists()
    [page] = Detector(finished_run.output / "model", engine="onnx").detect(rendered_dataset.get_sample(0).image)
    assert page.width == 256


def test_mlflow_run_has_params_metrics_and_artifacts(finished_run, rendered_dataset, east):
    client, run_id = MlflowClient(), load_checkpoint(finished_run.output).run_id
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["network.backbone"] == "test_efficientnet"
    assert run.data.params["data.0.fingerprint"] == rendered_dataset.fingerprint
    assert {"loss/dice", "loss/iou", "val/precision", "crops_per_s", "data_wait_share"} < run.data.metrics.keys()
    assert [point.step for point in client.get_metric_history(run_id, "val/f")] == [70, 140, STEPS]
    first, *_, last = client.get_metric_history(run_id, "loss")
    assert last.value < 0.85 * first.value  # the ratio is about 0.7, depending on the CPU
    assert {artifact.path for artifact in client.list_artifacts(run_id)} >= {"crops.jpg", "validation.jpg", "model"}

    Path("page.jpg").write_bytes(rendered_dataset.get_sample(0).image)
    assert east("detect", "page.jpg", "--model", "models:/tiny@champion").exit_code == 0


def test_resume_after_driver_and_worker_kill_gives_identical_weights(finished_run, east, s3):
    with subprocess.Popen([EAST, *finished_run.arguments, "-o", s3]) as driver:
        wait_until(lambda: get_checkpoint_step(s3) or driver.poll() is not None, "a checkpoint", timeout_s=600)
        for process in [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    killed = load_checkpoint(s3)
    assert 0 < killed.step < STEPS

    def kill_worker():
        wait_until(lambda: get_checkpoint_step(s3) > killed.step, "the next checkpoint", timeout_s=600)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "RayTrainWorker" in "".join(process.cmdline()):
                    process.kill()
                    return

    with ThreadPoolExecutor(1) as pool:
        pool.submit(kill_worker)
        result = east(*finished_run.arguments, "-o", s3)
    assert result.exit_code == 0, result.stderr
    step_after_driver_kill, step_after_worker_kill = map(int, re.findall(r"Training from step (\d+)", result.stderr))
    assert killed.step == step_after_driver_kill < step_after_worker_kill < STEPS

    resumed, reference = load_checkpoint(s3), load_checkpoint(finished_run.output)
    assert are_weights_equal(resumed.trainer_state["network"], reference.trainer_state["network"])
    model = load((Location.parse(s3) / "model/model.safetensors").read_bytes())
    assert are_weights_equal(model, load_file(finished_run.output / "model/model.safetensors"))
    assert resumed.run_id == killed.run_id


def test_finished_run_is_not_trained_again(finished_run, east):
    before = (finished_run.output / "checkpoint.pt").read_bytes()
    result = east(*finished_run.arguments, "-o", finished_run.output)
    assert (result.exit_code, result.stdout) == (0, f"{finished_run.output}/model\n")
    assert (finished_run.output / "checkpoint.pt").read_bytes() == before


def test_repeated_command_keeps_and_registers_edited_model(finished_run, east):
    output = Path(shutil.copytree(finished_run.output, "run"))
    original_digest = Model.open(output / "model").digest
    config = output / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"threshold": 0.55}))
    graph = onnx.load(output / "model/model.onnx")
    graph.doc_string = "replaced by the user"
    onnx.save(graph, output / "model/model.onnx")
    edited_digest = Model.open(output / "model").digest

    for _ in range(2):
        result = east(*finished_run.arguments, "-o", output, "--register", "tiny@edited")
        assert "Registered as models:/tiny/2" in result.stderr
    assert Model.open(output / "model").digest == edited_digest
    assert Model.open(resolve_model("models:/tiny@edited")).digest == edited_digest
    shutil.copytree(MlflowClient().get_model_version("tiny", "1").source.removeprefix("file://"), "first")
    assert Model.open("first").digest == original_digest


def test_repeated_command_completes_interrupted_model(finished_run, east):
    output = Path(shutil.copytree(finished_run.output, "run"))
    (output / "model/model.safetensors").unlink()
    assert east(*finished_run.arguments, "-o", output).exit_code == 0
    assert Model.open(output / "model").network_digest == Model.open(finished_run.output / "model").network_digest


def test_resume_with_different_recipe_or_dataset_is_rejected(finished_run, east, rendered_dataset):
    result = east(*finished_run.arguments, "--set", "optimiser.learning_rate=0.1", "-o", finished_run.output)
    assert result.exit_code == 1
    assert "optimiser.learning_rate was 0.002 and is now 0.1" in result.stderr

    other = write_dataset([rendered_dataset.get_sample(0)], "other")
    result = east(*finished_run.arguments, "--data", "other", "-o", finished_run.output)
    assert (
        f"--data was {rendered_dataset.fingerprint} and is now {rendered_dataset.fingerprint}, {other.fingerprint}"
        in result.stderr
    )


def test_early_stopping_keeps_start_model_if_no_step_improves(east, ray_cluster, rendered_dataset):
    shutil.copytree(ROOT / "tests/fixtures/format_v1/run", "run")
    shutil.copytree(ROOT / "tests/fixtures/format_v1/model", "run/model")
    Path("run/model/notes.txt").write_text("user data")
    settings = ["batch_size=2", "crop_size=64", "optimiser.learning_rate=0.05", "validation={every: 3, patience: 2}"]
    arguments = [
        "--data",
        rendered_dataset.location,
        "--val",
        rendered_dataset.location,
        *(f"--set={text}" for text in settings),
    ]
    assert "contains another run" in east("train", "finetune", *arguments, "-o", "run").stderr

    result = east("train", "finetune", *arguments, "-o", "run", "--overwrite", "--device", "cpu")
    assert result.exit_code == 0, result.stderr
    assert list(load_checkpoint("run").scores) == [0, 3, 6]
    assert "The model is unchanged" in result.stderr
    assert are_weights_equal(load_file("run/model/model.safetensors"), load_network(Model.open("small")).state_dict())
    assert Path("run/model/notes.txt").exists()


def test_non_finite_loss_stops_run_and_keeps_valid_checkpoint(east, ray_cluster, rendered_dataset):
    sample = rendered_dataset.get_sample(0)
    write_dataset([sample, replace(sample, id="truncated.jpg", image=sample.image[:20])], "data")
    Path("tiny.yaml").write_text(TINY_RECIPE)
    settings = ["--set=optimiser.learning_rate=1e30", "--set=checkpoint_every=1", "--device=cpu"]
    result = east("train", "tiny.yaml", "--data", "data", *settings, "-o", "run")
    assert result.exit_code == 1
    assert result.stderr.count("Training from step") == result.stderr.count("Skipping truncated.jpg") == 1
    step, images = re.search(r"east: the \w+ of step (\d+) is not finite, on (.*?);", result.stderr).groups()
    assert sample.id in images
    assert load_checkpoint("run").step == int(step) - 1
    assert all(tensor.isfinite().all() for tensor in load_checkpoint("run").trainer_state["network"].values())
    assert are_weights_equal(
        load_file("run/model-so-far/model.safetensors"), load_checkpoint("run").trainer_state["average"]
    )
    assert MlflowClient().get_run(load_checkpoint("run").run_id).info.status == "FAILED"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "gpu", "--workers", "20", "--set", "batch_size=20"], "decrease --workers, or use --device cpu"),
        (["--device", "cpu", "--cpus-per-worker", "9999"], "decrease --workers or --cpus-per-worker"),
        (["--workers", "17"], "--workers (17) exceeds batch_size (16)"),
        (["--register", "team/forms"], "expected NAME or NAME@ALIAS"),
        (["--register", "forms@latest"], "expected NAME or NAME@ALIAS"),
        (["--val", "nowhere"], "no such dataset"),
        (["--set", "start=medium"], "no such model"),
    ],
)
def test_invalid_request_fails_before_writing_output(east, ray_cluster, rendered_dataset, arguments, message):
    result = east("train", "finetune", "--data", rendered_dataset.location, *arguments, "-o", "run")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not Path("run").exists()


class CodeExecutingPickle:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_newer_corrupt_or_code_executing_checkpoint_is_rejected(finished_run, east):
    replace(load_checkpoint(finished_run.output), format_version=99).save(Location.parse("run"))
    assert "format version 99" in east(*finished_run.arguments, "-o", "run").stderr

    for content in (
        (finished_run.output / "checkpoint.pt").read_bytes()[:5000],
        b"",
        pickle.dumps(CodeExecutingPickle(), protocol=2),
    ):
        Path("run/checkpoint.pt").write_bytes(content)
        assert "is corrupt" in east(*finished_run.arguments, "-o", "run").stderr
    assert not Path("ran").exists()
