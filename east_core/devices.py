"""Chooses between the CPU and a GPU. Every network of a process runs where `select_device` decides."""

import ctypes
import re
import socket
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Literal

from east_core.errors import EastError

Device = Literal["cpu", "gpu"]
DeviceRequest = Literal["auto", "cpu", "gpu"]

_GPU_PACKAGES = ("torch", "torchvision", "timm", "safetensors")  # east-lite and the logged MLflow model require none


def select_device(requested: DeviceRequest = "auto", engine: str = "auto") -> Device:
    """Return the device on which to run `engine`.

    Args:
        requested: "auto" selects a usable GPU, except in a Ray task or actor that has not reserved one.
        engine: "onnx" runs on the CPU only.

    Raises:
        EastError: `requested` is unknown, or it is "gpu" and no GPU can be used.
    """
    if requested == "auto":
        return "gpu" if engine != "onnx" and not _is_ray_worker_without_gpu() and has_gpu() else "cpu"
    if requested == "gpu":
        if engine == "onnx":
            raise EastError("the onnx engine runs on CPUs only; use the torch engine for a GPU")
        require_gpu()
    elif requested != "cpu":
        raise EastError(f"unknown device {requested!r}; use auto, cpu or gpu")
    return requested


def has_gpu() -> bool:
    """Return whether torch can run kernels on the current CUDA device."""
    return _diagnose_gpu() is None


def require_gpu() -> None:
    """Raise `EastError`, with the cause, unless a GPU is usable."""
    if cause := _diagnose_gpu():
        raise EastError(f"a GPU is required on {socket.gethostname()}, but it cannot be used: {cause}")


def supports_capability(architectures: Sequence[str], capability: tuple[int, int]) -> bool:
    """Return whether a torch build has kernels for a CUDA compute capability.

    Args:
        architectures: The build's targets, as `torch.cuda.get_arch_list` returns them: "sm_86" is machine code, which
            runs on later minor versions too, and "compute_90" is PTX, which the driver compiles for any later device.
        capability: The device's (major, minor) version.
    """
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def _is_ray_worker_without_gpu() -> bool:
    """Ray does not hide a node's GPUs from a worker that reserves none."""
    ray = sys.modules.get("ray")  # a worker has imported it, and no other process should
    if ray is None or not ray.is_initialized():
        return False
    context = ray.get_runtime_context()
    return context.worker.mode == ray.WORKER_MODE and not context.get_accelerator_ids()["GPU"]


def _diagnose_gpu() -> str | None:
    """Return why no GPU is usable, or None if one is."""
    driver = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        ctypes.CDLL(driver)  # first, because importing torch takes seconds
    except OSError:
        return f"the NVIDIA driver's {driver} is not on the library path; check the driver and the container runtime"
    if missing_packages := [name for name in _GPU_PACKAGES if find_spec(name) is None]:
        return f"these packages are not installed: {', '.join(missing_packages)}"
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch reports the same causes as multi-line warnings
        if not torch.cuda.is_available():
            return f"torch {torch.__version__} finds no CUDA device; check the driver version and CUDA_VISIBLE_DEVICES"
        major, minor = torch.cuda.get_device_capability()
    if not supports_capability(torch.cuda.get_arch_list(), (major, minor)):
        device = f"{torch.cuda.get_device_name()} (sm_{major}{minor})"
        return f"torch {torch.__version__} has no kernels for {device}; install a build that does"
    return None
