"""The training loop that each Ray Train worker runs."""

import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import ray.train.torch
import torch
from ray.util.queue import Queue

from east_core.concurrency import get_available_cpu_count
from east_core.devices import require_gpu
from pipelines.dataset import Dataset
from pipelines.storage import Location
from pipelines.train.checkpoint import Checkpoint
from pipelines.train.data_loader import CropBatch, iter_batches
from pipelines.train.device_prefetch import prefetch_to_device
from pipelines.train.event_queue import TrainingEvent
from pipelines.train.metrics import MetricAccumulator, NonRetryableError
from pipelines.train.recipe import Recipe
from pipelines.train.run_directory import INTERIM_MODEL_DIRECTORY
from pipelines.train.sampler import CropSampler, get_rank_batch_indices
from pipelines.train.scaling import TrainingResources
from pipelines.train.trainer import Trainer
from pipelines.train.validation import run_validation

PROGRESS_INTERVAL_S = 1.0


@dataclass(frozen=True)
class TrainWorkerConfig:
    """What the driver sends to every worker."""

    recipe: Recipe
    sampler: CropSampler
    val_dataset: Dataset | None
    output: Location
    resources: TrainingResources
    event_queue: Queue


def train_loop_per_worker(config: TrainWorkerConfig) -> NonRetryableError | None:
    """Train from the checkpoint to the last step. A `NonRetryableError` is returned, since Ray retries raised ones."""
    try:
        TrainWorker(config).run_loop()
    except NonRetryableError as error:
        return error
    return None


class TrainWorker:
    """Runs steps, validations and checkpoints on one rank. Only rank 0 writes files and sends metrics."""

    def __init__(self, config: TrainWorkerConfig) -> None:
        context, device = ray.train.get_context(), ray.train.torch.get_device()
        if config.resources.scaling.use_gpu:
            require_gpu()
        cpu_count = get_available_cpu_count() // context.get_local_world_size()
        torch.set_num_threads(max(1, min(config.resources.torch_threads, cpu_count)))
        torch.backends.cudnn.benchmark = True
        self.config, self.checkpoint = config, Checkpoint.load(config.output)
        self.trainer = Trainer(
            self.checkpoint.build_network(), config.recipe, device, context.get_world_rank(), context.get_world_size()
        )
        self.trainer.load_state_dict(self.checkpoint.trainer_state)
        self.is_rank_zero = self.trainer.rank == 0
        self._last_event_time = 0.0
        self._reported_image_ids: set[str] = set()

    def run_loop(self) -> None:
        """Train until the recipe's last step or until early stopping."""
        config, recipe, checkpoint, trainer = self.config, self.config.recipe, self.checkpoint, self.trainer
        if checkpoint.finished:  # the previous workers died after their last checkpoint
            return
        workers = config.resources.describe_workers(trainer.world_size)
        self._send_event(f"Training from step {checkpoint.step:,} on {workers}")
        if config.val_dataset and recipe.start and not checkpoint.scores:
            self._run_validation(config.val_dataset)  # the start model's score is the baseline

        batch_indices = get_rank_batch_indices(recipe.batch_size, trainer.rank, trainer.world_size)
        steps = range(checkpoint.step, recipe.steps)
        batches = iter_batches(config.sampler, steps, batch_indices, config.resources.label_workers)
        accumulator = MetricAccumulator()
        for batch, pixels, labels in accumulator.measure_data_wait(prefetch_to_device(batches, trainer.device)):
            accumulator.add_step(trainer.train_step(checkpoint.step, pixels, labels), batch.image_ids)
            checkpoint.step += 1
            self._send_progress(batch)

            checkpoint.finished = checkpoint.step == recipe.steps
            should_validate = config.val_dataset is not None and self._is_due(recipe.validation.every)
            should_save = should_validate or self._is_due(recipe.checkpoint_every)
            if should_save or self._is_due(recipe.log_every):
                metrics = accumulator.reduce_metrics(checkpoint.step)  # raises before non-finite weights are saved
                metrics["learning_rate"] = recipe.optimiser.get_learning_rate(checkpoint.step - 1, recipe.steps)
                self._send_event(metrics=metrics)
                if config.val_dataset and should_validate:
                    self._run_validation(config.val_dataset)
                if should_save:
                    self._save_checkpoint()
                accumulator.reset_timer()
            if checkpoint.finished:
                break

    def _is_due(self, interval_steps: int) -> bool:
        return self.checkpoint.step % interval_steps == 0 or self.checkpoint.finished

    def _run_validation(self, dataset: Dataset) -> None:
        """Score the output network, keep its weights if they are the best so far, and apply early stopping."""
        checkpoint, patience = self.checkpoint, self.config.recipe.validation.patience
        counts = run_validation(self.trainer, checkpoint.model, dataset)
        self._send_event(
            f"Step {checkpoint.step:,}: precision {counts.precision:.4f}, recall {counts.recall:.4f}, F {counts.f:.4f}",
            {"val/precision": counts.precision, "val/recall": counts.recall, "val/f": counts.f},
        )
        checkpoint.scores[checkpoint.step] = counts.f
        if checkpoint.best_step == checkpoint.step:
            checkpoint.best_weights = self.trainer.build_output_network().state_dict()
        elif not checkpoint.finished and sum(step > checkpoint.best_step for step in checkpoint.scores) == patience:
            checkpoint.finished = True
            self._send_event(f"Stopping early: F has not improved since step {checkpoint.best_step:,}")

    def _save_checkpoint(self) -> None:
        if not self.is_rank_zero:
            return
        checkpoint, output = self.checkpoint, self.config.output
        checkpoint.trainer_state = self.trainer.state_dict()
        best_network = self.trainer.build_output_network() if checkpoint.best_step == checkpoint.step else None
        if best_network:
            checkpoint.best_weights = best_network.state_dict()
        checkpoint.save(output)
        if best_network:  # lets users evaluate a run that is in progress or has failed
            with TemporaryDirectory() as directory:
                checkpoint.write_model(Path(directory))
                (output / INTERIM_MODEL_DIRECTORY).upload(directory)
        self._send_event(f"Checkpoint at step {checkpoint.step:,}")

    def _send_event(self, message: str = "", metrics: dict[str, float] | None = None) -> None:
        if self.is_rank_zero:
            self.config.event_queue.put(TrainingEvent(self.checkpoint.step, metrics, message))
        self._last_event_time = time.monotonic()

    def _send_progress(self, batch: CropBatch) -> None:
        """Report each corrupt image once, and the current step every `PROGRESS_INTERVAL_S`."""
        for image_id, error in zip(batch.image_ids, batch.errors, strict=True):
            if error and image_id not in self._reported_image_ids:
                self._reported_image_ids.add(image_id)
                message = f"Skipping {image_id}: {error}"
                self.config.event_queue.put(TrainingEvent(self.checkpoint.step, message=message))
        if time.monotonic() - self._last_event_time > PROGRESS_INTERVAL_S:
            self._send_event()
