import pytest

from east_core.errors import EastError
from pipelines.storage import Location
from pipelines.train.data_sources import open_sources
from pipelines.train.recipe import load_earlier_recipes, load_recipe
from pipelines.train.run_directory import load_or_create_checkpoint


def open_run(recipe, dataset, earlier_recipes=()):
    sources = open_sources(recipe, [dataset.location.uri])
    return load_or_create_checkpoint(Location.parse("run"), recipe, sources, None, False, earlier_recipes)


def test_run_of_earlier_release_keeps_its_recipe_and_requires_its_command(rendered_dataset):
    [released] = load_earlier_recipes("finetune", ["steps=40"])
    checkpoint = open_run(released, rendered_dataset)
    for key in ("retention", "crops_per_image"):
        del checkpoint.identity[key]
    checkpoint.save(Location.parse("run"))

    resumed = open_run(load_recipe("finetune", ["steps=40"]), rendered_dataset, [released])
    assert (resumed.recipe.batch_size, resumed.recipe.crop_size, resumed.recipe.replay_count) == (24, 512, 0)
    with pytest.raises(EastError, match="steps was 40 and is now 200"):
        open_run(load_recipe("finetune"), rendered_dataset, load_earlier_recipes("finetune"))


@pytest.mark.parametrize(("overrides", "expected_count"), [([], 2), (["unit=word"], 2), (["unit=line"], 0)])
def test_retention_applies_only_to_unit_of_start_model(rendered_dataset, overrides, expected_count):
    recipe = open_run(load_recipe("finetune", overrides), rendered_dataset).effective_recipe
    assert recipe.replay_count == expected_count
    assert bool(recipe.retention.start_weight) == bool(expected_count)
