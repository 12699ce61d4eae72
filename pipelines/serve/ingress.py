"""The gateway as a Serve deployment, behind the proxies of a cluster."""

from fastapi import FastAPI
from prometheus_client import Metric
from ray import serve
from ray.serve.handle import DeploymentHandle

from pipelines.ray_runtime import private_api
from pipelines.ray_runtime.loopback import restrict_replica_to_loopback
from pipelines.serve.auth import AccessPolicy
from pipelines.serve.config import ServeConfig
from pipelines.serve.deployment_client import DeploymentClient
from pipelines.serve.gateway import Gateway
from pipelines.serve.proxy import BODY_SCOPE_KEY


@serve.ingress()
class GatewayDeployment:
    """Runs a `Gateway` in a Serve replica."""

    def __init__(self, config: ServeConfig, access: AccessPolicy, detectors: DeploymentHandle) -> None:
        restrict_replica_to_loopback()
        private_api.use_grpc_for_local_replicas(detectors.deployment_name)
        private_api.skip_redundant_proxy_calls(BODY_SCOPE_KEY)
        context = serve.get_replica_context()
        gateways = DeploymentClient(serve.get_deployment_handle(context.deployment))
        self._gateway = Gateway(config, access, detectors, context.replica_id.unique_id, gateways)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._gateway.create_app()

    async def get_metrics(self) -> list[Metric]:
        """Return this gateway's metrics."""
        return self._gateway.metrics.take_snapshot()
