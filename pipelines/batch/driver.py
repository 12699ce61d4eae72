"""The entry point of a batch job: validate its arguments, connect to Ray and MLflow, and claim the output."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from itertools import chain

from east_core.detection.engines import EngineKind
from east_core.detection.options import Options
from east_core.errors import EastError
from east_core.imaging.limits import Limits
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.recognition.loading import check_recognizer
from pipelines.batch.actor_pool import BatchActorPool
from pipelines.batch.commit_protocol import BatchOutput, count_inherited_plans
from pipelines.batch.config import Columns, JobConfig
from pipelines.batch.detector_factory import DetectorFactory
from pipelines.batch.execution import BatchRun
from pipelines.batch.isolated_detector import DetectorProcessConfig
from pipelines.batch.listing import list_items
from pipelines.batch.manifests import has_manifest_suffix
from pipelines.batch.output_settings import OutputSettings
from pipelines.batch.report import BatchReport
from pipelines.batch.scope import InputScope
from pipelines.batch.worker import BatchWorkerConfig
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.storage import Location
from pipelines.tracking.mlflow_run import MlflowRun
from pipelines.tracking.model_resolution import pin_model, resolve_model

EXPERIMENT = "east-batch"

_MAX_PART_FILES_WITH_CROPS = 256  # crops can be larger than their input, and a part is rewritten whole


def run_batch(
    inputs: Sequence[str],
    output: str,
    *,
    model: str,
    engine: EngineKind,
    options: Options,
    limits: Limits,
    columns: Columns,
    config: JobConfig,
    recognizer: str | None = None,
) -> BatchReport:
    """Process the files of `inputs` that are new or have changed since `output` was written.

    Args:
        inputs: Paths or URIs of files, directories, glob patterns, manifests or shards.
        output: The directory or prefix for the Parquet parts.
        model: A bundled model's name, a model directory or URI, or a `models:/` URI.
        recognizer: The name of the recognizer that adds text to the rows.

    Raises:
        EastError: If an argument is invalid, `output` has other settings, storage is unavailable or nearly all
            files fail. The job can be resumed.
    """
    if config.limit and (config.retry_errors or config.prune):
        raise EastError("--limit samples new files only, so it cannot be combined with --retry-errors or --prune")
    if options.crops:
        config = config.model_copy(update={"part_files": min(config.part_files, _MAX_PART_FILES_WITH_CROPS)})
    location = Location.parse(output)
    digest = Model.open(resolve_model(pinned_model := pin_model(model))).digest
    detector_factory = DetectorFactory(pinned_model, digest, engine, options, limits, recognizer)
    settings = {"model_hash": digest, "recognizer": recognizer}
    settings |= options.model_dump(mode="json") | columns.model_dump(exclude={"uri_column"})
    if recognizer is not None:
        check_recognizer(recognizer)  # before --overwrite deletes anything
    bundled_model = pinned_model if pinned_model in BUNDLED_MODELS else None
    output_settings = OutputSettings(settings, Options().model_dump(mode="json"), bundled_model)
    first_item = next(items := list_items(inputs, columns, location))
    # Only the driver reads a manifest, so it may be local where the files that it names are not.
    worker_locations = [
        location.uri,
        first_item.uri,
        *(text for text in inputs if not has_manifest_suffix(text)),
    ]
    if not bundled_model and not pinned_model.startswith("models:/"):
        worker_locations.append(pinned_model)
    count_inherited_plans(location, output_settings, config.overwrite)  # fail before Ray starts

    with ThreadPoolExecutor(1) as executor:
        mlflow_run_future = executor.submit(MlflowRun.start, EXPERIMENT, location.name)  # overlaps with Ray's startup
        with connect_to_ray() as cluster, mlflow_run_future.result() as run:
            cluster.require_shared_storage(*worker_locations)
            pool = BatchActorPool.from_cluster(cluster, config, engine)
            detector_factory = replace(detector_factory, has_reserved_gpu=bool(pool.gpus_per_worker))
            if engine == "auto":
                detector_factory = replace(detector_factory, engine="torch" if pool.gpus_per_worker else "onnx")
            run_info = {
                "version": version("east-ray"),
                "inputs": list(inputs),
                "model": model,
                "engine": detector_factory.engine,
            }
            run.log_params(run_info | settings | dict(limits) | dict(config) | {"output": location.uri})
            worker_config = BatchWorkerConfig(
                output=BatchOutput.claim(location, output_settings, config.overwrite),
                detector=DetectorProcessConfig(detector_factory, config.page_timeout_s, pool.threads_per_worker),
                model_hash=digest,
                columns=columns,
                limits=limits,
                prune=config.prune,
            )
            return BatchRun(worker_config, config, pool, run).execute(
                chain([first_item], items), InputScope(inputs), run_info | {"settings": settings}
            )
