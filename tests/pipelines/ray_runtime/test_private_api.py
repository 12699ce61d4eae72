"""Each use of Ray's private API has the intended effect on the installed Ray, and no other module has such a use."""

import ast
import asyncio
import logging
import os
import pickle
import re
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest import mock

import grpc
import psutil
import pytest
import ray

from east_core.errors import EastError
from pipelines.ray_runtime import private_api
from tests.support import ROOT
from tests.support.endpoint import run_in_event_loop

PRIVATE_RAY_PATH = re.compile(r"ray\.(core\b|(\w+\.)*_(?!_))")
NAMED_TUPLE_ATTRIBUTES = {"_asdict", "_fields", "_make", "_replace"}


def find_private_ray_uses(source):
    """Return the private imports and patch targets; in a module that imports Ray, also attributes and keywords."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imports += [
        f"{node.module}.{alias.name}" for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names
    ]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    uses = [path for path in imports + strings if PRIVATE_RAY_PATH.match(path)]
    if any(path.partition(".")[0] == "ray" for path in imports):
        names = [node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg]
        names += [
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "os", "super()")
        ]
        uses += [name for name in names if re.match("_(?!_)", name) and name not in NAMED_TUPLE_ATTRIBUTES]
    return uses


def run_script(script, **variables):
    process = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_no_other_module_uses_private_api():
    files = [file for package in ("east_core", "pipelines", "benchmarks") for file in (ROOT / package).rglob("*.py")]
    uses = {file: find_private_ray_uses(file.read_text()) for file in files}
    assert uses.pop(ROOT / "pipelines/ray_runtime/private_api.py")
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.worker",
        "from ray.serve._private import replica",
        "from ray.train.torch.config import _TorchBackend",
        "from ray.core.generated import autoscaler_pb2",
        "patch('ray._private.node.Node')",
        "import ray; ray._private.worker",
        "import ray; ray.init(_temp_dir='x')",
        "from ray import serve; handle._init()",
    ],
)
def test_each_kind_of_private_use_is_detected(source):
    assert find_private_ray_uses(source)


def test_another_ray_version_is_rejected(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(EastError, match=rf"Ray 2\.0\.0 is installed.*ray=={private_api.SUPPORTED_RAY_VERSION}"):
        runpy.run_path(private_api.__file__)


def test_reload_auth_token_replaces_the_cached_token():
    script = """
import os
from ray._raylet import AuthenticationTokenLoader
from pipelines.ray_runtime import private_api

loader = AuthenticationTokenLoader.instance()
loader.get_raw_token()
os.environ["RAY_AUTH_TOKEN"] = "second"
print(loader.get_raw_token())
private_api.reload_auth_token()
print(loader.get_raw_token())
"""
    assert run_script(script, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="first").split() == ["first", "second"]


def test_minimal_node_has_no_dashboard_and_no_monitors(ray_cluster):
    command_lines = {Path(child.exe()).name: " ".join(child.cmdline()) for child in get_ray_daemons()}
    assert set(command_lines) == {"gcs_server", "raylet"}
    assert "--minimal" in command_lines["raylet"]  # part of the agent's command line


def get_ray_daemons():
    """Return this process's children whose command lines name the session directory of the connected Ray."""
    session_root = str(Path(ray._private.worker.global_worker.node.get_temp_dir_path()))
    return [
        child
        for child in psutil.Process().children()
        if child.status() != psutil.STATUS_ZOMBIE and session_root in " ".join(child.cmdline())
    ]


def test_wrap_driver_connect_encloses_the_connection_and_not_the_daemons(ray_cluster):
    script = """
import contextlib, ray
from pipelines.ray_runtime import private_api

@contextlib.contextmanager
def print_connection_state():
    print(ray.is_initialized())
    yield
    print(ray.is_initialized())

with private_api.wrap_driver_connect(print_connection_state):
    ray.init(log_to_driver=False)
"""
    assert run_script(script, RAY_ADDRESS=ray.get_runtime_context().gcs_address).split() == ["False", "True"]
    assert not any("RAY_BACKEND_LOG_LEVEL" in daemon.environ() for daemon in get_ray_daemons())


