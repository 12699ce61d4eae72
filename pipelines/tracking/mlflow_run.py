"""MLflow runs and model registration. The store is MLFLOW_TRACKING_URI, or ./mlflow.db by default."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, unquote

from east_core.errors import EastError
from pipelines.progress import print_message
from pipelines.redaction import is_secret, redact

if TYPE_CHECKING:  # imported lazily, because importing MLflow takes over a second
    import numpy as np
    from mlflow import MlflowClient

    from east_core.model.directory import Model

_SQLITE_PREFIX = "sqlite:///"
MODEL_ARTIFACT = "model"


def get_tracking_uri() -> str:
    """Return the tracking URI. A SQLite path is made absolute, so that all processes use the same database."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE_PREFIX}mlflow.db"
    database_path = _get_sqlite_path(uri)
    return _SQLITE_PREFIX + quote(str(database_path)) if database_path else uri


def is_local_store() -> bool:
    """Return whether the tracking store is a local file, which other nodes cannot access."""
    return get_tracking_uri().startswith(("sqlite:", "file:"))


def check_registration(name: str) -> None:
    """Raise EastError unless `name` is a NAME or NAME@ALIAS that MLflow will accept when training ends."""
    if not re.fullmatch(r"\w[^/:@]*(@(?!(latest|v\d+)$)[\w-]+)?", name, re.IGNORECASE):
        raise EastError(
            f"--register {name}: expected NAME or NAME@ALIAS, such as forms@champion; "
            "a name has no / or :, and an alias is one word, but not latest or v1"
        )


def _get_sqlite_path(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE_PREFIX):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE_PREFIX))).absolute()


@cache
def _get_client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri=uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)


@contextmanager
def open_mlflow_client(uri: str) -> Iterator["MlflowClient"]:
    """Yield a client for the tracking `uri`. MLflow errors in the block become a one-line, redacted EastError."""
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield _get_client(uri)
    except (MlflowException, SQLAlchemyError, OSError) as error:
        cause = "cannot connect" if "Max retries exceeded" in str(error) else str(error).strip().partition("\n")[0]
        raise EastError(redact(f"MLflow at {uri}: {cause}; check MLFLOW_TRACKING_URI")) from None


