"""`east serve`."""

import os
from typing import Annotated

import typer

from east_core.detection.options import Options
from pipelines.cli.flags import EngineFlag, ModelFlag, RecognizerFlag, expand_configs
from pipelines.ray_runtime import is_cluster_configured
from pipelines.serve.config import RequestLimits, Scaling, ServeConfig


@expand_configs(without=("gateways",))
def command(
    *,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help=ServeConfig.model_fields["allow_anonymous"].description)
    ] = False,
    model: ModelFlag = "small",
    engine: EngineFlag = "auto",
    recognizer: RecognizerFlag = None,
    scaling: Scaling,
    limits: RequestLimits,
    options: Options,
) -> None:
    """Run the HTTP endpoint: POST /v1/detect, a page to try it at /, and the API reference at /docs.

    It accepts only local clients, unless EAST_API_KEY is set: then it accepts any client that sends that key.
    The detection flags are the defaults for requests.

    Example: east serve --port 8000
    """
    # Serve reads these when it is imported. They halve the cost of a call to a replica, but suit only embedded Ray: a
    # gRPC call to a lost node would hang, and `serve.shutdown` cannot stop a router whose event loop has ended.
    if not is_cluster_configured():
        os.environ.setdefault("RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP", "0")
        os.environ.setdefault("RAY_SERVE_USE_GRPC_BY_DEFAULT", "1")
        os.environ.setdefault("RAY_num_workers_soft_limit", "0")

    from pipelines.serve.server import run_server

    config = ServeConfig(
        model=model,
        engine=engine,
        recognizer=recognizer,
        allow_anonymous=allow_anonymous,
        options=options,
        limits=limits,
        scaling=scaling,
    )
    run_server(config, host, port)
