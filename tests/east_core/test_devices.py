import sys
from unittest import mock

import pytest
import torch

from east_core import Detector, EastError, devices
from east_core.devices import select_device, supports_capability

CUDA_13_BUILD = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120"]


@pytest.mark.parametrize(
    ("architectures", "capability", "expected"),
    [
        (CUDA_13_BUILD, (7, 0), False),  # V100
        (CUDA_13_BUILD, (6, 1), False),  # GTX 1080
        (CUDA_13_BUILD, (7, 5), True),  # T4
        (CUDA_13_BUILD, (8, 9), True),  # L4 runs the kernels of sm_86
        (CUDA_13_BUILD, (9, 0), True),
        (CUDA_13_BUILD, (10, 3), True),
        (CUDA_13_BUILD, (13, 0), False),
        ([*CUDA_13_BUILD, "compute_120"], (13, 0), True),
        ([], (9, 0), False),
    ],
)
def test_capability_is_matched_against_the_build(architectures, capability, expected):
    assert supports_capability(architectures, capability) is expected


@pytest.fixture
def _fake_gpu(monkeypatch):
    monkeypatch.setattr(devices, "ctypes", mock.Mock())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13_BUILD)


@pytest.mark.usefixtures("_fake_gpu")
def test_gpu_is_selected_unless_the_device_or_the_engine_excludes_it():
    assert [select_device(requested) for requested in ("auto", "gpu", "cpu")] == ["gpu", "gpu", "cpu"]
    assert select_device("auto", "onnx") == "cpu"
    assert Detector(device="cpu", threads=1).engine.name == "onnx"
    assert Detector(device="cpu", engine="torch").engine.device.type == "cpu"
    with pytest.raises(EastError, match="CPUs only"):
        select_device("gpu", "onnx")
    with pytest.raises(EastError, match="use auto, cpu or gpu"):
        select_device("cuda")


@pytest.mark.usefixtures("_fake_gpu")
@pytest.mark.parametrize("cause", ["timm", "CUDA_VISIBLE_DEVICES"])
def test_unusable_gpu_is_an_error_when_requested_and_auto_selects_onnx(monkeypatch, cause):
    if cause == "timm":
        monkeypatch.setitem(sys.modules, "timm", None)
    else:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Detector(threads=1).engine.name == "onnx"
    with pytest.raises(EastError, match=f"a GPU is required on .*{cause}"):
        Detector(device="gpu")