@contextmanager
def translate_artifact_errors(artifact_uri: str) -> Iterator[None]:
    """Raise any error of the block as EastError. Each artifact store has its own SDK, which may not be installed."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise EastError(
            redact(f"cannot access MLflow's artifacts at {artifact_uri}: {cause}; check the credentials and SDK")
        ) from None


@dataclass(frozen=True)
class MlflowRun:
    """A picklable handle to an MLflow run. As a context manager, it sets the run's final status on exit.

    Failures to log parameters, metrics and images are printed and do not raise.
    """

    id: str
    _tracking_uri: str = field(repr=False)  # may contain a password

    @classmethod
    def start(cls, experiment: str, name: str, run_id: str | None = None) -> "MlflowRun":
        """Resume the run `run_id` if it exists, otherwise create a run called `name` in `experiment`.

        Raises:
            EastError: The tracking store is unavailable.
        """
        uri = get_tracking_uri()
        with open_mlflow_client(uri) as client:
            if run_id and _is_run_active(client, run_id):
                client.update_run(run_id, status="RUNNING")
                return cls(run_id, uri)
            run = client.create_run(_get_or_create_experiment(client, experiment, uri), run_name=redact(name))
            return cls(run.info.run_id, uri)

    @property
    def uri(self) -> str:
        """The tracking URI, with credentials redacted."""
        return redact(self._tracking_uri)

    def __str__(self) -> str:
        return f"MLflow run {self.id} in {self.uri}"

    @contextmanager
    def _open_best_effort_client(self) -> Iterator["MlflowClient"]:
        """Yield a client whose errors are printed instead of raised, so that a failed log call does not end the job."""
        try:
            with open_mlflow_client(self._tracking_uri) as client:
                yield client
        except EastError as error:
            print_message(f"Not logged: {error}")

    def _access_artifacts(self, client: "MlflowClient") -> AbstractContextManager[None]:
        return translate_artifact_errors(client.get_run(self.id).info.artifact_uri)

    def check_artifact_store(self) -> None:
        """Raise EastError unless an empty artifact can be written."""
        with open_mlflow_client(self._tracking_uri) as client, self._access_artifacts(client):
            client.log_text(self.id, "", "write-check.txt")

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log nested `params` under dotted names. Parameters are immutable, so a resumed run keeps its first values."""
        from mlflow.entities import Param

        with self._open_best_effort_client() as client:
            logged_params = client.get_run(self.id).data.params
            new_params = [Param(name, value) for name, value in _flatten_params(params) if name not in logged_params]
            client.log_batch(self.id, params=new_params)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now_ms = int(time() * 1000)
        with self._open_best_effort_client() as client:
            client.log_batch(self.id, [Metric(name, float(value), now_ms, step) for name, value in metrics.items()])

    def log_image(self, pixels: "np.ndarray", name: str) -> None:
        """Log (H, W, 3) RGB `pixels` as the artifact `name`, in PNG format unless `name` has a suffix."""
        with self._open_best_effort_client() as client, self._access_artifacts(client):
            client.log_image(self.id, pixels, artifact_file=name if Path(name).suffix else f"{name}.png")

    def log_model(self, model: "Model") -> str:
        """Upload `model` as an MLflow model, unless the run has one with the same digest, and return its artifact.

        The first model is the artifact `model`. Later ones get other names, so registered versions never change.

        Raises:
            EastError: The upload failed.
        """
        from pipelines.tracking.pyfunc_model import save_pyfunc_model

        tag = f"east.model.{model.digest}"
        with open_mlflow_client(self._tracking_uri) as client:
            if artifact_name := client.get_run(self.id).data.tags.get(tag):
                return artifact_name
            with TemporaryDirectory() as directory:
                save_pyfunc_model(model, Path(directory))
                with self._access_artifacts(client):
                    is_first = not client.list_artifacts(self.id, MODEL_ARTIFACT)
                    artifact_name = MODEL_ARTIFACT if is_first else f"{MODEL_ARTIFACT}-{model.digest[:12]}"
                    client.log_artifacts(self.id, directory, artifact_name)
            client.set_tag(self.id, tag, artifact_name)
        return artifact_name

    def register_model(self, name: str, artifact_name: str) -> str:
        """Register a result of `log_model` as NAME or NAME@ALIAS, and return its `models:/` URI. Idempotent."""
        from mlflow.exceptions import MlflowException

        name, _, alias = name.partition("@")
        with open_mlflow_client(self._tracking_uri) as client:
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            source = f"{client.get_run(self.id).info.artifact_uri}/{artifact_name}"
            run_versions = client.search_model_versions(f"run_id = '{self.id}'")
            matches = (version for version in run_versions if (version.name, version.source) == (name, source))
            version = next(matches, None) or client.create_model_version(name, source, self.id)
            if alias:
                client.set_registered_model_alias(name, alias, version.version)
        return f"models:/{name}/{version.version}"

    def finish(self, status: Literal["FINISHED", "FAILED", "KILLED"] = "FINISHED") -> None:
        """Mark the run as terminated with `status`."""
        with self._open_best_effort_client() as client:
            client.set_terminated(self.id, status)

    def __enter__(self) -> "MlflowRun":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Set the status to FAILED after an exception, KILLED after an interrupt, and FINISHED otherwise."""
        self.finish("FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED")


def _is_run_active(client: "MlflowClient", run_id: str) -> bool:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise


def _get_or_create_experiment(client: "MlflowClient", name: str, uri: str) -> str:
    """Return the ID of the experiment `name` in the tracking store at `uri`."""
    from mlflow.exceptions import MlflowException

    if not client.get_experiment_by_name(name):
        database_path = _get_sqlite_path(uri)  # store artifacts next to the database, not in the working directory
        try:
            client.create_experiment(name, (database_path.parent / "mlruns" / name).as_uri() if database_path else None)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # created concurrently by another job
                raise
    return client.get_experiment_by_name(name).experiment_id  # type: ignore[union-attr]


def _flatten_params(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the redacted value of each leaf of `params`."""
    for key, value in params.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _flatten_params(value, f"{name}.")
        else:
            yield name, "***" if is_secret(name) else redact(str(value))
