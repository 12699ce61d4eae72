"""The output directory of a training run: its layout, and the conditions for resuming it."""

from typing import Any

import torch

from east_core.errors import EastError
from east_core.model.config import ModelConfig
from east_core.model.directory import BUNDLED_MODELS, MODEL_FILES, Model
from east_core.model.network import East
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, ORIENTATION_WEIGHTS_FILE
from east_core.model.weights import load_network
from pipelines.dataset import Dataset
from pipelines.storage import Location
from pipelines.storage.model_outputs import check_model_output, delete_model_files
from pipelines.storage.output_formats import is_checkpoint, is_resolved_recipe
from pipelines.storage.outputs import check_output_directory, check_output_file
from pipelines.tracking.model_resolution import resolve_model
from pipelines.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from pipelines.train.recipe import Recipe, RecipeRequest, iter_differences
from pipelines.train.sampler import TrainingSource

RECIPE_FILE = "resolved-recipe.yaml"  # not recipe.yaml, which could be the user's file
MODEL_DIRECTORY = "model"
INTERIM_MODEL_DIRECTORY = "model-so-far"  # deleted when the run finishes
RAY_TRAIN_DIRECTORY = "_ray"  # Ray Train requires a directory that all workers can access


def find_checkpoint(output: Location) -> Checkpoint | None:
    """Return the checkpoint in `output`, or None if there is none."""
    return Checkpoint.load(output) if (output / CHECKPOINT_FILE).exists() else None


def select_recipe(request: RecipeRequest, checkpoint: Checkpoint | None) -> Recipe:
    """Resolve `request`. The command that started `checkpoint` gets its recipe, even if a bundled one has changed."""
    if checkpoint and checkpoint.recipe_request is None:
        return request.resolve(checkpoint.recipe)  # the command is unknown, so only its own settings can be compared
    if checkpoint and checkpoint.recipe_request == request.to_yaml():
        return checkpoint.recipe
    return request.resolve()


def check_same_run(
    output: Location, checkpoint: Checkpoint, recipe: Recipe, sources: list[TrainingSource], val: Dataset | None
) -> None:
    """Raise EastError unless `checkpoint`, which is in `output`, has these settings and datasets."""
    stored_identity = checkpoint.identity | checkpoint.recipe.model_dump(mode="json")
    if changes := "; ".join(iter_differences(stored_identity, _build_identity(recipe, sources, val))):
        raise EastError(f"{output} contains another run: {changes}. Choose another output, or pass --overwrite")


def create_checkpoint(
    output: Location, recipe: Recipe, sources: list[TrainingSource], val: Dataset | None, overwrite: bool
) -> Checkpoint:
    """Return the checkpoint of step 0 of a new run in `output`. Nothing is written.

    Raises:
        EastError: `output` is a file, or the run would replace a file that it may not.
    """
    if output.exists() and not output.is_dir():
        raise EastError(f"{output} is a file; the output must be a directory")
    datasets = [source.dataset for source in sources] + ([val] if val else [])
    _check_new_run_output(output, recipe, datasets, overwrite)

    network, config, orientation_files = _build_initial_model(recipe)
    trainer_state = dict.fromkeys(("network", "average"), network.state_dict())
    if recipe.start and recipe.unit in (None, config.unit):  # retaining word boxes would conflict with learning lines
        trainer_state["start"] = trainer_state["network"]
    overrides = recipe.model_dump(include={"unit", "threshold", "cell_threshold"}, exclude_none=True)
    identity, model_config = _build_identity(recipe, sources, val), config.model_dump(mode="json") | overrides
    return Checkpoint(identity, model_config, trainer_state, orientation_files=orientation_files)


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


def _build_initial_model(recipe: Recipe) -> tuple[East, ModelConfig, dict[str, bytes]]:
    """Return the network, its config, and the files of the start model's own orientation classifier."""
    if recipe.network:
        torch.manual_seed(recipe.seed)
        network = East(recipe.network, recipe.pretrained)
        return network, ModelConfig(network=network.config, origin="Trained with `east train`."), {}
    model = Model.open(resolve_model(str(recipe.start)))
    config = model.config.model_copy(update={"origin": f"{model.config.origin} Then fine-tuned.".lstrip()})
    paths = [model.path / ORIENTATION_WEIGHTS_FILE, model.path / ORIENTATION_GRAPH_FILE]
    return load_network(model), config, {path.name: path.read_bytes() for path in paths if path.exists()}
