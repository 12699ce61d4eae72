"""Ray, MLflow and storage around `east_core`. Private, apart from the Serve application's import path."""

import os

# Ray and MLflow read these variables at import, and the processes that they start inherit them.
_DEFAULT_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise `uv run east` builds a second environment for the workers
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),  # the default limits uploads and responses to 4 MB
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # otherwise a logged model gets the working directory's uv project files
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default retries an unreachable server for four minutes
    "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",  # a background request that only tracing needs
}
for _name, _value in _DEFAULT_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)

if os.environ.get("RAY_ADDRESS", "local") in ("", "local") and "RAY_RAYLET_PID" not in os.environ:
    # This process will use embedded Ray. Despite its name, the variable restricts Ray to loopback on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
