"""`east serve`: detector replicas on Ray Serve, behind a gateway that runs in this process.

On one machine, routing through Ray's proxy and a gateway replica would only take CPU time from the detectors.
"""

import errno
import gc
import logging
import math
import os
import signal
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from east_core.errors import EastError
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.recognition.loading import check_recognizer
from pipelines.progress import print_message
from pipelines.ray_runtime.connection import connect_to_ray
from pipelines.ray_runtime.log_capture import should_show_ray_logs
from pipelines.ray_runtime.resources import Cluster
from pipelines.serve.application import RUNTIME_ENV, bind_detectors, resolve_config
from pipelines.serve.auth import API_KEY_VARIABLE, AccessPolicy
from pipelines.serve.config import ServeConfig
from pipelines.serve.gateway import Gateway
from pipelines.serve.http_server import HttpServer
from pipelines.tracking.model_resolution import resolve_model

APPLICATION_NAME = "east"

_KEEP_ALIVE_S = 90  # longer than a load balancer's usual 60, or it would send into a closing connection


def run_server(config: ServeConfig, host: str, port: int) -> None:
    """Serve on `host`:`port` until SIGTERM or Ctrl-C, then finish the requests in progress and return.

    Raises:
        EastError: The port cannot be opened, the cluster is too small, or the model cannot be loaded.
    """
    with _open_listener(host, port) as listener, suppress(KeyboardInterrupt):
        Model.open(resolve_model(config.model))  # an invalid model fails here, not in a replica
        if config.recognizer:
            check_recognizer(config.recognizer)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        logging.getLogger("ray.serve").disabled = not should_show_ray_logs()
        scaling = config.scaling
        # Embedded Ray declares enough logical CPUs for the requested replica count.
        spare_cpus = (scaling.max_replicas or scaling.min_replicas) * (scaling.cpus or 2)
        with connect_to_ray(spare_cpus=spare_cpus) as cluster:
            config = resolve_config(config, cluster.cpu_count, cluster.gpu_count)
            _check_cluster(cluster, config)
            print_message("Loading the model ...")
            try:
                _run_gateway(listener, config, _deploy_detectors(config))
            finally:
                if not cluster.embedded:  # embedded Ray stops with this process
                    serve.shutdown()


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise EastError(f"port {port} is in use; stop what listens there, or choose another with --port") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise EastError(f"cannot listen on {host}, port {port}: {cause}; check --host and --port") from None


def _check_cluster(cluster: Cluster, config: ServeConfig) -> None:
    scaling = config.scaling
    cluster.require_resources(
        [scaling.resources] * max(1, scaling.min_replicas), "lower --min-replicas, --cpus or --gpus"
    )
    if config.model not in BUNDLED_MODELS and ":/" not in config.model:
        cluster.require_shared_storage(config.model)
    if (status := serve.status()).proxies or status.applications:  # `serve.shutdown` would delete them too
        raise EastError("Serve already runs on this cluster; use `serve deploy` with cluster/serve.yaml")


def _deploy_detectors(config: ServeConfig) -> DeploymentHandle:
    serve.start(proxy_location="Disabled", controller_options={"runtime_env": RUNTIME_ENV})
    try:
        return serve.run(bind_detectors(config), name=APPLICATION_NAME, route_prefix=None)
    except RuntimeError as error:
        deployments = serve.status().applications[APPLICATION_NAME].deployments.values()
        traceback = next((entry.message for entry in deployments if entry.status == "DEPLOY_FAILED"), str(error))
        raise EastError(f"the server did not start: {traceback.strip().splitlines()[-1]}") from None


def _run_gateway(listener: socket.socket, config: ServeConfig, detectors: DeploymentHandle) -> None:
    access = AccessPolicy.from_environment(config.allow_anonymous)

    def create_app() -> FastAPI:
        """uvicorn calls this on its event loop."""
        gateway = Gateway(config, access, detectors)
        _print_startup_message(config, access, *listener.getsockname()[:2])
        app = gateway.create_app()
        gc.freeze()  # later collections skip the objects of the imported libraries
        return app

    logging.getLogger("uvicorn.error").addFilter(_has_exception)
    settings = uvicorn.Config(
        create_app,
        factory=True,
        lifespan="off",
        access_log=False,
        log_config=None,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=math.ceil(config.limits.timeout_s + config.limits.upload_idle_timeout_s),
    )
    HttpServer(settings, config.limits).run([listener])


def _has_exception(record: logging.LogRecord) -> bool:
    """Log filter that drops uvicorn's messages about malformed requests and requests canceled by a second Ctrl-C."""
    return isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], Exception)


def _print_startup_message(config: ServeConfig, access: AccessPolicy, host: str, port: int) -> None:
    scaling, address = config.scaling, f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    replicas = " to ".join(dict.fromkeys(map(str, (scaling.min_replicas, scaling.max_replicas))))
    print_message(
        f"Serving {config.model} at http://{address} (engine: {config.engine}, replicas: {replicas}). Ctrl-C stops it."
    )
    if access == AccessPolicy(None) and not host.startswith(("127.", "::1")):
        print_message(f"Other machines are rejected: set {API_KEY_VARIABLE}, or pass --allow-anonymous.")
