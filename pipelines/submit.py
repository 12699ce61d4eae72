"""Submits a command as a job to a Ray cluster and streams its output."""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp
import tenacity
import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from east_core.errors import EastError
from pipelines.redaction import is_secret, redact

RECONNECT_TIMEOUT_S = 120.0  # how long the cluster may be unreachable while logs are streamed

_PACKAGE_DIRECTORY = Path(__file__).parent
_SECRET_HINT = "Ray logs a job's command and variables, so set it in the nodes' own environment"


def build_entrypoint(command: Sequence[str], east_commands: Collection[str]) -> str:
    """Return the job's shell command line. An `east` command runs the uploaded code, not the image's copy.

    Args:
        command: The program and its arguments. The leading `east` is optional.
        east_commands: The names of the `east` subcommands.

    Raises:
        EastError: An argument looks like a secret.
    """
    arguments = list(command)
    for argument in arguments:
        name, separator, _ = argument.partition("=")
        is_setting = (separator or argument.startswith("--")) and "/" not in name
        if redact(argument) != argument or (is_setting and is_secret(name)):
            raise EastError(f"the command contains a secret ({redact(name)}); {_SECRET_HINT}")
    if arguments[0] == "east" or arguments[0] in east_commands:
        arguments = ["python", "-P", "-m", "pipelines.cli", *(arguments[1:] if arguments[0] == "east" else arguments)]
    return shlex.join(arguments)


def build_runtime_env(file: Path | None, working_dir: Path | None, variables: Sequence[str]) -> dict[str, Any]:
    """Return the job's Ray `runtime_env`: this installation's packages, merged with the user's settings.

    Args:
        file: A YAML file with additional `runtime_env` keys.
        working_dir: A directory to upload, in which the job runs.
        variables: Environment variables as NAME=VALUE. They override those in `file`.

    Raises:
        EastError: `file` or a variable is malformed, or a variable looks like a secret.
    """
    base_runtime_env = _read_runtime_env(_PACKAGE_DIRECTORY / "runtime_env.yaml")
    user_runtime_env = _read_runtime_env(file) if file else {}
    user_modules = [
        module for module in user_runtime_env.get("py_modules", []) if module not in base_runtime_env["py_modules"]
    ]
    env_vars = base_runtime_env["env_vars"] | {
        name: str(value) for name, value in user_runtime_env.get("env_vars", {}).items()
    }
    for variable in variables:
        name, separator, value = variable.partition("=")
        if not (name and separator):
            raise EastError("--env takes NAME=VALUE")
        env_vars[name] = value
    for name, value in env_vars.items():
        if is_secret(name) or redact(value) != value:
            raise EastError(f"{name} contains a secret; {_SECRET_HINT}")
    return {
        **user_runtime_env,
        **({"working_dir": str(working_dir)} if working_dir else {}),
        "py_modules": [str(_PACKAGE_DIRECTORY.parent / module) for module in base_runtime_env["py_modules"]]
        + user_modules,
        "excludes": base_runtime_env["excludes"] + user_runtime_env.get("excludes", []),
        "env_vars": env_vars,
    }


def _read_runtime_env(file: Path) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # report only the line number: the text may be a secret
        raise EastError(f"{file}{f', line {mark.line + 1}' if mark else ''}: not valid YAML") from error
    if not isinstance(fields, dict):
        raise EastError(f"{file}: expected the keys of a Ray runtime environment, such as env_vars or pip")
    fields = {key: value for key, value in fields.items() if value is not None}
    for key, expected_type in {"env_vars": dict, "py_modules": list, "excludes": list}.items():
        if not isinstance(fields.get(key, expected_type()), expected_type):
            raise EastError(f"{file}: {key} must be a {'mapping' if expected_type is dict else 'list'}")
    return fields


@dataclass(frozen=True)
class SubmittedJob:
    """A job that a cluster has accepted. It keeps running whether or not its logs are streamed."""

    id: str
    address: str
    _client: JobSubmissionClient

    @classmethod
    def submit(cls, address: str, entrypoint: str, runtime_env: dict[str, Any]) -> Self:
        """Upload `runtime_env` to the Ray dashboard at `address` and start the shell command `entrypoint`.

        Raises:
            EastError: The dashboard is unreachable, or rejects the token or the job.
        """
        address = address if "://" in address else f"http://{address}"
        if not address.startswith(("http://", "https://")):
            raise EastError(f"{redact(address)}: expected the address of Ray's dashboard, such as http://head:8265")
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # they would override the client's address argument
            os.environ.pop(name, None)
        with _convert_client_errors(address):
            client = JobSubmissionClient(address)
            return cls(client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env), redact(address), client)

    def stream_logs(self, write: Callable[[str], object]) -> int:
        """Call `write` with the job's output until the job ends, reconnecting as needed, and return its exit code."""
        with _convert_client_errors(self.address):
            details = asyncio.run(self._tail_logs(write))
        if details.status == JobStatus.SUCCEEDED:
            return 0
        if exit_code := details.driver_exit_code:
            return exit_code if exit_code > 0 else 128 - exit_code  # as a shell reports a signal
        cause = (details.message or "").strip().rpartition("\n")[2]
        raise EastError(f"job {self.id} {details.status.lower()}: {cause}")

    async def _tail_logs(self, write: Callable[[str], object]) -> JobDetails:
        written_length = 0
        while True:
            received_length = 0  # every connection starts at the beginning of the log
            with suppress(RuntimeError, aiohttp.ClientError):
                async for text in self._client.tail_job_logs(self.id):
                    write(text[max(written_length - received_length, 0) :])
                    received_length += len(text)
                    written_length = max(written_length, received_length)
                if (details := self._get_details()).status.is_terminal():
                    return details
            await asyncio.sleep(1)
            self._get_details()  # blocks until the cluster is reachable, or raises after the timeout

    def _get_details(self) -> JobDetails:
        retrying = tenacity.Retrying(
            wait=tenacity.wait_fixed(2), stop=tenacity.stop_after_delay(RECONNECT_TIMEOUT_S), reraise=True
        )
        return retrying(self._client.get_job_info, self.id)


@contextmanager
def _convert_client_errors(address: str) -> Iterator[None]:
    """Convert the exceptions of Ray's job client to `EastError`, and suppress its log lines about uploads."""
    logging.disable(logging.WARNING)
    try:
        yield
    except AuthenticationError as error:
        raise EastError(
            f"{redact(address)} requires the cluster's token; put it in RAY_AUTH_TOKEN or in ~/.ray/auth_token"
        ) from error
    except BrokenPipeError:
        raise
    except (OSError, aiohttp.ClientError) as error:
        raise EastError(
            f"no Ray dashboard responds at {redact(address)}; check --address (the port is usually 8265)"
        ) from error
    except (RuntimeError, ValueError, TypeError) as error:
        raise EastError(redact(f"{address}: {str(error).strip().splitlines()[-1]}")) from error
    finally:
        logging.disable(logging.NOTSET)
