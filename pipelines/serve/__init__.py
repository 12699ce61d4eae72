"""The HTTP endpoint on Ray Serve: a model-free gateway in front of autoscaled detector replicas."""

from typing import TYPE_CHECKING

from pipelines.serve.config import ServeConfig

if TYPE_CHECKING:
    from ray.serve import Application


def build(config: ServeConfig) -> "Application":
    """Build the application that a Serve config imports as `pipelines.serve:build`; `config` holds its `args`."""
    from pipelines.serve.application import bind_application  # lazy: `east serve --help` must not import Ray

    return bind_application(config)
