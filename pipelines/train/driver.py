"""The driver of a training run: validate the request, run the workers, and publish the model."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ray.train import FailureConfig, RunConfig, TrainingFailedError
from ray.train.torch import TorchTrainer

from east_core.errors import EastError
from pipelines.dataset import Dataset
from pipelines.progress import print_message, show_progress
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.ray_runtime.resources import Cluster
from pipelines.storage import Location
from pipelines.storage.arrow_file_system import get_arrow_file_system
from pipelines.tracking import mlflow_run
from pipelines.train import run_directory
from pipelines.train.checkpoint import Checkpoint
from pipelines.train.data_sources import build_sampler, open_sources, render_preview
from pipelines.train.event_queue import open_event_queue
from pipelines.train.publishing import publish_model
from pipelines.train.recipe import Recipe, RecipeRequest
from pipelines.train.rendezvous import FileRendezvousConfig
from pipelines.train.sampler import CropSampler
from pipelines.train.scaling import plan_resources
from pipelines.train.settings import WorkerSettings
from pipelines.train.worker import TrainWorkerConfig, train_loop_per_worker

EXPERIMENT_NAME = "east-train"
LOGGED_CROP_COUNT = 9


def run_training(
    request: RecipeRequest,
    data: Sequence[str],
    output: Location,
    *,
    val: str | None = None,
    workers: WorkerSettings,
    register: str | None = None,
    overwrite: bool = False,
) -> Location:
    """Train a model, or resume the run in `output`.

    Args:
        request: The training settings.
        data: The training datasets, each as DATASET or NAME=DATASET.
        output: The directory or URI for the checkpoint and the model.
        val: The path or URI of a validation dataset.
        workers: The requested hardware.
        register: NAME or NAME@ALIAS under which to add the model to the MLflow registry.
        overwrite: Discard the run in `output`.

    Returns:
        The directory of the finished model.

    Raises:
        EastError: The arguments are invalid or conflict with `output`, or training failed after all retries.
    """
    if register:
        mlflow_run.check_registration(register)
    checkpoint = None if overwrite else run_directory.find_checkpoint(output)
    recipe = run_directory.select_recipe(request, checkpoint)
    sources, val_dataset = open_sources(recipe, data), _open_validation_dataset(val) if val else None
    if checkpoint is None:
        checkpoint = run_directory.create_checkpoint(output, recipe, sources, val_dataset, overwrite)
        checkpoint.recipe_request = request.to_yaml()
    else:
        run_directory.check_same_run(output, checkpoint, recipe, sources, val_dataset)
    if checkpoint.recipe_request is None:
        print_message(f"{output} was started by an earlier release, and keeps its {run_directory.RECIPE_FILE}")
    if checkpoint.finished:
        print_message(f"{output} has finished training already")
        with _start_mlflow_run(checkpoint, output) as run:
            return publish_model(checkpoint, output, run, val_dataset, register)

    recipe = checkpoint.effective_recipe
    sampler = build_sampler(recipe, sources, checkpoint.model.network.geometry)
    with connect_to_ray(spare_cpus=workers.workers or 0) as cluster:
        datasets = [source.dataset for source in sources] + ([val_dataset] if val_dataset else [])
        _require_shared_storage(cluster, output, datasets)
        resources = plan_resources(cluster, workers, recipe.batch_size)
        with _start_mlflow_run(checkpoint, output) as run:
            if register:
                run.check_artifact_store()
            run_directory.prepare_run_directory(output, checkpoint.recipe, checkpoint)
            _log_run_inputs(run, recipe, sampler, val_dataset)
            with (
                show_progress("Training", recipe.steps, "steps", done=checkpoint.step) as progress,
                open_event_queue(run, progress) as event_queue,
            ):
                config = TrainWorkerConfig(recipe, sampler, val_dataset, output, resources, event_queue)
                _run_workers(config, cluster, workers.retries)
            return publish_model(Checkpoint.load(output), output, run, val_dataset, register)


def _open_validation_dataset(uri: str) -> Dataset:
    dataset = Dataset.open(uri)
    if not dataset.totals.words:
        raise EastError(f"--val {uri} has no words to score; pass a dataset with labels")
    return dataset


def _require_shared_storage(cluster: Cluster, output: Location, datasets: list[Dataset]) -> None:
    cluster.require_shared_storage(output, *(dataset.location for dataset in datasets))
    if (cluster.node_count > 1 or cluster.is_autoscaling) and mlflow_run.is_local_store():
        raise EastError(
            "MLflow's store would be a SQLite file on one node of the cluster; "
            "set MLFLOW_TRACKING_URI to a tracking server"
        )


def _start_mlflow_run(checkpoint: Checkpoint, output: Location) -> mlflow_run.MlflowRun:
    """Start the MLflow run, or reopen the one in the checkpoint, so that all attempts share one run."""
    run = mlflow_run.MlflowRun.start(EXPERIMENT_NAME, output.name, checkpoint.run_id)
    checkpoint.run_id = run.id
    print_message(str(run))
    return run


def _log_run_inputs(run: mlflow_run.MlflowRun, recipe: Recipe, sampler: CropSampler, val: Dataset | None) -> None:
    def describe_dataset(dataset: Dataset) -> dict[str, object]:
        return {"uri": dataset.location.uri, "fingerprint": dataset.fingerprint, "images": len(dataset)}

    data = {str(index): describe_dataset(source.dataset) for index, source in enumerate(sampler.sources)}
    run.log_params(recipe.model_dump(mode="json") | {"data": data, "val": val and describe_dataset(val)})
    run.log_image(render_preview(sampler, LOGGED_CROP_COUNT), "crops.jpg")
    if replay_fraction := sampler.replay_count / sampler.batch_size:
        print_message(f"Rendered images, to retain what {recipe.start} detects: {replay_fraction:.0%} of each batch")
    for source in sampler.sources:
        fraction = (1 - replay_fraction) * source.weight / sum(other.weight for other in sampler.sources)
        print_message(f"{source.dataset.location}: {len(source.dataset):,} images, {fraction:.0%} of each batch")


def _run_workers(config: TrainWorkerConfig, cluster: Cluster, retries: int) -> None:
    run_config = RunConfig(
        name=run_directory.RAY_TRAIN_DIRECTORY,
        storage_path=config.output.path,
        storage_filesystem=get_arrow_file_system(config.output),
        failure_config=FailureConfig(max_failures=retries),
    )
    # A closure instead of `train_loop_config`, which Ray's controller would unpickle, importing timm for seconds.
    trainer = TorchTrainer(
        lambda: train_loop_per_worker(config),  # type: ignore[arg-type]  # the annotations describe Ray Train V1
        torch_config=FileRendezvousConfig() if cluster.embedded else None,
        scaling_config=config.resources.scaling,
        run_config=run_config,
    )
    try:
        with _handle_interrupt():
            worker_error = trainer.fit().return_value  # type: ignore[attr-defined]
    except TrainingFailedError as error:
        raise _to_user_error(error) from error
    if worker_error:
        raise worker_error


@contextmanager
def _handle_interrupt() -> Iterator[None]:
    """On Ctrl-C, Ray Train stops its workers and exits silently, and leaves its SIGINT handler installed."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (SystemExit, KeyboardInterrupt):
        print_message("Interrupted; the same command resumes from the last checkpoint")
        raise KeyboardInterrupt from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


def _to_user_error(error: TrainingFailedError) -> EastError:
    failures = [*getattr(error, "worker_failures", {}).values(), error]
    cause = next((failure for failure in failures if isinstance(failure, EastError)), failures[0])
    last_line = str(cause).strip().rpartition("\n")[2]
    return EastError(
        f"training failed: {last_line}; the same command resumes from the last checkpoint, "
        "and EAST_RAY_LOGS=1 shows the workers' logs"
    )
