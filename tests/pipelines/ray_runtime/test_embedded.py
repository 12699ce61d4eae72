import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.support import require_executable, wait_until
from tests.support.nodes import require_namespaces

pytestmark = pytest.mark.slow

# Prints a worker's niceness, then keeps the worker busy until a signal arrives.
BUSY_DRIVER_SCRIPT = """
import os, time
from pipelines.ray_runtime.connection import connect_to_ray
import ray

with connect_to_ray():
    print(ray.get(ray.remote(lambda: os.nice(0)).remote()) - os.nice(0), flush=True)
    ray.get(ray.remote(lambda: time.sleep(600)).remote())
"""


def test_embedded_ray_is_quiet_and_uses_only_loopback(tmp_path):
    """Traces socket calls in a network namespace that also has a non-loopback address for servers to bind to."""
    require_namespaces()
    script = """
        from pipelines.ray_runtime.connection import connect_to_ray
        from pipelines.tracking.mlflow_run import MlflowRun
        import ray.data

        class Noisy:
            def __call__(self, row):
                print("noise")
                return row

        with connect_to_ray(spare_cpus=1), MlflowRun.start("test", "traced"):
            rows = ray.data.range(4).map(Noisy, compute=ray.data.ActorPoolStrategy(size=1), num_cpus=1).take_all()
            print(sum(row["id"] for row in rows))
    """
    network_setup = (
        "ip link set lo up && ip link add lan type bridge && ip address add 10.78.0.1/24 dev lan && ip link set lan up"
    )
    strace = [
        require_executable("strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
        "-o",
        "trace",
    ]
    command = [*strace, sys.executable, "-c", textwrap.dedent(script)]
    # A user's environment: MLflow's telemetry would disable itself under pytest or CI.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "MLFLOW_TRACKING_URI": os.environ["MLFLOW_TRACKING_URI"],
    }
    process = subprocess.run(
        ["unshare", "--net", "sh", "-c", f'{network_setup} && exec "$@"', "sh", *command],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "6\n", "")
    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert {"127.0.0.1"} <= {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in calls
    assert not (tmp_path / "home/.ray").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop_method", ["ctrl-c", "sigterm"])
def test_signal_leaves_no_process_or_file(stop_method):
    driver = subprocess.Popen(
        [sys.executable, "-c", BUSY_DRIVER_SCRIPT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        assert driver.stdout.readline() == "0\n"
        processes = psutil.Process(driver.pid).children(recursive=True)
        session_root = re.search(r"/\S+?/east-\w+", " ".join(processes[0].cmdline()[1:]))[0]
        if stop_method == "ctrl-c":
            os.killpg(driver.pid, signal.SIGINT)  # a terminal signals the whole group
        else:
            driver.terminate()
        _, stderr = driver.communicate(timeout=120)
    finally:
        driver.kill()
    assert driver.returncode == {"ctrl-c": -signal.SIGINT, "sigterm": 128 + signal.SIGTERM}[stop_method]
    assert stderr.endswith("KeyboardInterrupt\n") if stop_method == "ctrl-c" else stderr == ""
    wait_until(lambda: not any(map(is_alive, processes)), "Ray's processes to end", 10)
    assert not Path(session_root).exists()
