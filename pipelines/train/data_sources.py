"""The datasets of a run, from its `--data` arguments."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from east_core.datasets.preview import render_preview_sheet
from east_core.errors import EastError
from east_core.geometry.output_channels import Geometry
from pipelines.dataset import Dataset
from pipelines.train.recipe import Recipe
from pipelines.train.sampler import CropSampler, TrainingSource

NAMED_SOURCE_PATTERN = re.compile(r"([\w-]+)=(.+)")


def open_sources(recipe: Recipe, data: Sequence[str]) -> list[TrainingSource]:
    """Open the training datasets.

    Args:
        recipe: Provides each source's weight and augmentation.
        data: The `--data` arguments: DATASET, or NAME=DATASET where NAME is a key of `recipe.sources`.

    Raises:
        EastError: A dataset is missing or empty, no dataset has a labeled word, or NAME is not in the recipe.
    """
    sources = [_open_source(argument, recipe) for argument in data]
    for source in sources:
        if not len(source.dataset):
            raise EastError(f"{source.dataset.location} has no images")
    if not any(source.dataset.totals.words for source in sources):  # images without text are useful in a mix
        names = ", ".join(str(source.dataset.location) for source in sources)
        raise EastError(
            f"{names}: no labeled words to train on, so the model would learn to detect nothing; "
            "check the --labels and --format of `east prepare`, or add a dataset with words"
        )
    return sources


def build_sampler(recipe: Recipe, sources: list[TrainingSource], geometry: Geometry) -> CropSampler:
    """Return the sampler of a run of `recipe` on `sources`, for a network with `geometry`."""
    return CropSampler(
        sources, recipe.seed, recipe.batch_size, recipe.crop_size, geometry, recipe.crops_per_image, recipe.replay_count
    )


def render_preview(sampler: CropSampler, crop_count: int) -> np.ndarray:
    """Return an (H, W, 3) uint8 RGB grid of the first `crop_count` crops of the datasets, with their labels."""
    examples = list(replace(sampler, batch_size=crop_count, replay_count=0).iter_examples(range(1), range(crop_count)))
    return render_preview_sheet([example.crop for example in examples], [example.image_id for example in examples])


def _open_source(argument: str, recipe: Recipe) -> TrainingSource:
    match = NAMED_SOURCE_PATTERN.fullmatch(argument)
    if not match or Path(argument).exists():  # a directory name can contain `=`, as in split=train
        return TrainingSource("", Dataset.open(argument), 1.0, recipe.augment)
    name, uri = match.groups()
    if name not in recipe.sources:
        raise EastError(f"{argument}: the recipe has no source {name}; add it with --set sources.{name}.weight=1")
    return TrainingSource(name, Dataset.open(uri), recipe.sources[name].weight, recipe.sources[name].augment)
