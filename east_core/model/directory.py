"""A model on disk: `config.json`, `model.safetensors` and, optionally, `model.onnx`."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from east_core.errors import EastError, check_format_version, format_validation_error
from east_core.installation import FULL_INSTALL_HINT
from east_core.model.config import FORMAT_VERSION, ModelConfig
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, ORIENTATION_WEIGHTS_FILE

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
GRAPH_FILE = "model.onnx"
MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE, GRAPH_FILE, ORIENTATION_WEIGHTS_FILE, ORIENTATION_GRAPH_FILE)
BUNDLED_MODELS = {name: Path(__file__).parents[1] / "weights" / name for name in ("small", "large")}


@dataclass(frozen=True)
class Model:
    """A model directory with its validated config."""

    path: Path
    config: ModelConfig

    @classmethod
    def open(cls, name_or_path: str | Path) -> Self:
        """Open a model and validate its config. The weights are not loaded.

        Args:
            name_or_path: `small`, `large` or a local directory. Write `./small` for a directory with a bundled name.

        Raises:
            EastError: The directory or a required file is missing, or the config is invalid or of a newer format.
        """
        path = BUNDLED_MODELS.get(name_or_path) if isinstance(name_or_path, str) else None
        if path and not (path / WEIGHTS_FILE).is_file():
            raise EastError(f"model {name_or_path} is not part of east-lite; {FULL_INSTALL_HINT}")
        path = path or Path(name_or_path).expanduser().absolute()
        if not path.is_dir():
            raise EastError(f"{name_or_path}: no such model; use {', '.join(BUNDLED_MODELS)} or a model directory")
        for name in (CONFIG_FILE, WEIGHTS_FILE):
            if not (path / name).is_file():
                hint = f"; did you mean {path / 'model'}?" if (path / "model" / name).is_file() else ""
                raise EastError(f"{path}: not a model directory, as it has no {name}{hint}")
        return cls(path, _read_config(path / CONFIG_FILE))

    @cached_property
    def network_digest(self) -> str:
        """SHA-256 of the weights and the architecture, which together determine the exported ONNX graph."""
        architecture = self.config.network.model_dump_json(exclude_defaults=True)
        return _compute_digest(architecture, [self.path / WEIGHTS_FILE])

    @cached_property
    def digest(self) -> str:
        """SHA-256 of every file that affects detection results. It does not depend on the directory's path."""
        optional_paths = [self.path / name for name in (GRAPH_FILE, ORIENTATION_WEIGHTS_FILE, ORIENTATION_GRAPH_FILE)]
        return _compute_digest(self.network_digest, [self.path / CONFIG_FILE, *filter(Path.exists, optional_paths)])


def _compute_digest(text: str, paths: list[Path]) -> str:
    digest = hashlib.sha256(text.encode())
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read_config(path: Path) -> ModelConfig:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise EastError(f"{path}: cannot be read as JSON: {error}") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise EastError(f"{path}: has no format_version; use a directory that `east train` or `east export` wrote")
    check_format_version(str(path), fields["format_version"], FORMAT_VERSION)
    try:
        return ModelConfig.model_validate(fields)
    except ValidationError as error:
        raise EastError(f"{path}: {format_validation_error(error)}") from error
