"""The output directory of a training run: its layout, and the conditions for resuming it."""

from collections.abc import Sequence
from typing import Any

import torch

from east_core.errors import EastError
from east_core.model.config import ModelConfig
from east_core.model.directory import BUNDLED_MODELS, MODEL_FILES, Model
from east_core.model.network import East
from east_core.model.weights import load_network
from pipelines.dataset import Dataset
from pipelines.storage import Location
from pipelines.storage.model_outputs import check_model_output, delete_model_files
from pipelines.storage.output_formats import is_checkpoint, is_resolved_recipe
from pipelines.storage.outputs import check_output_directory, check_output_file
from pipelines.tracking.model_resolution import resolve_model
from pipelines.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from pipelines.train.recipe import Recipe, iter_differences
from pipelines.train.sampler import TrainingSource

RECIPE_FILE = "resolved-recipe.yaml"  # not recipe.yaml, which could be the user's file
MODEL_DIRECTORY = "model"
INTERIM_MODEL_DIRECTORY = "model-so-far"  # deleted when the run finishes
RAY_TRAIN_DIRECTORY = "_ray"  # Ray Train requires a directory that all workers can access


def load_or_create_checkpoint(
    output: Location,
    recipe: Recipe,
    sources: list[TrainingSource],
    val: Dataset | None,
    overwrite: bool,
    earlier_recipes: Sequence[Recipe] = (),
) -> Checkpoint:
    """Return the checkpoint in `output`, or a new one for step 0 if there is none or `overwrite` is set.

    Nothing is written. An existing run must have `recipe` or one of `earlier_recipes`, and keeps the one it has.

    Raises:
        EastError: `output` is a file, or without `overwrite` contains a model or a run with other settings or data.
    """
    if output.exists() and not output.is_dir():
        raise EastError(f"{output} is a file; the output must be a directory")
    identity = _build_identity(recipe, sources, val)
    if not overwrite and (output / CHECKPOINT_FILE).exists():
        checkpoint = Checkpoint.load(output)
        if checkpoint.recipe in earlier_recipes:
            identity = _build_identity(checkpoint.recipe, sources, val)
        stored_identity = checkpoint.identity | checkpoint.recipe.model_dump(mode="json")
        if changes := "; ".join(iter_differences(stored_identity, identity)):
            raise EastError(f"{output} contains another run: {changes}. Choose another output, or pass --overwrite")
        return checkpoint
    datasets = [source.dataset for source in sources] + ([val] if val else [])
    _check_new_run_output(output, recipe, datasets, overwrite)

    network, config = _build_initial_model(recipe)
    trainer_state = dict.fromkeys(("network", "average"), network.state_dict())
    if recipe.start and recipe.unit in (None, config.unit):  # retaining word boxes would conflict with learning lines
        trainer_state["start"] = trainer_state["network"]
    overrides = recipe.model_dump(include={"unit", "threshold", "cell_threshold"}, exclude_none=True)
    return Checkpoint(identity, config.model_dump(mode="json") | overrides, trainer_state)


def prepare_run_directory(output: Location, recipe: Recipe, checkpoint: Checkpoint) -> None:
    """Write the checkpoint that the workers load, and the resolved recipe. At step 0, delete the previous models."""
    checkpoint.save(output)  # first, so that the output is recognized as a run after an interrupt
    (output / RECIPE_FILE).write_bytes(recipe.to_yaml().encode())
    if checkpoint.step == 0:
        delete_model_files(output / MODEL_DIRECTORY)
        delete_temporary_files(output)


def delete_temporary_files(output: Location) -> None:
    """Delete the files in `output` that only an unfinished run needs."""
    delete_model_files(output / INTERIM_MODEL_DIRECTORY)
    (output / RAY_TRAIN_DIRECTORY).delete()


def check_recipe_is_not_output(recipe_uri: str, output_uri: str) -> None:
    """Raise EastError if a new run in `output_uri` would replace the recipe file that it was started with."""
    check_output_file(Location.parse(output_uri) / RECIPE_FILE, is_resolved_recipe, [Location.parse(recipe_uri)])


def _check_new_run_output(output: Location, recipe: Recipe, datasets: list[Dataset], overwrite: bool) -> None:
    """Raise EastError if a new run in `output` would replace an input or a file that east did not write."""
    inputs = [dataset.location for dataset in datasets]
    if recipe.start and recipe.start not in BUNDLED_MODELS and not recipe.start.startswith("models:/"):
        inputs.append(Location.parse(recipe.start))
    check_output_directory(output, inputs)
    check_output_file(output / CHECKPOINT_FILE, is_checkpoint)
    check_output_file(output / RECIPE_FILE, is_resolved_recipe)
    for name in (MODEL_DIRECTORY, INTERIM_MODEL_DIRECTORY):
        check_model_output(output / name, overwrite, inputs)
    if not (output / CHECKPOINT_FILE).exists():
        for name in (MODEL_DIRECTORY, INTERIM_MODEL_DIRECTORY, RAY_TRAIN_DIRECTORY):
            for file, _, _ in (output / name).walk():
                if name == RAY_TRAIN_DIRECTORY or file.name not in MODEL_FILES:
                    raise EastError(f"{file} is not part of a training run; choose another output")


def _build_identity(recipe: Recipe, sources: list[TrainingSource], val: Dataset | None) -> dict[str, Any]:
    """Datasets are identified by fingerprint, so a run can resume after they have moved."""
    data = ", ".join(f"{source.name}={source.dataset.fingerprint}".lstrip("=") for source in sources)
    return recipe.model_dump(mode="json") | {"--data": data, "--val": val and val.fingerprint}


def _build_initial_model(recipe: Recipe) -> tuple[East, ModelConfig]:
    if recipe.network:
        torch.manual_seed(recipe.seed)
        network = East(recipe.network, recipe.pretrained)
        config = ModelConfig(network=network.config, origin="Trained with `east train`.")
    else:
        model = Model.open(resolve_model(str(recipe.start)))
        network = load_network(model)
        config = model.config.model_copy(update={"origin": f"{model.config.origin} Then fine-tuned.".lstrip()})
    return network, config
