"""The state of a training run, in one file that is replaced atomically.

The driver writes the checkpoint of step 0, so workers always start by loading one.
"""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from east_core.errors import EastError, check_format_version
from east_core.model.config import ModelConfig
from east_core.model.directory import MODEL_FILES
from east_core.model.network import East
from east_core.model.weights import save_model
from pipelines.storage import Location
from pipelines.train.recipe import Recipe, RetentionConfig

FORMAT_VERSION = 3  # each version has only added fields and recipe settings, whose defaults keep the earlier behavior
CHECKPOINT_FILE = "checkpoint.pt"
# Fields whose key in the file differs from their name. All other field names are keys of the file format too.
SERIALIZED_KEYS = {"trainer_state": "learner", "best_weights": "best"}


@dataclass
class Checkpoint:
    """Everything that is needed to resume a run, or to write its model."""

    identity: dict[str, Any]
    """The resolved recipe and the dataset fingerprints. Only a command with the same identity may resume the run."""
    model_config: dict[str, Any]
    """The serialized `ModelConfig` of the resulting model."""
    trainer_state: dict[str, Any]
    """`Trainer.state_dict()`: the network, its exponential moving average (EMA), the optimizer and the start model."""
    run_id: str | None = None
    """The MLflow run ID."""
    step: int = 0
    """The number of completed steps."""
    finished: bool = False
    scores: dict[int, float] = field(default_factory=dict)
    """Validation F-score by step."""
    best_weights: dict[str, Tensor] | None = None
    """The model's weights at `best_step`, or None if they are the EMA weights in `trainer_state`."""
    recipe_request: str | None = None
    """`RecipeRequest.to_yaml()` of the command that started the run; None if it started before format version 3."""
    orientation_files: dict[str, bytes] = field(default_factory=dict)
    """The start model's own orientation classifier, by file name."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, run_directory: Location) -> Self:
        """Read the checkpoint in `run_directory` onto the CPU, without running pickled code.

        Raises:
            EastError: The file is missing, corrupt or of a newer format version.
        """
        file = run_directory / CHECKPOINT_FILE
        field_names = {key: name for name, key in SERIALIZED_KEYS.items()}
        try:
            stored = dict(torch.load(io.BytesIO(file.read_bytes()), map_location="cpu", weights_only=True))
            check_format_version(str(file), stored["format_version"], FORMAT_VERSION)
            stored["format_version"] = FORMAT_VERSION
            return cls(**{field_names.get(key, key): value for key, value in stored.items()})
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, ValueError) as error:
            raise EastError(f"{file} is corrupt or is not an east checkpoint; delete it to restart") from error

    def save(self, run_directory: Location) -> None:
        """Atomically replace the checkpoint in `run_directory`."""
        buffer = io.BytesIO()
        torch.save({SERIALIZED_KEYS.get(name, name): value for name, value in vars(self).items()}, buffer)
        (run_directory / CHECKPOINT_FILE).write_bytes(buffer.getvalue())

    @property
    def recipe(self) -> Recipe:
        """The recipe that the run started with. Settings that were added since then have their defaults."""
        return Recipe.model_validate({key: value for key, value in self.identity.items() if not key.startswith("--")})

    @property
    def effective_recipe(self) -> Recipe:
        """`recipe`, without its `retention` settings if the run has no start model to retain."""
        has_start = "start" in self.trainer_state
        return self.recipe if has_start else self.recipe.model_copy(update={"retention": RetentionConfig()})

    @property
    def model(self) -> ModelConfig:
        """`model_config`, parsed."""
        return ModelConfig(**self.model_config)

    @property
    def best_step(self) -> int:
        """The first step with the highest F-score; the current step without validation or while all scores are 0."""
        if not any(self.scores.values()):
            return self.step
        return max(self.scores, key=self.scores.__getitem__)

    def build_network(self) -> East:
        """Return a network with this run's architecture and random weights."""
        return East(self.model.network)

    def write_model(self, directory: Path) -> None:
        """Write a model directory with the weights of `best_step`."""
        network = self.build_network()
        network.load_state_dict(self.best_weights or self.trainer_state["average"])
        save_model(network, self.model, directory)
        for name in self.orientation_files.keys() & MODEL_FILES:
            (directory / name).write_bytes(self.orientation_files[name])
