from unittest import mock

import pytest
import torch

from east_core.datasets.synth import render_sample
from east_core.model.directory import Model
from east_core.model.network import East
from east_core.model.weights import load_network
from pipelines.dataset import write_dataset
from pipelines.storage import Location
from pipelines.train.data_loader import collate_examples
from pipelines.train.data_sources import build_sampler, open_sources
from pipelines.train.device_prefetch import prefetch_to_device
from pipelines.train.recipe import load_recipe
from pipelines.train.run_directory import create_checkpoint
from pipelines.train.trainer import Trainer, select_compute_dtype
from pipelines.train.validation import run_validation

pytestmark = pytest.mark.usefixtures("_use_one_thread")

FROM_SCRATCH = [
    "pretrained=false",
    "network.backbone=test_resnet",
    "network.widths=[32, 32, 32]",
    "optimiser.learning_rate=0.01",
    "augment={scale: 1, stretch: 1, tilt_degrees: 0, turned: 0, blurred: 0, colour: 0}",
]


@pytest.fixture
def large_text_dataset():
    """Three images with text of 15 pixels or more, which a tiny network can fit in 150 steps."""
    return write_dataset((render_sample(seed, size=256) for seed in (3, 5, 11)), "large-text")


def train_in_process(recipe, dataset, device="cpu"):
    """Train in this process. Returns F on the training images before and after."""
    sources = open_sources(recipe, [dataset.location.uri])
    checkpoint = create_checkpoint(Location.parse("out"), recipe, sources, None, overwrite=False)
    recipe = checkpoint.effective_recipe
    trainer, config = Trainer(checkpoint.build_network(), recipe, torch.device(device)), checkpoint.model
    trainer.load_state_dict(checkpoint.trainer_state)
    sampler = build_sampler(recipe, sources, config.network.geometry)

    def make_batch(step):
        examples = sampler.iter_examples(range(step, step + 1), range(recipe.batch_size))
        return collate_examples(enumerate(examples), recipe.batch_size, recipe.crop_size)

    before = run_validation(trainer, config, dataset).f
    for step, (_, pixels, labels) in enumerate(
        prefetch_to_device(map(make_batch, range(recipe.steps)), trainer.device)
    ):
        trainer.train_step(step, pixels, labels)
    return before, run_validation(trainer, config, dataset).f


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_new_network_fits_training_images(large_text_dataset, device):
    recipe = load_recipe("small", [*FROM_SCRATCH, "steps=150", "batch_size=4", "crop_size=128"])
    before, after = train_in_process(recipe, large_text_dataset, device)
    assert before == 0
    assert after > 0.5


@pytest.mark.gpu
def test_compiled_step_fits_training_images(large_text_dataset, monkeypatch):
    monkeypatch.setattr("pipelines.train.trainer.MIN_STEPS_TO_COMPILE", 1)
    recipe = load_recipe("small", [*FROM_SCRATCH, "steps=150", "batch_size=4", "crop_size=128"])
    assert train_in_process(recipe, large_text_dataset, "cuda")[1] > 0.5


@pytest.mark.slow
def test_short_finetune_does_not_degrade_bundled_model(rendered_dataset):
    before, after = train_in_process(
        load_recipe("finetune", ["steps=30", "batch_size=3", "crop_size=192"]), rendered_dataset
    )
    assert before > 0.7
    assert after > before - 0.02


@pytest.mark.slow
def test_output_network_interpolates_with_start_model_after_resume():
    recipe = load_recipe("finetune", ["batch_size=2", "retention.start_weight=0.25"])
    trainer = Trainer(load_network(Model.open("small")), recipe, torch.device("cpu"))
    start_bias = trainer.network.head.bias.clone()
    trainer.ema_network.head.bias.data += 1
    resumed = Trainer(East(trainer.network.config), recipe, torch.device("cpu"))
    resumed.load_state_dict(trainer.state_dict())
    assert torch.allclose(resumed.build_output_network().head.bias, start_bias + 0.75)


@pytest.mark.parametrize(("rank", "world_size", "has_replay"), [(0, 1, True), (0, 2, False), (1, 2, True)])
def test_distillation_measures_drift_on_replay_crops(monkeypatch, rank, world_size, has_replay):
    monkeypatch.setattr("pipelines.train.trainer.DistributedDataParallel", lambda module, **_: module)
    recipe = load_recipe("finetune", ["batch_size=4", "crop_size=64"])
    trainer = Trainer(load_network(Model.open("small")), recipe, torch.device("cpu"), rank, world_size)
    pixels = torch.randint(256, (4 // world_size, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()
    labels = torch.zeros(len(pixels), 6, 16, 16)
    first, second = (trainer.train_step(step, pixels, labels)["loss/distillation"] for step in (50, 51))
    assert first == pytest.approx(0, abs=1e-6)
    assert (second > 1e-4) == has_replay


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_bfloat16_is_used_only_where_the_gpu_has_it(capability, expected):
    with mock.patch("torch.cuda.get_device_capability", return_value=capability):
        assert select_compute_dtype(torch.device("cuda", 0)) == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_float16_step_matches_float32_and_is_skipped_after_an_overflow(monkeypatch, device):
    recipe = load_recipe("small", [*FROM_SCRATCH, "batch_size=2", "crop_size=64"])
    pixels = torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte().to(device)

    def run_step(dtype, loss_scale):
        monkeypatch.setattr("pipelines.train.trainer.select_compute_dtype", lambda _: dtype)
        monkeypatch.setattr("pipelines.train.trainer.INITIAL_LOSS_SCALE", loss_scale)
        torch.manual_seed(0)
        trainer = Trainer(East(recipe.network), recipe, torch.device(device))
        initial_weight = trainer.network.head.weight.clone()
        norm = trainer.train_step(500, pixels, torch.zeros(2, 6, 16, 16, device=device))["gradient_norm"]
        return norm.item(), not torch.equal(trainer.network.head.weight, initial_weight)

    expected_norm, _ = run_step(torch.float32, 1)
    assert run_step(torch.float16, 1024) == (pytest.approx(expected_norm, rel=0.05), True)
    assert run_step(torch.float16, 2.0**60) == (0, False)


@pytest.mark.slow
def test_validation_runs_on_the_device_of_the_trainer(rendered_dataset, monkeypatch):
    monkeypatch.setattr("east_core.devices._diagnose_gpu", lambda: None)
    model = Model.open("small")
    trainer = Trainer(load_network(model), load_recipe("finetune"), torch.device("cpu"))
    with mock.patch("torch.cuda.current_device", side_effect=AssertionError("the GPU is not reserved")):
        assert run_validation(trainer, model.config, [rendered_dataset.get_sample(0)]).f > 0.5
