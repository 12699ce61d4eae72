"""The orientation classifier as a torch module; `east_core.model.orientation` defines its input and output."""

import io
import warnings
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from east_core.errors import EastError
from east_core.model.onnx_session import OPSET
from east_core.model.orientation import (
    BUNDLED_ORIENTATION_DIRECTORY,
    LOGITS_OUTPUT_NAME,
    ORIENTATION_GRAPH_FILE,
    ORIENTATION_WEIGHTS_FILE,
    PATCH_HEIGHT,
    PATCH_WIDTH,
    PATCHES_INPUT_NAME,
    ROTATION_COUNT,
    SCRIPTS,
)

# (input channels, output channels, stride) of each 3x3 convolution.
_CONVOLUTIONS = (1, 16, 2), (16, 32, 1), (32, 48, 2), (48, 48, 1), (48, 96, 2)
_FEATURE_COUNT = 128
_STD_OFFSET = 4.0  # in gray levels: limits the amplification of noise in a nearly uniform patch


def standardize_patches(patches: Tensor) -> Tensor:
    """Convert uint8 patches (N, H, W) to float32 (N, 1, H, W), each with zero mean and about unit variance."""
    values = patches[:, None].float()
    return (values - values.mean((2, 3), keepdim=True)) / (values.std((2, 3), keepdim=True) + _STD_OFFSET)


class OrientationNetwork(nn.Module):
    """A convolutional classifier of a word's rotation and script, with 133,000 parameters."""

    def __init__(self) -> None:
        super().__init__()
        convolutions = [
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False) for inputs, outputs, stride in _CONVOLUTIONS
        ]
        convolutions.append(nn.Conv2d(_CONVOLUTIONS[-1][1], _FEATURE_COUNT, (PATCH_HEIGHT // 8, 1), bias=False))
        self.layers = nn.Sequential()
        for convolution in convolutions:
            self.layers.extend([convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)])
        head = nn.Linear(_FEATURE_COUNT, ROTATION_COUNT + len(SCRIPTS))
        self.layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), head])

    def forward(self, patches: Tensor) -> Tensor:
        """Map uint8 patches (N, PATCH_HEIGHT, PATCH_WIDTH) to logits (N, ROTATION_COUNT + len(SCRIPTS))."""
        return self.layers(standardize_patches(patches))


def load_orientation_network(directory: Path = BUNDLED_ORIENTATION_DIRECTORY) -> OrientationNetwork:
    """Return the classifier stored in `directory`, in float32 on the CPU and in evaluation mode.

    Raises:
        EastError: The weights file is missing, unreadable or from another network.
    """
    network, path = OrientationNetwork(), directory / ORIENTATION_WEIGHTS_FILE
    try:
        network.layers.load_state_dict(load_file(path))
    except (SafetensorError, OSError, RuntimeError) as error:
        raise EastError(f"{path}: missing, or not the weights of an orientation classifier") from error
    return network.eval()


def save_orientation_network(network: OrientationNetwork, directory: Path) -> None:
    """Write the weights and the ONNX graph of `network` to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    state = {name: tensor.cpu().contiguous() for name, tensor in network.layers.state_dict().items()}
    (directory / ORIENTATION_WEIGHTS_FILE).write_bytes(save(state))
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            load_orientation_network(directory),
            (torch.zeros(2, PATCH_HEIGHT, PATCH_WIDTH, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=[PATCHES_INPUT_NAME],
            output_names=[LOGITS_OUTPUT_NAME],
            dynamic_axes={PATCHES_INPUT_NAME: {0: "count"}, LOGITS_OUTPUT_NAME: {0: "count"}},
            opset_version=OPSET,
            dynamo=False,
        )
    (directory / ORIENTATION_GRAPH_FILE).write_bytes(graph.getvalue())
