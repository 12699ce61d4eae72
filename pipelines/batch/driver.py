"""One run of a batch job: validate its arguments, claim the output, run the planner's tasks and write the summary."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from east_core import EastError, Limits, Options
from east_core.detection.engines import EngineKind
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.recognition.loading import check_recognizer
from pipelines.batch import report
from pipelines.batch.config import Columns, JobConfig
from pipelines.batch.inputs.listing import list_entries
from pipelines.batch.inputs.manifests import has_manifest_suffix
from pipelines.batch.planning.planner import PartPlanner
from pipelines.batch.progress import FailureRateExceededError, ProgressCounters, check_failure_rate, monitor_progress
from pipelines.batch.state.output import BatchOutput, OutputSettings, create_next_job
from pipelines.batch.workers.commit import BatchWorkerConfig
from pipelines.batch.workers.detector_process import load_detector
from pipelines.batch.workers.pool import BatchActorPool, BatchWorker
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.ray_runtime.task_map import map_tasks
from pipelines.storage import Location
from pipelines.tracking.mlflow_run import MlflowRun
from pipelines.tracking.model_resolution import pin_model, resolve_model

EXPERIMENT = "east-batch"

_MAX_PART_FILES_WITH_CROPS = 256  # crops can be larger than their input, and a part is rewritten whole
_MIN_ERROR_THRESHOLD, _MAX_ERROR_THRESHOLD = 50, 1000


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
) -> str:
    """Process the files of `inputs` that are new or have changed since `output` was written, and describe the result.

    Raises:
        EastError: If an argument is invalid, `output` has other settings, storage is unavailable or nearly all
            files fail. The job can be resumed.
    """
    if config.limit and (config.retry_errors or config.prune):
        raise EastError("--limit samples new files only, so it cannot be combined with --retry-errors or --prune")
    if options.crops:
        config = config.model_copy(update={"part_files": min(config.part_files, _MAX_PART_FILES_WITH_CROPS)})
    if recognizer is not None:
        check_recognizer(recognizer)  # before --overwrite deletes anything
    location, pinned_model = Location.parse(output), pin_model(model)
    digest = Model.open(resolve_model(pinned_model)).digest
    settings = {"model_hash": digest, "recognizer": recognizer}
    settings |= options.model_dump(mode="json") | columns.model_dump(exclude={"uri_column"})
    bundled_model = pinned_model if pinned_model in BUNDLED_MODELS else None
    output_settings = OutputSettings(settings, Options().model_dump(mode="json"), bundled_model)
    listing = list_entries(inputs, columns, location)
    first_entry = next(listing)
    # Only the driver reads a manifest, so it may be local where the files that it names are not.
    worker_locations = [location.uri, first_entry.uri, *(text for text in inputs if not has_manifest_suffix(text))]
    if not bundled_model and not pinned_model.startswith("models:/"):
        worker_locations.append(pinned_model)
    create_next_job(location, output_settings, config.overwrite)  # fail before Ray starts

    with ThreadPoolExecutor(1) as executor:
        mlflow_run_future = executor.submit(MlflowRun.start, EXPERIMENT, location.name)  # overlaps with Ray's startup
        with connect_to_ray() as cluster, mlflow_run_future.result() as run:
            cluster.require_shared_storage(*worker_locations)
            pool = BatchActorPool.from_cluster(cluster, config, engine, pinned_model, recognizer is not None)
            if engine == "auto":
                engine = "torch" if pool.gpus_per_worker else "onnx"
            run_info = {"version": version("east-ray"), "inputs": list(inputs), "model": model, "engine": engine}
            run.log_params(run_info | settings | dict(limits) | dict(config) | {"output": location.uri})
            device = "gpu" if pool.gpus_per_worker else "cpu"
            arguments = dict(options) | {"engine": engine, "device": device, "limits": limits, "recognizer": recognizer}
            create_detector = partial(load_detector, pinned_model, digest, **arguments)

            batch_output = BatchOutput.claim(location, output_settings, config.overwrite)
            worker_config = BatchWorkerConfig(batch_output, digest, columns, limits)
            create_worker = partial(BatchWorker, worker_config, create_detector, config.page_timeout_s)
            listing = chain([first_entry], listing)
            planner = PartPlanner(batch_output, inputs, listing, config, pool.expected_size, map_tasks)
            start_time = time.monotonic()
            try:
                counters = _run_tasks(planner, pool, create_worker, run, config.keep_going)
                summary: report.Summary = run_info | {"settings": settings}
                summary |= report.create_summary(planner, counters, pool.size, time.monotonic() - start_time, run.id)
                batch_output.write_summary(summary)
                run.log_metrics(report.get_metrics(summary), step=round(summary["last_run"]["seconds"]))
                if not config.keep_going:
                    check_failure_rate(summary["counts"]["pages"], summary["counts"]["errors"], counters.last_error)
            except FailureRateExceededError:
                batch_output.mark_unfinished(is_stopped=True)
                raise
            if summary["complete"]:
                batch_output.mark_finished()
            return report.format_summary(summary, location.uri, str(run))


def _run_tasks(
    planner: PartPlanner, pool: BatchActorPool, create_worker: Callable, run: MlflowRun, keep_going: bool
) -> ProgressCounters:
    """Run one Ray Data execution for each batch of tasks. Most runs have one batch."""
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": driver_node}
    counters: Any = ray.remote(ProgressCounters).options(**options).remote()
    try:
        with monitor_progress(lambda: ray.get(counters.copy.remote()).counts, planner, run):
            for tasks in planner.iter_task_batches():
                # Invalid files fail quickly, so one directory of them must not trigger the failure rate limit.
                min_error_count = min(max(planner.job_weight / 4, _MIN_ERROR_THRESHOLD), _MAX_ERROR_THRESHOLD)
                create_reporting_worker = partial(create_worker, counters, math.inf if keep_going else min_error_count)
                for change_counts in pool.run(tasks, create_reporting_worker):
                    planner.change_counts.update(change_counts)
                    planner.raise_if_failed()
        ray.get(counters.add.remote(ProgressCounters(), math.inf if keep_going else _MIN_ERROR_THRESHOLD))
        return ray.get(counters.copy.remote())
    finally:
        ray.kill(counters)
