"""Cluster nodes simulated with Linux namespaces, connected by an isolated network."""

import ctypes
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path

import psutil
import pytest

from tests.support import BIN, require_executable, wait_until

INTERFACE = "net0"


def require_namespaces():
    require_executable("ip")
    if subprocess.run(
        [require_executable("unshare"), "--net", "--pid", "--fork", "true"], capture_output=True
    ).returncode:
        pytest.skip("needs permission to create namespaces (root)")


class NamespaceNode:
    """A node with its own network and PID namespaces. `home` is an empty tmpfs that only this node sees."""

    def __init__(self, address, home, environment):
        self.address, self.home = address, home
        self.environment = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "GLOO_SOCKET_IFNAME": INTERFACE,
            **environment,
        }
        # `read` blocks until this process closes the pipe.
        init_script = 'mount -t tmpfs none "$HOME" && ip link set lo up && echo up && read -r _'
        self._unshare = subprocess.Popen(
            ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child", "bash", "-c", init_script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )
        assert self._unshare.stdout.readline() == b"up\n"
        [self._init] = psutil.Process(self._unshare.pid).children()
        self._processes = []

    def create_bridge(self):
        self.run("sh", "-c", f"ip link add {INTERFACE} type bridge && {self._address_command}")

    def connect_to_bridge(self, bridge_node):
        port = f"port{self.address.rpartition('.')[2]}"
        veth_arguments = [
            INTERFACE,
            "netns",
            self._init.pid,
            "type",
            "veth",
            "peer",
            "name",
            port,
            "netns",
            bridge_node._init.pid,
        ]
        subprocess.run(["ip", "link", "add", *map(str, veth_arguments)], check=True)
        bridge_node.run("ip", "link", "set", port, "master", INTERFACE, "up")
        self.run("sh", "-c", self._address_command)

    @property
    def _address_command(self):
        return f"ip address add {self.address}/24 dev {INTERFACE} && ip link set {INTERFACE} up"

    def spawn(self, *command, log, env=None):
        """Start a program on this node, in its home, with its output going to the file `log`."""
        with Path(log).open("wb") as output:
            process = subprocess.Popen(
                self._build_nsenter_command(command), env=self.environment | (env or {}), stdout=output, stderr=output
            )
        self._processes.append(process)
        return process

    def run(self, *command, env=None, check=True):
        # Files, not pipes: the daemons that `ray start` leaves behind would hold a pipe open.
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            process = subprocess.run(
                self._build_nsenter_command(command),
                env=self.environment | (env or {}),
                stdout=stdout,
                stderr=stderr,
                timeout=400,
            )
            stdout.seek(0)
            stderr.seek(0)
            process.stdout, process.stderr = stdout.read(), stderr.read()
        assert not (check and process.returncode), process.stdout + process.stderr
        return process

    def _build_nsenter_command(self, command):
        prefix = ["nsenter", "--target", self._init.pid, "--net", "--pid", "--mount", "env", "--chdir", self.home]
        return [str(argument) for argument in (*prefix, *command)]

    def call(self, function, *args):
        """Call a module-level function with this node's network and environment, but the host's file system."""
        return self._executor.submit(function, *args).result()

    @cached_property
    def _executor(self):
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _enter_network_namespace, (self._init.pid, self.environment))

    def has_process(self, title):
        """Return whether a process whose command line begins with `title` is on this node."""
        paths = Path(f"/proc/{self._init.pid}/root/proc").glob("[0-9]*/cmdline")
        return any(_read_command_line(path).startswith(title) for path in paths)

    def kill(self):
        """Kill all of the node's processes at once, to simulate a machine failure."""
        if self._unshare.returncode is not None:
            return
        if "_executor" in vars(self):
            self._executor.shutdown()
        self._unshare.kill()
        self._unshare.communicate()
        for process in self._processes:
            wait_until(lambda process=process: process.poll() is not None, "the killed node's processes to exit")


def _enter_network_namespace(pid, environment):
    os.environ.update(environment)
    with Path(f"/proc/{pid}/ns/net").open("rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns")


def _read_command_line(path):
    try:
        return path.read_text()
    except OSError:  # the process has exited
        return ""
