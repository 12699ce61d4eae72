"""Training recipes: the model, data and optimization settings of a run. Hardware settings are in `settings`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from east_core.datasets.augment import AugmentConfig
from east_core.errors import EastError, format_validation_error
from east_core.evaluation import PROTOCOLS
from east_core.model.config import NetworkConfig
from east_core.model.losses import LossConfig
from east_core.settings import Settings
from pipelines.storage import Location

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
BUNDLED_RECIPES = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}
MAX_RECIPE_BYTES = 1 << 20


class SourceConfig(Settings):
    """The sampling weight and augmentation of a dataset that is passed as `--data NAME=DATASET`."""

    weight: PositiveFloat = 1.0
    """The source's fraction of each batch is `weight` divided by the sum of all sources' weights."""
    augment: AugmentConfig = AugmentConfig()
    """Unset values are inherited from the recipe's `augment`."""


class OptimizerConfig(Settings):
    """AdamW, which without weight decay is the paper's Adam."""

    learning_rate: PositiveFloat = 2e-3
    backbone_factor: NonNegativeFloat = 1.0
    """The backbone's learning rate, as a multiple of `learning_rate`."""
    weight_decay: NonNegativeFloat = 0.05
    beta2: float = Field(0.99, gt=0, lt=1)
    clip_norm: PositiveFloat | None = 5.0
    """Maximum L2 norm of the gradient, or None for no clipping."""
    warmup_steps: NonNegativeInt = 200
    """Steps of linear warmup, limited to a tenth of the run."""
    decay_every: PositiveInt | None = None
    """Divide the learning rate by ten at this interval in steps. If None, use a cosine schedule."""
    floor: float = Field(0.01, ge=0, le=1)
    """The minimum learning rate, as a fraction of `learning_rate`."""

    def get_learning_rate(self, step: int, total_steps: int) -> float:
        """Return the learning rate at the zero-based `step` of a run of `total_steps`."""
        warmup = min(1.0, (step + 1) / max(1, min(self.warmup_steps, total_steps // 10)))
        if self.decay_every:
            decay = max(self.floor, 0.1 ** (step // self.decay_every))
        else:
            decay = self.floor + (1 - self.floor) * (1 + math.cos(math.pi * step / total_steps)) / 2
        return self.learning_rate * warmup * decay


class RetentionConfig(Settings):
    """Measures against forgetting what the `start` model can do. The defaults disable them."""

    replay_fraction: float = Field(0.0, ge=0, lt=1)
    """The fraction of each batch that is rendered images, on which the network is trained to match `start`."""
    distillation_weight: PositiveFloat = 1.0
    """The weight of the loss on those images."""
    start_weight: float = Field(0.0, ge=0, lt=1)
    """The model's weights are this fraction of those of `start`, plus the remaining fraction of the trained ones."""


class ValidationConfig(Settings):
    """Validation and early stopping, which apply with `--val`."""

    every: PositiveInt = 1000
    """Steps between validations. The last step is validated too."""
    patience: PositiveInt | None = 10
    """Stop after this many consecutive validations without a higher F-score."""
    protocol: str = "icdar2015"

    @field_validator("protocol")
    @classmethod
    def _check_protocol(cls, protocol: str) -> str:
        if protocol not in PROTOCOLS:
            raise ValueError(f"should be one of {', '.join(PROTOCOLS)}")
        return protocol


class Recipe(Settings):
    """The settings of a training run. Field names are the keys of recipe files and of `--set`."""

    start: str | None = None
    """The model to fine-tune, in any form that `--model` accepts."""
    network: NetworkConfig | None = None
    """The architecture of a new network, instead of `start`."""
    pretrained: bool | str = True
    """A new backbone's weights: true for ImageNet, a hub name or directory, or false for random ones."""
    unit: Literal["word", "line"] | None = None
    """The text unit of one labeled box. Defaults to the unit of `start`, or to a word."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The finished model's default minimum score of a box."""
    cell_threshold: float | None = Field(None, gt=0, lt=1)
    """The finished model's default minimum score of a cell."""

    steps: PositiveInt = 30_000
    batch_size: PositiveInt = 24
    """The global batch size: crops per step, summed over all workers."""
    crop_size: int = Field(512, ge=64, le=4096, multiple_of=32)
    crops_per_image: int = Field(1, ge=1, le=16)
    """The number of consecutive steps that cut crops from the same images. Decoding is most of a crop's CPU time."""
    seed: int = Field(0, ge=0, lt=2**32)
    augment: AugmentConfig = AugmentConfig()
    sources: dict[str, SourceConfig] = Field(default_factory=dict)

    loss: LossConfig = LossConfig()
    optimiser: OptimizerConfig = OptimizerConfig()
    freeze_batch_norm: bool = False
    """Do not update the running statistics of batch norm layers."""
    average_steps: PositiveInt = 400
    """The horizon of the weights' exponential moving average, limited to a tenth of the completed steps."""
    retention: RetentionConfig = RetentionConfig()

    validation: ValidationConfig = ValidationConfig()
    checkpoint_every: PositiveInt = 1000
    log_every: PositiveInt = 50
    """Steps between metric logs. On a GPU, only logging, validation and checkpoints synchronize with the device."""

    @model_validator(mode="after")
    def _check_start_or_network(self) -> Self:
        if self.start and self.network:
            raise ValueError("`start` already defines the network; remove the `network` settings, or set start=null")
        if not self.start and not self.network:
            raise ValueError("set `start` to a model, or `network.backbone` for a new network")
        return self

    @property
    def replay_count(self) -> int:
        """The number of rendered crops at the end of each global batch. At least one crop is from the datasets."""
        return min(math.ceil(self.batch_size * self.retention.replay_fraction), self.batch_size - 1)

    def to_yaml(self) -> str:
        """Serialize every setting, including defaults, in the format that `load_recipe` reads."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False)


@dataclass(frozen=True)
class RecipeRequest:
    """A recipe as a command states it. Unlike the resolved recipe, it does not change with the bundled recipes."""

    name: str
    """The command's argument, for error messages."""
    base: str | None
    """The bundled recipe that provides the other settings."""
    settings: dict[str, Any]
    """The settings of the user's file and of `--set`."""

    @classmethod
    def parse(cls, name_or_file: str, overrides: Sequence[str] = ()) -> Self:
        """Read the arguments of a command, without validating the settings.

        Args:
            name_or_file: The name of a bundled recipe, or the path or URI of a YAML file.
            overrides: `KEY=VALUE` strings with dotted keys and YAML values, such as `optimiser.learning_rate=1e-4`.

        Raises:
            EastError: The recipe is missing, or is not valid YAML.
        """
        base, settings = (name_or_file, {}) if name_or_file in BUNDLED_RECIPES else _read_recipe_file(name_or_file)
        for override in overrides:
            settings = _merge_settings(settings, _parse_override(override))
        return cls(name_or_file, base, settings)

    def resolve(self, defaults: Recipe | None = None) -> Recipe:
        """Return `settings` applied to `defaults`, or else to `base`. Raises EastError for an invalid setting."""
        base_settings = defaults.model_dump(mode="json") if defaults else _read_bundled_settings(self.base)
        settings = _merge_settings(base_settings, self.settings)
        if isinstance(sources := settings.get("sources"), dict):
            common = {"augment": settings.get("augment", {})}
            settings["sources"] = {name: _merge_settings(common, source or {}) for name, source in sources.items()}
        try:
            return Recipe.model_validate(settings)
        except ValidationError as error:
            raise EastError(f"recipe {self.name}: {format_validation_error(error)}") from error

    def to_yaml(self) -> str:
        """Serialize `base` and `settings`, with sorted keys."""
        return yaml.safe_dump({"base": self.base, "settings": self.settings})


def load_recipe(name_or_file: str, overrides: Sequence[str] = ()) -> Recipe:
    """Return the validated recipe for the arguments of `RecipeRequest.parse`."""
    return RecipeRequest.parse(name_or_file, overrides).resolve()


def iter_differences(previous: Any, current: Any, key: str = "") -> Iterator[str]:
    """Yield a description of each value that differs between two nested dictionaries. `key` is their dotted path."""
    if isinstance(previous, dict) and isinstance(current, dict):
        for name in previous | current:
            yield from iter_differences(previous.get(name), current.get(name), f"{key}.{name}" if key else name)
    elif previous != current:
        previous, current = ("unset" if value is None else value for value in (previous, current))
        yield f"{key} was {previous} and is now {current}"


def _read_recipe_file(uri: str) -> tuple[str | None, dict[str, Any]]:
    """Return the file's `base` and its other settings."""
    location = Location.parse(uri)
    if not location.exists() or location.is_dir():
        raise EastError(f"{uri}: no such recipe; use {', '.join(BUNDLED_RECIPES)} or a YAML file")
    settings = _parse_yaml(location.read_bytes(MAX_RECIPE_BYTES), uri)
    if not isinstance(settings, dict):
        raise EastError(f"{uri}: expected lines of `setting: value`")
    base = str(settings.pop("base")) if "base" in settings else None
    if base is not None and base not in BUNDLED_RECIPES:
        raise EastError(f"{uri}: base should be one of {', '.join(BUNDLED_RECIPES)}, not {base}")
    return base, settings


def _read_bundled_settings(name: str | None) -> dict[str, Any]:
    """Return the settings of the bundled recipe `name`, merged over those of its own base."""
    if name is None:
        return {}
    base, settings = _read_recipe_file(str(BUNDLED_RECIPES[name]))
    return _merge_settings(_read_bundled_settings(base), settings)


def _parse_override(override: str) -> Any:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise EastError(f"--set {override}: expected KEY=VALUE, such as steps=500")
    value = _parse_yaml(text, f"--set {override}")
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise EastError(f"{origin}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise EastError(f"{origin}: not text; save the recipe as YAML in UTF-8") from error


def _merge_settings(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {name: _merge_settings(base.get(name), value) for name, value in override.items()}
    return override
