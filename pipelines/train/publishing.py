"""Write, log and register the model of a finished run."""

from pathlib import Path
from tempfile import TemporaryDirectory

from east_core.errors import EastError
from east_core.model.directory import CONFIG_FILE, WEIGHTS_FILE, Model
from east_core.model.export import export_onnx
from pipelines.dataset import Dataset
from pipelines.progress import print_message
from pipelines.storage import Location
from pipelines.storage.model_outputs import check_model_output
from pipelines.tracking.mlflow_run import MlflowRun
from pipelines.tracking.model_resolution import resolve_model
from pipelines.train.checkpoint import Checkpoint
from pipelines.train.run_directory import MODEL_DIRECTORY, delete_temporary_files
from pipelines.train.validation import draw_validation_example


def publish_model(
    checkpoint: Checkpoint, output: Location, run: MlflowRun, val_dataset: Dataset | None, register: str | None
) -> Location:
    """Write the model to `output` unless it is there, then log it to `run` and register it as `register`.

    An existing model is never replaced, since the user may have edited its thresholds or quantized its graph. It is
    logged and registered in its current state. If this function is interrupted, calling it again completes it.

    Returns:
        The model's directory.
    """
    location = output / MODEL_DIRECTORY
    is_new = not all((location / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE))
    if is_new:
        check_model_output(location, overwrite=True)
        _write_model(checkpoint, location)
        _report_best_score(checkpoint, run)
    model = Model.open(resolve_model(location.uri))
    if is_new and val_dataset:
        run.log_image(draw_validation_example(str(model.path), val_dataset), "validation.jpg")
    delete_temporary_files(output)
    try:
        artifact_name = run.log_model(model)
    except EastError as error:
        if register:
            raise EastError(f"the model is in {location}, but is not registered: {error}") from error
        print_message(f"Not logged: {error}")
    if register:
        print_message(f"Registered as {run.register_model(register, artifact_name)}")
    return location


def _write_model(checkpoint: Checkpoint, location: Location) -> None:
    with TemporaryDirectory() as directory:
        checkpoint.write_model(Path(directory))
        try:
            export_onnx(Path(directory))
        except EastError as error:  # the model is still usable with the torch engine
            print_message(f"The model has no graph: {error}")
        # The weights are written last, so that their presence marks the model as complete.
        for file in sorted(Path(directory).iterdir(), key=lambda file: file.name == WEIGHTS_FILE):
            (location / file.name).write_bytes(file.read_bytes())


def _report_best_score(checkpoint: Checkpoint, run: MlflowRun) -> None:
    if checkpoint.scores:
        step, score = checkpoint.best_step, checkpoint.scores[checkpoint.best_step]
        run.log_metrics({"best/f": score, "best/step": step}, checkpoint.step)
        origin = f"that of step {step:,}" if step else "unchanged, as no step improved on it"
        print_message(f"The model is {origin}: F {score:.4f}")
