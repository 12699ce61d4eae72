import os
import subprocess
import sys

import pytest
import ray

from east_core.errors import EastError
from pipelines.ray_runtime import is_cluster_configured
from pipelines.ray_runtime.connection import connect_to_ray


def test_existing_connection_is_reused_and_stays_open(ray_cluster):
    with connect_to_ray() as cluster:
        assert cluster is ray_cluster
    assert ray.is_initialized()


def test_joining_a_cluster_is_quiet(ray_cluster):
    script = """
from pipelines.ray_runtime.connection import connect_to_ray

with connect_to_ray() as cluster:
    cluster.require_resources([{"CPU": 1}], "unused")
    print(cluster.embedded, cluster.node_count)
"""
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("False 1\n", "")


@pytest.mark.parametrize(
    ("address", "hint"), [("127.0.0.1:{}", "check RAY_ADDRESS"), ("http://127.0.0.1:{}", "east submit")]
)
def test_invalid_address_is_rejected(address, hint, free_port, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)  # another test may have started the shared cluster
    monkeypatch.setenv("RAY_ADDRESS", address.format(free_port))
    with pytest.raises(EastError, match=hint), connect_to_ray():
        pass


@pytest.mark.parametrize(
    ("address", "expected"),
    [("", False), ("local", False), ("http://head:8265", False), ("auto", True), ("head:6379", True)],
)
def test_is_cluster_configured(address, expected, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert is_cluster_configured() is expected
