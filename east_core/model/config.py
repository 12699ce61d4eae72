"""The schema of `config.json` in a model directory."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from east_core.geometry.output_channels import Geometry
from east_core.settings import Settings

FORMAT_VERSION = 1


class NetworkConfig(Settings):
    """The network architecture. The paper's architecture has `reduce` and `batch_norm` set to false."""

    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    """vgg16, pvanet, pvanet2x, or a timm model with maps at strides 4, 8, 16 and 32."""
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (128, 64, 32)
    """Channels of the merge stages at strides 16, 8 and 4."""
    geometry: Geometry = "rbox"
    """What a cell predicts: a rotated rectangle, or four free vertices."""
    reduce: bool = True
    """Reduce the channels of the deepest feature map with a 1x1 convolution before the first merge."""
    batch_norm: bool = True
    """Batch norm after each convolution of the merge branch."""
    drop_path: float = Field(0.0, ge=0, lt=1)
    """Stochastic depth rate during training, for the timm backbones that support it."""
    mean: tuple[float, float, float] | None = None
    """Subtracted from RGB in 0..1. By default, what the backbone's ImageNet weights expect."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Divides the input after `mean`, and has the same default."""


class ModelConfig(Settings):
    """The architecture of a trained network and the defaults for decoding its output."""

    format_version: int = FORMAT_VERSION
    network: NetworkConfig = NetworkConfig()
    unit: Literal["word", "line"] = "word"
    """The text unit that one box of the training labels covers."""
    threshold: float = Field(0.7, ge=0, le=1)
    """Default minimum mean cell score of a box."""
    cell_threshold: float = Field(0.5, gt=0, lt=1)
    """Default minimum score of a cell that proposes a box."""
    origin: str = ""
    """A one-sentence description of how the weights were trained."""
