"""The resources of the connected Ray cluster, and checks that reject a job that could never run on them."""

from dataclasses import dataclass
from pathlib import Path

import psutil
import ray
from ray.autoscaler.sdk import request_resources

from east_core.concurrency import get_available_cpu_count
from east_core.errors import EastError
from pipelines.progress import print_message
from pipelines.ray_runtime import private_api
from pipelines.storage import Location

Resources = dict[str, float]  # with Ray's resource names: {"CPU": 1, "GPU": 0.5}

AUTOSCALER_TIMEOUT_S = 30.0  # the autoscaler reports every 5 s
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "wekafs", "panfs", "fuse.")


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster that this process is connected to. Each property queries the current state."""

    embedded: bool
    """Whether this process started Ray itself, as a single node."""

    @property
    def cpu_count(self) -> int:
        """CPUs available for computation. Embedded Ray declares more logical CPUs, for mostly idle actors."""
        return get_available_cpu_count() if self.embedded else int(ray.cluster_resources().get("CPU", 0))

    @property
    def gpu_count(self) -> int:
        return int(ray.cluster_resources().get("GPU", 0))

    @property
    def node_count(self) -> int:
        return len(_get_node_resources())

    @property
    def is_autoscaling(self) -> bool:
        """Whether KubeRay or the cluster launcher created the nodes, and so may add more."""
        return not self.embedded and any(private_api.get_node_type_names())

    def require_resources(self, bundles: list[Resources], error_hint: str) -> None:
        """Check that the cluster can run all `bundles` at once, now or after scaling up. Ray would wait indefinitely.

        Args:
            bundles: The resources of each task or actor. A bundle must fit on a single node.
            error_hint: What the user can change; it ends the error message.

        Raises:
            EastError: The bundles do not fit, and no autoscaler can add the nodes for them.
        """
        nodes = _get_node_resources()
        if can_place_bundles(bundles, nodes):
            return
        if not self.is_autoscaling:
            limit = f"has {_format_totals(nodes)} on {len(nodes)} node{'s' * (len(nodes) > 1)}"
        elif _is_rejected_by_autoscaler(bundles):
            limit = "cannot scale up to that"
        else:
            print_message(f"Waiting for the cluster to scale up to {_format_totals(bundles)}")
            return
        raise EastError(f"this needs {_format_totals(bundles)}, but the cluster {limit}; {error_hint}")

    def require_shared_storage(self, *locations: Location | str) -> None:
        """Check that every node can access `locations`.

        Raises:
            EastError: A location is on this node's own disk, and the cluster has or may add other nodes.
        """
        node_local = [
            location for location in map(Location.parse, locations) if location.is_local and not _is_networked(location)
        ]
        if node_local and (self.node_count > 1 or self.is_autoscaling):
            raise EastError(
                f"{node_local[0]} is a local path, which the cluster's other nodes cannot reach; "
                "use an s3://, gs:// or az:// URI, or a network file system that every node mounts"
            )


def can_place_bundles(bundles: list[Resources], nodes: list[Resources]) -> bool:
    """Return whether first-fit decreasing bin packing places every bundle on one of `nodes`."""
    free_resources = [dict(node) for node in nodes]
    for bundle in sorted(bundles, key=lambda bundle: (bundle.get("GPU", 0), bundle.get("CPU", 0)), reverse=True):
        for node in free_resources:
            if all(node.get(name, 0) >= amount - 1e-6 for name, amount in bundle.items()):
                node.update({name: node.get(name, 0) - amount for name, amount in bundle.items()})
                break
        else:
            return False
    return True


def _get_node_resources() -> list[Resources]:
    """Return the total resources of each live node."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _format_totals(bundles: list[Resources]) -> str:
    """Return the sums over `bundles` as text, such as "4 CPUs and 0.5 GPUs"."""
    return " and ".join(f"{sum(bundle.get(name, 0) for bundle in bundles):g} {name}s" for name in ("CPU", "GPU"))


def _is_rejected_by_autoscaler(bundles: list[Resources]) -> bool:
    """Request `bundles` and read the response: only the autoscaler knows the cluster's maximum size."""
    request_resources(bundles=bundles)
    try:
        return private_api.is_resource_request_infeasible(AUTOSCALER_TIMEOUT_S)
    finally:
        request_resources(bundles=[])  # a standing request would keep the nodes after the job ends


def _is_networked(location: Location) -> bool:
    """Return whether the local path `location` is on a network file system."""
    path = Path(location.path).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    innermost_mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost_mount is not None and innermost_mount.fstype.startswith(_NETWORK_FILE_SYSTEMS)
