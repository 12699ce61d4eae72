"""A real Ray that declares a GPU, whose workers fake the device."""

import subprocess
import sys

import pytest

from east_core.devices import has_gpu

SCRIPT = """
from unittest import mock

import ray

from east_core import EastError, devices
from pipelines.ray_runtime import gpu_memory
from pipelines.ray_runtime.connection import connect_to_ray

def select_with_visible_gpu():
    with mock.patch("east_core.devices.has_gpu", return_value=True):
        return devices.select_device()

def init_with_gpu(init=ray.init, **arguments):
    return init(**arguments | {"num_gpus": 1})

with mock.patch("ray.init", init_with_gpu), connect_to_ray():
    task = ray.remote(select_with_visible_gpu)
    print(select_with_visible_gpu(), *(ray.get(task.options(num_gpus=count).remote()) for count in (0, 0.5)))
    try:
        print(gpu_memory.get_max_workers_per_gpu("small") >= 1)
    except EastError as error:
        print(error)
"""


@pytest.mark.slow
def test_worker_selects_only_a_reserved_gpu_and_the_memory_is_read_on_it():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    selected_devices, memory_result = process.stdout.splitlines()
    assert selected_devices == "gpu cpu gpu"
    assert memory_result.startswith("True" if has_gpu() else "a GPU is required on")
