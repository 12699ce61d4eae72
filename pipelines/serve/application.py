"""The gateway and detector deployments, with their autoscaling and rolling update settings."""

import os
import warnings
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, BackpressureConfig, RequestRouterConfig

from pipelines.serve.auth import AccessPolicy
from pipelines.serve.config import Scaling, ServeConfig
from pipelines.serve.errors import RETRY_AFTER_S
from pipelines.serve.ingress import GatewayDeployment
from pipelines.serve.proxy import GATEWAY_DEPLOYMENT_NAME
from pipelines.serve.replica import DetectorReplica
from pipelines.serve.router import QueueingRouter
from pipelines.tracking.model_resolution import pin_model

_MAX_REQUESTS_PER_GATEWAY = 1000  # concurrent requests; most of them are waiting for a replica
_TARGET_REQUESTS_PER_CPU = 2  # the autoscaling target: one request running and one queued
_TARGET_REQUESTS_PER_GPU = 16  # enough to fill a batch
_MAX_TO_TARGET_RATIO = 4  # max_ongoing_requests / target, so that a few long files do not block short ones

# With Ray's defaults, calling a replica costs a large fraction of the detection time of a photo.
RUNTIME_ENV = {
    "env_vars": {
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",  # our code never blocks the event loop
        "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
        "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": os.environ["RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH"],
        "RAY_max_direct_call_object_size": str(1 << 20),  # most uploads stay out of the object store
        "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
        "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    }
}


def resolve_config(config: ServeConfig, cluster_cpu_count: int, cluster_gpu_count: int) -> ServeConfig:
    """Return `config` with `engine`, `scaling` and the model version resolved, so all replicas use the same values."""
    return config.resolve_defaults(cluster_cpu_count, cluster_gpu_count).model_copy(
        update={"model": pin_model(config.model)}
    )


def bind_application(config: ServeConfig) -> serve.Application:
    """Bind the gateway deployment to the detector deployment, with `config` resolved for the connected cluster."""
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    config = resolve_config(config, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
    # On a worker node, a gateway would keep the cluster from scaling to zero.
    placement = {} if config.scaling.min_replicas else {"resources": {"node:__internal_head__": 0.001}}
    gateways = serve.deployment(
        GatewayDeployment,
        name=GATEWAY_DEPLOYMENT_NAME,
        num_replicas=config.scaling.gateways,
        ray_actor_options={"num_cpus": 0, "runtime_env": RUNTIME_ENV, **placement},
        max_ongoing_requests=_MAX_REQUESTS_PER_GATEWAY,
        backpressure_config=BackpressureConfig(retry_after_s=RETRY_AFTER_S),
        **_get_common_options(config),
    )
    return gateways.bind(config, AccessPolicy.from_environment(config.allow_anonymous), bind_detectors(config))


def bind_detectors(config: ServeConfig) -> serve.Application:
    """Bind the detector deployment. `config` must come from `resolve_config`."""
    resources = config.scaling.resources
    target = max(_TARGET_REQUESTS_PER_CPU * resources["CPU"], _TARGET_REQUESTS_PER_GPU * resources["GPU"])
    detectors = serve.deployment(
        DetectorReplica,
        name="Detector",
        ray_actor_options={"num_cpus": resources["CPU"], "num_gpus": resources["GPU"], "runtime_env": RUNTIME_ENV},
        autoscaling_config=_create_autoscaling_config(config.scaling, target),
        max_ongoing_requests=int(_MAX_TO_TARGET_RATIO * target),
        request_router_config=RequestRouterConfig(request_router_class=QueueingRouter),  # type: ignore[arg-type]
        health_check_period_s=2,
        **_get_common_options(config),
    )
    return detectors.bind(config)


def _get_common_options(config: ServeConfig) -> dict[str, Any]:
    return {
        "max_queued_requests": config.scaling.max_queued,
        "max_surge_percent": 25,  # in a rolling update, an old replica stops only after a new one is ready
        "max_constructor_retry_count": 3,
        "graceful_shutdown_timeout_s": config.limits.timeout_s,
        "graceful_shutdown_wait_loop_s": 0.5,
        "logging_config": {"enable_access_log": False, "log_level": "WARNING"},  # a cluster's proxy logs requests
    }


def _create_autoscaling_config(scaling: Scaling, target: float) -> AutoscalingConfig:
    # Serve's default intervals take 30 s to detect a load. `metrics_interval_s` is deprecated, but Serve does not
    # read its replacement yet.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return AutoscalingConfig(
            min_replicas=scaling.min_replicas,
            initial_replicas=max(1, scaling.min_replicas),  # so that a model that cannot load fails the deployment
            max_replicas=scaling.max_replicas or 1,
            target_ongoing_requests=target,
            metrics_interval_s=1,
            look_back_period_s=5,
            upscale_delay_s=scaling.upscale_delay_s,
            downscale_delay_s=scaling.downscale_delay_s,
        )
