"""Every use of Ray's private API: behavior that Ray offers no public function or setting for.

Private API may change in any release, so importing this module checks Ray's version.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import ray

from east_core.errors import EastError

SUPPORTED_RAY_VERSION = "2.61.0"

if ray.__version__ != SUPPORTED_RAY_VERSION:
    raise EastError(
        f"Ray {ray.__version__} is installed, but east requires {SUPPORTED_RAY_VERSION}; "
        f"run `pip install ray=={SUPPORTED_RAY_VERSION}`"
    )


def reload_auth_token() -> None:
    """Make Ray read RAY_AUTH_TOKEN again. It caches the token, or its absence, for the life of the process."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def init_minimal_node(session_root: str, cpu_count: int, *, forward_worker_logs: bool, use_gpus: bool = False) -> None:
    """Start a single-node Ray without the processes that embedded use does not need, and connect to it.

    The API server queries cloud metadata addresses regardless of any setting, and the autoscaler monitor has no nodes
    to add. The node's agent starts in its minimal form, without the servers that feed the dashboard.

    Args:
        session_root: Directory for Ray's sockets and log files.
        cpu_count: Logical CPUs that the node declares.
        forward_worker_logs: Start the log monitor, which prints the workers' output in the driver.
        use_gpus: Declare the GPUs that Ray detects; otherwise the node declares none.
    """
    from ray._private.node import Node

    skipped_steps = ["start_api_server", "start_monitor"] + ([] if forward_worker_logs else ["start_log_monitor"])
    with (
        mock.patch.multiple(Node, **dict.fromkeys(skipped_steps, mock.DEFAULT)),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
    ):
        ray.init(
            address="local",
            num_cpus=cpu_count,
            num_gpus=None if use_gpus else 0,
            include_dashboard=False,
            log_to_driver=forward_worker_logs,
            _temp_dir=session_root,
        )


@contextmanager
def wrap_driver_connect(create_context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Make `ray.init` connect the driver inside `create_context()`. It starts the daemons before that step."""
    from ray._private import worker

    connect = worker.connect

    def connect_in_context(*args: Any, **kwargs: Any) -> None:
        with create_context():
            connect(*args, **kwargs)

    with mock.patch.object(worker, "connect", connect_in_context):
        yield


@contextmanager
def redirect_driver_logs(handler: logging.Handler) -> Iterator[None]:
    """Send to `handler` what Ray prints in the driver: its libraries' log records and the cluster's notices.

    Each library replaces its loggers' handlers when it is imported, so configuring the loggers is not enough.
    """
    from ray._private import worker
    from ray._private.log import PlainRayHandler

    def log_notice(data: dict[str, Any], ignore_prefix: bool) -> None:
        handler.handle(logging.makeLogRecord({"msg": "\n".join(data["lines"])}))

    with (
        mock.patch.object(PlainRayHandler, "emit", handler.handle),
        mock.patch.object(worker, "print_to_stdstream", log_notice),
    ):
        yield


def bind_replica_grpc_to_loopback() -> None:
    """Call in a Serve deployment's constructor: right after it, Serve opens a gRPC port on all interfaces."""
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, "127.0.0.1:0")


def get_node_type_names() -> list[str]:
    """Return each node's autoscaler node type, which is empty unless KubeRay or the cluster launcher created it."""
    return [node.ray_node_type_name for node in _get_cluster_status().cluster_resource_state.node_states]


def is_resource_request_infeasible(timeout_s: float) -> bool:
    """Wait for the autoscaler to process the latest `request_resources` call, and return whether it rejected it.

    Returns False if the autoscaler does not respond within `timeout_s`.
    """
    requested_version = _get_cluster_status().cluster_resource_state.cluster_resource_state_version
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        state = _get_cluster_status().autoscaling_state
        if state.last_seen_cluster_resource_state_version > requested_version:
            return bool(state.infeasible_cluster_resource_constraints)
        time.sleep(0.5)
    return False


def _get_cluster_status() -> Any:
    """Return the `GetClusterStatusReply` message, which `ray status` prints."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

    return GetClusterStatusReply.FromString(GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status())


def throttle_data_executor(context: Any, min_iteration_s: float = 0.1, ramp_s: float = 0) -> None:
    """Make each scheduling iteration of the dataset with this `DataContext` last at least `min_iteration_s`.

    Ray Data's executor polls its tasks ten times a second. Under backpressure from a slow consumer it has no task to
    wait for, and its loop uses a full core. The minimum rises linearly from 0 over the first `ramp_s` of an execution.
    """
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class ThrottleCallback(ExecutionCallback):
        def before_execution_starts(self, executor: object) -> None:
            self.execution_start = self.iteration_start = time.monotonic()

        def on_execution_step(self, executor: object) -> None:
            ramp_fraction = min(1, (self.iteration_start - self.execution_start) / ramp_s) if ramp_s else 1
            time.sleep(max(0, self.iteration_start + ramp_fraction * min_iteration_s - time.monotonic()))
            self.iteration_start = time.monotonic()

    context.custom_execution_callback_classes = [ThrottleCallback]


def use_grpc_for_local_replicas(deployment_name: str) -> None:
    """Make this process call a deployment's replicas on the same node by gRPC, at half the CPU cost of an actor call.

    Serve's own setting applies to all replicas, and a gRPC call to a lost node would hang instead of failing.
    """
    from ray.serve.request_router import RunningReplica

    get_wrapper, node_id = RunningReplica._get_replica_wrapper, ray.get_runtime_context().get_node_id()

    def get_wrapper_by_node(replica: Any, request: Any) -> Any:
        actor_wrapper = get_wrapper(replica, request)
        use_grpc = replica.node_id == node_id and replica.replica_id.deployment_id.name == deployment_name
        return replica._grpc_replica_wrapper if use_grpc else actor_wrapper

    RunningReplica._get_replica_wrapper = get_wrapper_by_node  # type: ignore[method-assign,assignment]


def skip_redundant_proxy_calls(body_scope_key: str) -> None:
    """Make this Serve replica fetch ASGI messages from the proxy only while it lacks a part of a request's body.

    A further fetch, one actor call for each request, only waits for a disconnect, on which the proxy cancels the
    request anyway.

    Args:
        body_scope_key: The key under which the ASGI scope may hold the whole body. Nothing is fetched then.
    """
    from ray.serve._private import replica
    from ray.serve._private.http_util import ASGIReceiveProxy

    class BodyReceiver(ASGIReceiveProxy):
        def __init__(self, scope: Any, *args: Any) -> None:
            super().__init__(scope, *args)
            self._inline_body = scope.pop(body_scope_key, None)

        async def fetch_until_disconnect(self) -> None:
            fetch_messages, put_message, has_body = self._receive_asgi_messages, self.queue.put_nowait, False

            def put_and_inspect(item: Any) -> None:
                nonlocal has_body
                has_body = isinstance(item, dict) and item["type"] == "http.request" and not item.get("more_body")
                put_message(item)

            async def fetch_unless_complete(metadata: Any) -> Any:
                return await (asyncio.Future() if has_body else fetch_messages(metadata))  # canceled with the request

            self.queue.put_nowait = put_and_inspect  # type: ignore[method-assign]
            self._receive_asgi_messages = fetch_unless_complete
            if self._inline_body is not None:
                put_and_inspect({"type": "http.request", "body": self._inline_body})
            await super().fetch_until_disconnect()

    replica.ASGIReceiveProxy = BodyReceiver  # type: ignore[misc,assignment]
