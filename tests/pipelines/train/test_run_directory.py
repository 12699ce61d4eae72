import shutil
from pathlib import Path

import pytest

from east_core.errors import EastError
from east_core.model.directory import BUNDLED_MODELS
from east_core.model.orientation import BUNDLED_ORIENTATION_DIRECTORY
from pipelines.storage import Location
from pipelines.train.checkpoint import Checkpoint
from pipelines.train.data_sources import open_sources
from pipelines.train.recipe import BUNDLED_RECIPES, RecipeRequest, load_recipe
from pipelines.train.run_directory import check_same_run, create_checkpoint, select_recipe


def open_run(recipe, dataset):
    return create_checkpoint(Location.parse("run"), recipe, open_sources(recipe, [dataset.location.uri]), None, False)


@pytest.mark.parametrize("has_request", [True, False], ids=["format 3", "earlier formats"])
def test_run_keeps_its_recipe_after_the_bundled_one_changes(rendered_dataset, monkeypatch, has_request):
    request = RecipeRequest.parse("finetune", ["steps=40", "augment.scale=1,2"])
    checkpoint = open_run(request.resolve(), rendered_dataset)
    checkpoint.recipe_request = request.to_yaml() if has_request else None
    Path("changed.yaml").write_text("start: large\nbatch_size: 99")
    monkeypatch.setitem(BUNDLED_RECIPES, "finetune", Path("changed.yaml"))

    def resume(request):
        recipe = select_recipe(request, checkpoint)
        sources = open_sources(recipe, [rendered_dataset.location.uri])
        check_same_run(Location.parse("run"), checkpoint, recipe, sources, None)
        return recipe

    assert resume(request) == checkpoint.recipe != request.resolve()
    Path("resolved.yaml").write_text(checkpoint.recipe.to_yaml())
    assert resume(RecipeRequest.parse("resolved.yaml")) == checkpoint.recipe
    with pytest.raises(EastError, match="steps was 40 and is now 50"):
        resume(RecipeRequest.parse("finetune", ["steps=50"]))
    if has_request:
        with pytest.raises(EastError, match="batch_size was 16"):
            resume(RecipeRequest.parse("paper-td500", ["steps=40", "augment.scale=1,2"]))


def test_fine_tuned_model_keeps_the_orientation_classifier_of_its_start_model(rendered_dataset):
    shutil.copytree(BUNDLED_MODELS["small"], "start")
    classifier_files = {path.name: path.read_bytes() for path in BUNDLED_ORIENTATION_DIRECTORY.glob("orientation.*")}
    for name, content in classifier_files.items():
        Path("start", name).write_bytes(content)
    open_run(load_recipe("finetune", ["start=start"]), rendered_dataset).save(Location.parse("run"))
    shutil.rmtree("start")
    Checkpoint.load(Location.parse("run")).write_model(Path("model"))
    assert len(classifier_files) == 2
    assert {path.name: path.read_bytes() for path in Path("model").glob("orientation.*")} == classifier_files


@pytest.mark.parametrize(("overrides", "expected_count"), [([], 2), (["unit=word"], 2), (["unit=line"], 0)])
def test_retention_applies_only_to_unit_of_start_model(rendered_dataset, overrides, expected_count):
    recipe = open_run(load_recipe("finetune", overrides), rendered_dataset).effective_recipe
    assert recipe.replay_count == expected_count
    assert bool(recipe.retention.start_weight) == bool(expected_count)
