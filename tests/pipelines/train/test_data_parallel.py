"""Two workers with a real process group, and batch norm over each one's own crops."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch

from east_core.model.network import East
from pipelines.train.data_loader import collate_examples
from pipelines.train.data_sources import build_sampler, open_sources
from pipelines.train.device_prefetch import prefetch_to_device
from pipelines.train.metrics import MetricAccumulator
from pipelines.train.recipe import Recipe
from pipelines.train.sampler import get_rank_batch_indices
from pipelines.train.scaling import MIN_DEFAULT_LOCAL_BATCH_SIZE
from pipelines.train.trainer import Trainer

RECIPE = Recipe(
    network={"backbone": "test_resnet", "widths": (16, 16, 16)},
    steps=80,
    batch_size=2 * MIN_DEFAULT_LOCAL_BATCH_SIZE,
    crop_size=64,
    log_every=20,
)


def make_batches(dataset):
    """Return the pixels and the labels of every step."""
    sampler = build_sampler(RECIPE, open_sources(RECIPE, [dataset.location.uri]), "rbox")
    crop_count = RECIPE.steps * RECIPE.batch_size
    examples = sampler.iter_examples(range(RECIPE.steps), range(RECIPE.batch_size))
    crops = collate_examples(enumerate(examples), crop_count, RECIPE.crop_size)
    [(_, pixels, labels)] = prefetch_to_device([crops], torch.device("cpu"))
    return [tensor.unflatten(0, (RECIPE.steps, -1)).numpy() for tensor in (pixels, labels)]


def compute_loss_curve(batches, seed, rank=0, world_size=1):
    """Return the logged losses."""
    torch.manual_seed(seed)
    trainer = Trainer(East(RECIPE.network), RECIPE, torch.device("cpu"), rank, world_size)
    indices = get_rank_batch_indices(RECIPE.batch_size, rank, world_size)
    pixels, labels = (torch.from_numpy(array[:, indices]) for array in batches)
    accumulator, losses = MetricAccumulator(), []
    for step in range(RECIPE.steps):
        accumulator.add_step(trainer.train_step(step, pixels[step], labels[step]), [])
        if (step + 1) % RECIPE.log_every == 0:
            losses.append(accumulator.reduce_metrics(step)["loss"])
    return losses


def run_rank(batches, store_uri, rank):
    torch.distributed.init_process_group("gloo", store_uri, timedelta(minutes=10), world_size=2, rank=rank)
    try:
        return compute_loss_curve(batches, seed=0, rank=rank, world_size=2)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.usefixtures("_use_one_thread")
def test_two_workers_give_the_loss_curve_of_one(rendered_dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    batches, store_uri = make_batches(rendered_dataset), (tmp_path / "store").as_uri()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        second_rank = pool.submit(run_rank, batches, store_uri, 1)
        one_worker = np.array([compute_loss_curve(batches, seed) for seed in range(3)])
        two_workers = run_rank(batches, store_uri, 0)
    assert second_rank.result() == two_workers
    assert two_workers[-1] < 0.85 * two_workers[0]
    noise = np.ptp(one_worker, axis=0).max()  # from the initial weights alone
    assert two_workers == pytest.approx(one_worker[0], abs=noise)
