"""Starting or joining Ray, and running tasks on it. Importing this package does not import Ray; its modules do."""

import os


def is_cluster_configured() -> bool:
    """Return whether RAY_ADDRESS names a cluster to join, as it does inside a job.

    An address with a scheme, such as `http://head:8265`, only accepts job submissions and does not count.
    """
    address = os.environ.get("RAY_ADDRESS") or "local"
    return address != "local" and "://" not in address
