import json
import tempfile
from pathlib import Path

import pytest
import ray

from east_core.errors import EastError
from pipelines.ray_runtime.resources import can_place_bundles
from tests.support import ROOT
from tests.support.nodes import NamespaceNode, require_namespaces

# Requests one worker more than the autoscaler may add, a bundle that fits on no node type, and then the maximum.
AUTOSCALER_SCRIPT = """
from east_core.errors import EastError
from pipelines.ray_runtime.connection import connect_to_ray

with connect_to_ray() as cluster:
    for bundles in ([{"CPU": 2}] * 3, [{"CPU": 3}], [{"CPU": 2}] * 2):
        try:
            cluster.require_resources(bundles, "request less")
        except EastError as error:
            print(error)
"""


def test_embedded_cluster_is_one_node_with_spare_logical_cpus(ray_cluster):
    assert (ray_cluster.embedded, ray_cluster.node_count, ray_cluster.is_autoscaling) == (True, 1, False)
    assert ray.cluster_resources()["CPU"] > ray_cluster.cpu_count
    ray_cluster.require_shared_storage("/tmp/any/local/path")


def test_infeasible_request_fails_with_its_hint(ray_cluster):
    logical_cpus = ray.cluster_resources()["CPU"]
    ray_cluster.require_resources([{"CPU": 0.5}] * int(logical_cpus * 2), "unused")
    with pytest.raises(EastError, match=rf"needs {logical_cpus + 1:g} CPUs .* on 1 node; request less"):
        ray_cluster.require_resources([{"CPU": logical_cpus}, {"CPU": 1}], "request less")


@pytest.mark.parametrize(
    ("bundles", "expected"),
    [
        ([{"CPU": 3}], False),
        ([{"CPU": 1}, {"CPU": 2}, {"CPU": 1}], True),
        ([{"CPU": 2}, {"CPU": 1, "GPU": 0.5}, {"CPU": 1, "GPU": 0.5}], True),
        ([{"GPU": 0.1}] * 10, True),
        ([{"GPU": 0.1}] * 11, False),
    ],
)
def test_each_bundle_must_fit_on_one_node(bundles, expected):
    assert can_place_bundles(bundles, [{"CPU": 2, "GPU": 1}, {"CPU": 2}]) is expected


@pytest.mark.slow
def test_autoscaler_rejects_only_requests_beyond_its_maximum():
    """Runs Ray's autoscaler with the node provider of Ray's own tests, which starts workers as local processes."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    require_namespaces()
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "provider": {
            "type": "external",  # the type fake_multinode needs a file that Ray's wheel omits
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 2}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
    }
    environment = {
        "RAY_AUTH_MODE": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # a short path, for Ray's sockets
        head = NamespaceNode("127.0.0.1", Path(home), environment)
        try:
            # A file of this name also disables Ray's cloud metadata probe.
            head.run("sh", "-c", 'printf %s "$1" > ray_bootstrap_config.yaml', "sh", json.dumps(config))
            flags = ["--num-cpus=0", "--num-gpus=0", "--object-store-memory=100000000", "--include-dashboard=false"]
            head.run("ray", "start", "--head", f"--autoscaling-config={home}/ray_bootstrap_config.yaml", *flags)
            script_environment = {"RAY_ADDRESS": "127.0.0.1:6379", "PYTHONPATH": str(ROOT)}
            process = head.run("python", "-c", AUTOSCALER_SCRIPT, env=script_environment)
            print(head.run("sh", "-c", "tail -n 30 ray/session_latest/logs/monitor.*").stdout)  # shown on failure
        finally:
            head.kill()
    assert process.stdout.splitlines() == [
        f"this needs {cpu_count} CPUs and 0 GPUs, but the cluster cannot scale up to that; request less"
        for cpu_count in (6, 3)
    ]
    assert "Waiting for the cluster to scale up to 4 CPUs" in process.stderr
