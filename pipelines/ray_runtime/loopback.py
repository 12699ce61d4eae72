"""Keeps the Serve replicas of embedded Ray off the network."""

import ray

from pipelines.ray_runtime import private_api


def restrict_replica_to_loopback() -> None:
    """On embedded Ray, bind this replica's gRPC port to 127.0.0.1. Call it in the deployment's constructor."""
    if ray.util.get_node_ip_address() == "127.0.0.1":
        private_api.bind_replica_grpc_to_loopback()
