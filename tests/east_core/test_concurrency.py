import os
import subprocess
import sys

import pytest

from east_core.concurrency import map_with_prefetch
from tests.support.nodes import require_namespaces


def count_cpus_with_cgroup_files(shell_command):
    """Return the CPU count in a mount namespace whose empty /sys/fs/cgroup is populated by `shell_command`."""
    require_namespaces()
    setup = f'mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && {shell_command}) && exec "$@"'
    script = "from east_core.concurrency import get_available_cpu_count; print(get_available_cpu_count())"
    return int(subprocess.check_output(["unshare", "--mount", "sh", "-c", setup, "sh", sys.executable, "-c", script]))


@pytest.mark.parametrize(
    "shell_command",
    [
        "echo 100000 100000 > cpu.max",
        "echo 50000 100000 > cpu.max",
        "mkdir cpu && echo 100000 > cpu/cpu.cfs_quota_us && echo 100000 > cpu/cpu.cfs_period_us",
    ],
)
def test_cpu_count_respects_the_container_quota(shell_command):
    assert count_cpus_with_cgroup_files(shell_command) == 1


def test_cpu_count_without_a_quota_is_the_affinity_mask():
    assert count_cpus_with_cgroup_files("echo max 100000 > cpu.max") == len(os.sched_getaffinity(0))


def test_map_with_prefetch_keeps_the_order_and_bounds_the_lookahead():
    items = iter(range(100))
    results = map_with_prefetch(str, items, workers=2)
    assert [next(results), next(results)] == ["0", "1"]
    assert next(items) == 6
