"""Evaluation of a model, on local threads or on Ray actors."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

from east_core import Detector, Options
from east_core.detection.engines import EngineKind
from east_core.devices import DeviceRequest
from east_core.evaluation import PROTOCOLS
from east_core.evaluation.scoring import Evaluation, Predictions, detect_samples
from east_core.model.directory import Model
from pipelines.dataset import Dataset
from pipelines.progress import show_progress
from pipelines.ray_runtime import is_cluster_configured
from pipelines.tracking.model_resolution import pin_model, resolve_model


def evaluate_model(dataset: Dataset, model: str, engine: EngineKind, options: Options, protocol: str) -> Evaluation:
    """Run `model` (a name, path or URI) on `dataset` and score it under `protocol`, a key of `PROTOCOLS`."""
    model = pin_model(model)
    threshold = Model.open(resolve_model(model)).config.threshold if options.threshold is None else options.threshold
    # The threshold only filters word boxes, so one pass at 0 covers a whole sweep. Lines depend on the threshold.
    options = options.model_copy(update={"threshold": threshold if options.lines else 0.0})
    detect_dataset = detect_on_cluster if _should_use_cluster(dataset, model) else detect_locally
    predictions_by_index: dict[int, Predictions] = {}
    with show_progress("Evaluating", len(dataset), "images") as bar:
        for index, predictions in detect_dataset(dataset, model, engine, options):
            predictions_by_index[index] = Predictions(predictions.quads) if options.lines else predictions
            bar.advance()
    ordered_predictions = [predictions_by_index[index] for index in range(len(dataset))]
    return Evaluation(PROTOCOLS[protocol], list(dataset.iter_labels()), ordered_predictions, threshold)


def detect_locally(
    dataset: Dataset, model: str, engine: EngineKind, options: Options
) -> Iterator[tuple[int, Predictions]]:
    """Yield the index and predictions of each sample, in order, using this process's threads."""
    return enumerate(predictions for _, predictions in detect_samples(_load_detector(model, engine, options), dataset))


def detect_on_cluster(
    dataset: Dataset, model: str, engine: EngineKind, options: Options
) -> Iterator[tuple[int, Predictions]]:
    """Yield the index and predictions of each sample, in completion order. Ray actors read the row groups."""
    from pipelines.ray_runtime.connection import connect_to_ray
    from pipelines.ray_runtime.task_map import map_tasks_on_actors

    first_indices = list(accumulate((group.row_count for group in dataset.row_groups), initial=0))
    with connect_to_ray() as cluster:
        use_gpus = cluster.gpu_count > 0 and engine != "onnx"
        actor_count = max(1, cluster.gpu_count if use_gpus else cluster.cpu_count)
        for group_index, predictions in map_tasks_on_actors(
            partial(_EvaluationWorker, dataset, model, engine, options, use_gpus),
            range(len(dataset.row_groups)),
            max_actors=actor_count,
            initial_actors=actor_count,
            gpus_per_actor=int(use_gpus),
        ):
            yield from enumerate(predictions, first_indices[group_index])


class _EvaluationWorker:
    """A Ray actor that maps a row group's index to that index and the predictions for its samples."""

    def __init__(
        self, dataset: Dataset, model: str, engine: EngineKind, options: Options, has_reserved_gpu: bool
    ) -> None:
        self.dataset, self.thread_count = dataset, None if has_reserved_gpu else 1
        self.detector = _load_detector(model, engine, options, "gpu" if has_reserved_gpu else "cpu")

    def __call__(self, group_index: int) -> tuple[int, list[Predictions]]:
        samples = self.dataset.read_row_group(self.dataset.row_groups[group_index])
        results = detect_samples(self.detector, samples, self.thread_count)
        return group_index, [predictions for _, predictions in results]


def _load_detector(model: str, engine: EngineKind, options: Options, device: DeviceRequest = "auto") -> Detector:
    """Return a single-threaded detector for `model`, which `resolve_model` resolves to a local model."""
    return Detector(resolve_model(model), engine=engine, device=device, threads=1, **dict(options))


def _should_use_cluster(dataset: Dataset, model: str) -> bool:
    """Return whether a cluster is configured and can read the inputs. On one machine, threads are as fast as Ray."""
    return is_cluster_configured() and not dataset.location.is_local and not Path(model).is_absolute()
