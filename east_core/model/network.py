"""The EAST network: a backbone, the branch that merges its maps, and a 1x1 head."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from east_core.geometry.output_channels import CHANNELS
from east_core.model.backbones import build_backbone
from east_core.model.config import NetworkConfig
from east_core.model.layers import ConvRelu

# Before training, each cell has a score of 0.02 and predicts an axis-aligned 32-pixel square centered on itself.
INITIAL_HEAD_BIAS = {"rbox": [-4, 0, 0, 0, 0, 0], "quad": [-4, -1, -1, 1, -1, 1, 1, -1, 1]}


def upsample(x: Tensor) -> Tensor:
    """Double the height and width of NCHW maps by nearest-neighbor interpolation, and keep their dtype."""
    # Autocast promotes interpolation to float32, which would double the memory traffic of the largest maps.
    return functional.interpolate(x, scale_factor=2.0, mode="nearest").to(x.dtype)


class InputNormalization(nn.Module):
    """Standardize RGB in 0..255 for the backbone. `mean` and `std` are for RGB in 0..1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        return (rgb - self.mean) / self.std


class MergeStage(nn.Sequential):
    """conv3x3(conv1x1(concat(upsample(deeper), skip)))."""

    def forward(self, deeper: Tensor, skip: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(torch.cat([upsample(deeper), skip], 1))


class East(nn.Module):
    """RGB in 0..255, (N, 3, H, W) with sides multiples of 32 -> raw maps (N, C, H/4, W/4).

    `geometry.output_channels` defines the channels. `self.config` has the input normalization filled in.

    Args:
        config: The architecture.
        pretrained: The backbone's initial weights, as in `build_backbone`.
    """

    def __init__(self, config: NetworkConfig, pretrained: str | bool = False) -> None:
        super().__init__()
        backbone = build_backbone(config, pretrained)
        mean, std = config.mean or backbone.mean, config.std or backbone.std
        self.config = config.model_copy(update={"mean": mean, "std": std})
        self.normalize: nn.Module = InputNormalization(mean, std)

        build_layer = partial(ConvRelu, batch_norm=config.batch_norm)
        *skip_channels, deepest_channels = backbone.channels
        widths = config.widths
        deeper_channels = (widths[0] if config.reduce else deepest_channels, *widths[:-1])
        self.backbone = backbone.module
        self.reduce = build_layer(deepest_channels, widths[0], 1) if config.reduce else nn.Identity()
        self.merge = nn.ModuleList(
            MergeStage(build_layer(deeper + skip, width, 1), build_layer(width, width, 3))
            for deeper, skip, width in zip(deeper_channels, reversed(skip_channels), widths, strict=True)
        )
        self.final = build_layer(widths[-1], widths[-1], 3)
        self.head = nn.Conv2d(widths[-1], CHANNELS[config.geometry], 1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.tensor(INITIAL_HEAD_BIAS[config.geometry], dtype=torch.float32))

    def forward(self, rgb: Tensor) -> Tensor:
        *skips, x = self.backbone(self.normalize(rgb))
        x = self.reduce(x)
        for merge, skip in zip(self.merge, reversed(skips), strict=True):
            x = merge(x, skip)
        x = self.final(x)
        # The head runs in float32: bf16's 8-bit significand is too coarse for the distances within a long word.
        with torch.autocast(x.device.type, enabled=False):
            return self.head(x.to(self.head.weight.dtype))
