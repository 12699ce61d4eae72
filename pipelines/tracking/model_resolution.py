"""Resolution of a `--model` value to a model on the local disk."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from east_core.errors import EastError
from east_core.model.directory import BUNDLED_MODELS, CONFIG_FILE, MODEL_FILES

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

_REGISTRY_PREFIX = "models:/"


def resolve_model(spec: str) -> str:
    """Return a bundled model's name or a local directory, for `Detector`.

    Args:
        spec: A bundled model's name, a directory, an object-store URI or a `models:/` URI. Remote models are
            downloaded once into the user's cache.

    Raises:
        EastError: A remote model does not exist or cannot be downloaded.
    """
    if spec.startswith(_REGISTRY_PREFIX):
        return str(_download_from_registry(spec))
    return str(_download_from_bucket(spec)) if "://" in spec else spec


def pin_model(spec: str) -> str:
    """Return `spec` with an alias resolved to a version and a path made absolute, so all workers load one model."""
    if spec.startswith(_REGISTRY_PREFIX):
        version = _get_model_version(spec)
        return f"{_REGISTRY_PREFIX}{version.name}/{version.version}"
    return spec if "://" in spec or spec in BUNDLED_MODELS else str(Path(spec).expanduser().absolute())


def _download_from_bucket(uri: str) -> Path:
    from pipelines.storage import Location

    directory = Location.parse(uri)
    entries = [file.stat() for name in MODEL_FILES if (file := directory / name).is_file()]
    if not any(entry.location.name == CONFIG_FILE for entry in entries):
        raise EastError(
            f"{uri} is not a model directory: it has no {CONFIG_FILE}; after training, the model is OUT/model"
        )

    def download_model(target: Path) -> None:
        for entry in entries:
            entry.location.download(target)

    # The key includes the config, because the version of an Azure blob has a resolution of one second.
    return _get_cached_directory(f"{entries} {(directory / CONFIG_FILE).read_bytes()!r}", download_model)


def _download_from_registry(spec: str) -> Path:
    from pipelines.tracking.mlflow_run import get_tracking_uri, open_mlflow_client, translate_artifact_errors

    version = _get_model_version(spec)

    def download_model(target: Path) -> None:
        from mlflow.artifacts import download_artifacts

        with open_mlflow_client(get_tracking_uri()) as client:
            source = client.get_model_version_download_uri(version.name, version.version)
        with translate_artifact_errors(source):
            downloaded_directory = Path(
                download_artifacts(source, dst_path=str(target), tracking_uri=get_tracking_uri())
            )
        for file in list(downloaded_directory.iterdir()):
            file.replace(target / file.name)

    return _get_cached_directory(f"{version.source} {version.creation_timestamp}", download_model)


def _get_model_version(spec: str) -> "ModelVersion":
    """Look up `models:/NAME@ALIAS`, `models:/NAME/VERSION` or `models:/NAME[/latest]` in the MLflow registry."""
    from mlflow.exceptions import MlflowException

    from pipelines.tracking.mlflow_run import get_tracking_uri, open_mlflow_client

    match = re.fullmatch(
        r"(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+)|/latest)?", spec[len(_REGISTRY_PREFIX) :]
    )
    if not match:
        raise EastError(f"{spec}: expected models:/NAME@ALIAS, models:/NAME/VERSION or models:/NAME/latest")
    with open_mlflow_client(get_tracking_uri()) as client:
        try:
            if match["version"]:
                return client.get_model_version(match["name"], match["version"])
            return client.get_model_version_by_alias(match["name"], match["alias"] or "latest")
        except MlflowException as error:
            raise MlflowException(f"no {spec} ({error.message})") from error


def _get_cached_directory(cache_key: str, download_model: Callable[[Path], None]) -> Path:
    """Return the cache directory for `cache_key`, calling `download_model` to fill it on a cache miss.

    The directory is created atomically, and a file lock limits a node to one download.
    """
    from filelock import FileLock
    from platformdirs import user_cache_path

    cache_root = user_cache_path("east") / "fetched"
    directory = cache_root / hashlib.sha256(cache_key.encode()).hexdigest()[:24]
    cache_root.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=cache_root) as temporary_directory:
                temporary_path = Path(temporary_directory, "model")
                temporary_path.mkdir()
                download_model(temporary_path)
                temporary_path.rename(directory)
    return directory