def test_redirect_driver_logs_captures_records_and_notices(capfd):
    handler = BufferingHandler(capacity=100)
    with private_api.redirect_driver_logs(handler):
        logging.getLogger("ray").error("a record")
        ray._private.worker.print_to_stdstream({"lines": ["a notice"], "pid": "raylet"}, ignore_prefix=False)
    assert [record.getMessage() for record in handler.buffer] == ["a record", "a notice"]
    assert capfd.readouterr() == ("", "")


def test_replica_grpc_server_binds_to_loopback(monkeypatch):
    from ray.serve._private import replica

    assert "add_port_to_grpc_server(" in Path(replica.__file__).read_text()
    monkeypatch.setattr(replica, "add_port_to_grpc_server", replica.add_port_to_grpc_server)  # restores the original
    private_api.bind_replica_grpc_to_loopback()
    server = grpc.server(ThreadPoolExecutor(1))
    port = replica.add_port_to_grpc_server(server, "[::]:0")
    server.start()
    try:
        addresses = {socket.laddr.ip for socket in psutil.Process().net_connections() if socket.laddr.port == port}
    finally:
        server.stop(grace=None)
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


def test_embedded_node_has_no_autoscaler_node_type(ray_cluster):
    assert private_api.get_node_type_names() == [""]


@pytest.mark.parametrize("ramp_s", [0, 0.2])
def test_throttled_data_executor_does_not_spin_under_backpressure(ray_cluster, monkeypatch, ramp_s):
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    iterations, run_iteration = [], StreamingExecutor._scheduling_loop_step
    monkeypatch.setattr(
        StreamingExecutor, "_scheduling_loop_step", lambda *args: iterations.append(1) or run_iteration(*args)
    )
    dataset = ray.data.range_tensor(50, shape=(100_000,), override_num_blocks=50)
    dataset.context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=4e6)
    private_api.throttle_data_executor(dataset.context, min_iteration_s=0.2, ramp_s=ramp_s)
    start = time.monotonic()
    batches = iter(dataset.iter_batches(batch_size=None))
    next(batches)
    time.sleep(2)  # a slow consumer; load on the machine can only reduce the iteration count
    assert 0 < len(iterations) <= (time.monotonic() - start) / 0.2 + (20 if ramp_s else 2)


@run_in_event_loop
async def test_grpc_is_used_only_for_replicas_of_the_deployment_on_this_node(monkeypatch):
    from ray.serve._private.request_router.replica_wrapper import RunningReplica, gRPCReplicaWrapper

    def uses_grpc(node_id, deployment_name="Detector"):
        replica = RunningReplica(mock.MagicMock(node_id=node_id))
        replica.replica_id.deployment_id.name = deployment_name
        replica._stub = mock.Mock()
        request = mock.Mock(metadata=mock.Mock(_by_reference=True))
        return isinstance(replica._get_replica_wrapper(request), gRPCReplicaWrapper)

    monkeypatch.setattr(RunningReplica, "_get_replica_wrapper", RunningReplica._get_replica_wrapper)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: mock.Mock(get_node_id=lambda: "this node"))
    private_api.use_grpc_for_local_replicas("Detector")
    assert (uses_grpc("this node"), uses_grpc("another node"), uses_grpc("this node", "Other")) == (True, False, False)


@pytest.mark.parametrize(
    ("scope", "expected_chunks", "expected_call_count"), [({}, [b"a", b"b"], 2), ({"body": b"ab"}, [b"ab"], 0)]
)
@run_in_event_loop
async def test_proxy_is_called_only_for_a_missing_body(monkeypatch, scope, expected_chunks, expected_call_count):
    from ray.serve._private import replica

    assert "receive = ASGIReceiveProxy(" in Path(replica.__file__).read_text()
    monkeypatch.setattr(replica, "ASGIReceiveProxy", replica.ASGIReceiveProxy)  # restores the original
    private_api.skip_redundant_proxy_calls("body")
    messages = [{"type": "http.request", "body": body, "more_body": body == b"a"} for body in (b"a", b"b")]
    fetch = mock.AsyncMock(side_effect=[pickle.dumps([message]) for message in messages])
    receive = replica.ASGIReceiveProxy({"type": "http"} | scope, None, fetch)
    polling = asyncio.create_task(receive.fetch_until_disconnect())
    assert [(await receive())["body"] for _ in expected_chunks] == expected_chunks
    assert (fetch.call_count, polling.done()) == (expected_call_count, False)
