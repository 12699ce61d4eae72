"""Engines run the network: ONNX Runtime on a CPU, torch on a GPU."""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from east_core.devices import Device
from east_core.errors import EastError
from east_core.geometry.cells import Cells
from east_core.model.directory import Model

EngineKind = Literal["auto", "onnx", "torch"]


class Engine(Protocol):
    """A loaded network. Any number of threads may call it concurrently."""

    name: str
    concurrency: int
    """The number of calling threads that saturates the engine."""

    @property
    def calls(self) -> int:
        """The number of images submitted so far."""

    @property
    def batches(self) -> int:
        """The number of forward passes so far; `calls / batches` is the mean batch size."""

    def find_cells(self, pixels: NDArray[np.uint8], threshold: float) -> Cells:
        """Run the network on one image.

        Args:
            pixels: RGB, shape (H, W, 3), of any size. The engine pads it on the right and at the bottom.
            threshold: The minimum cell score, exclusive, between 0 and 1.

        Returns:
            The cells that score above `threshold`. Some may lie in the padding.
        """


def create_engine(model: Model, kind: str = "auto", threads: int | None = None, device: Device = "cpu") -> Engine:
    """Load `model` into an engine.

    Args:
        model: The model to run.
        kind: An `EngineKind`. "auto" selects torch on a GPU, and ONNX Runtime on the CPU.
        threads: The number of CPU threads of one forward pass; by default, one for each available CPU.
        device: The result of `select_device`.

    Raises:
        EastError: `kind` is unknown, or the model cannot be loaded.
    """
    if kind == "auto":
        kind = "torch" if device == "gpu" else "onnx"
    if kind == "onnx":
        from east_core.detection.engines.onnx_engine import OnnxEngine

        return OnnxEngine(model, threads)
    if kind == "torch":
        from east_core.detection.engines.torch_engine import TorchEngine

        return TorchEngine(model, threads, device)
    raise EastError(f"unknown engine {kind!r}; use auto, onnx or torch")
