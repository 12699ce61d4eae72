"""`east train` on one GPU, beside the same training step on a batch that is already on the device."""

import os
import signal
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.harness import EAST, Comparison, get_icdar_directory, run_command, time_call
from east_core.devices import require_gpu
from east_core.imaging.decoding import decode_image
from east_core.imaging.drawing import encode_image
from east_core.model.network import East
from pipelines.dataset import Dataset, write_dataset
from pipelines.tracking.mlflow_run import open_mlflow_client
from pipelines.train.data_loader import collate_examples
from pipelines.train.data_sources import open_sources
from pipelines.train.device_prefetch import prefetch_to_device
from pipelines.train.driver import EXPERIMENT_NAME
from pipelines.train.recipe import load_recipe
from pipelines.train.sampler import CropSampler
from pipelines.train.trainer import Trainer

OVERRIDES = ["pretrained=false", "log_every=100"]  # the number of steps stays, so the step is compiled


def run(work: Path) -> Iterator[Comparison]:
    require_gpu()
    images, labels = get_icdar_directory() / "test_images", get_icdar_directory() / "test_gt"
    run_command(EAST, "prepare", "--format", "icdar", "--images", images, "--labels", labels, "-o", work / "720p")
    _write_resized_dataset(Dataset.open(work / "720p"), work / "mixed sizes")
    baseline = _measure_on_device_rate(work / "720p")
    for name in ("720p", "mixed sizes"):
        rate = _measure_training_rate(work / name)
        yield Comparison(f"east train small, {name}", rate, baseline, "a batch on the device", "crops/s")


def _write_resized_dataset(dataset: Dataset, output: Path) -> None:
    samples = []
    for sample, factors in zip(dataset, np.random.default_rng(0).uniform(0.5, 1.5, (len(dataset), 2)), strict=True):
        pixels = cv2.resize(decode_image(sample.image), None, fx=factors[0], fy=factors[1])
        image, quads = encode_image(pixels, ".jpg"), (sample.quads * factors).astype(np.float32)
        samples.append(replace(sample, image=image, width=pixels.shape[1], height=pixels.shape[0], quads=quads))
    write_dataset(samples, output)


def _measure_on_device_rate(dataset: Path, step_count: int = 100) -> float:
    recipe, device = load_recipe("small", OVERRIDES), torch.device("cuda")
    assert recipe.network is not None
    size = recipe.batch_size
    sampler = CropSampler(open_sources(recipe, [str(dataset)]), recipe.seed, size, recipe.crop_size, "rbox")
    batch = collate_examples(enumerate(sampler.iter_examples(range(1), range(size))), size, recipe.crop_size)
    [(_, pixels, labels)] = prefetch_to_device([batch], device)
    torch.backends.cudnn.benchmark = True  # as in a training worker
    trainer = Trainer(East(recipe.network), recipe, device)

    def run_steps() -> None:
        for step in range(step_count):
            trainer.train_step(step, pixels, labels)
        torch.cuda.synchronize()

    run_steps()
    return step_count * size / time_call(run_steps)


def _measure_training_rate(dataset: Path) -> float:
    """Train to the first checkpoint, and return the median `crops_per_s` without the value that includes start-up."""
    tracking_uri = f"sqlite:///{dataset.parent}/mlflow.db"
    arguments = ["--data", dataset, "-o", f"{dataset}-run", *(f"--set={override}" for override in OVERRIDES)]
    command, environment = [EAST, "train", "small", *arguments], os.environ | {"MLFLOW_TRACKING_URI": tracking_uri}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        if not any(line.startswith("Checkpoint at step") for line in process.stderr or []):
            raise RuntimeError(f"{command} ended before its first checkpoint")
        process.send_signal(signal.SIGINT)
        process.communicate()
    with open_mlflow_client(tracking_uri) as client:
        newest_run = client.search_runs([client.get_experiment_by_name(EXPERIMENT_NAME).experiment_id])[0]
        history = client.get_metric_history(newest_run.info.run_id, "crops_per_s")
    return statistics.median(metric.value for metric in sorted(history, key=lambda metric: metric.step)[1:])
