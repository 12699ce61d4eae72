from pathlib import Path

import pytest

from east_core.errors import EastError
from pipelines.train.recipe import BUNDLED_RECIPES, load_recipe


@pytest.mark.parametrize("name", BUNDLED_RECIPES)
def test_bundled_recipe_round_trips_through_yaml(name):
    recipe = load_recipe(name)
    Path("resolved.yaml").write_text(recipe.to_yaml())
    assert load_recipe("resolved.yaml") == recipe


@pytest.mark.parametrize("name", ["paper-icdar2015", "paper-coco-text", "paper-td500"])
def test_paper_recipes_have_published_schedule(name):
    recipe = load_recipe(name, ["network.backbone=pvanet", "network.geometry=quad"])
    rates = [
        recipe.optimiser.get_learning_rate(step, recipe.steps) for step in (0, 27_299, 27_300, 54_600, 81_900, 150_000)
    ]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-5, 1e-5, 1e-5])
    assert (recipe.crop_size, recipe.batch_size) == (512, 24)
    assert (recipe.loss.kind, recipe.optimiser.weight_decay, recipe.network.reduce) == ("paper", 0, False)


def test_short_run_reaches_peak_learning_rate():
    optimizer = load_recipe("finetune").optimiser
    rates = [optimizer.get_learning_rate(step, 30) / optimizer.learning_rate for step in range(30)]
    assert rates[0] < 0.5
    assert max(rates) > 0.95
    assert rates[-1] < 0.05


def test_source_inherits_unset_augmentation_from_recipe():
    recipe = load_recipe("small", ["augment.colour=0.2", "sources.scans.augment.scale=1,2", "sources.scans.weight=3"])
    scans = recipe.sources["scans"]
    assert (scans.weight, scans.augment.scale, scans.augment.colour) == (3, (1, 2), 0.2)
    assert recipe.sources["rendered"].augment.scale == (0.7, 1.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_recipe_file_extends_bundled_base(encoding):
    Path("custom.yaml").write_bytes("base: finetune\r\n\r\noptimiser:\r\n  learning_rate: 3e-5\r\n".encode(encoding))
    assert load_recipe("custom.yaml") == load_recipe("finetune", ["optimiser.learning_rate=0.00003"])


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("base: small", ["stepz=3"], "stepz: no such setting"),
        ("base: small", ["steps"], "expected KEY=VALUE"),
        ("base: small", ["steps=0"], "steps: Input should be greater than 0"),
        ("base: small", ["crop_size=100"], "multiple of 32"),
        ("base: small", ["optimiser.learning_rate=.nan"], "finite"),
        ("base: small", ["augment.scale=[1,"], "not valid YAML"),
        ("base: small", ["validation.protocol=voc"], "should be one of icdar2015"),
        ("base: finetune", ["network.geometry=quad"], "`start` already defines the network"),
        ("base: tiny", [], "base should be one of"),
        ("steps: 3", [], "set `start` to a model"),
        ("base: small\n\tsteps: 3", [], "line 2"),
        ("", [], "expected lines of"),
    ],
)
def test_invalid_recipe_error_names_cause(text, overrides, message):
    Path("custom.yaml").write_text(text)
    with pytest.raises(EastError, match=message):
        load_recipe("custom.yaml", overrides)
