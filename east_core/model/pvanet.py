"""PVANET (Kim et al., 2016), the lightweight backbone of the EAST paper."""

import itertools

import torch
from torch import Tensor, nn

from east_core.model.layers import ConvRelu


class ConcatRelu(nn.Sequential):
    """C.ReLU: concatenate a convolution's output with its negation, which gives `2 * width` channels."""

    def __init__(self, in_channels: int, width: int, kernel_size: int, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(in_channels, width, kernel_size, stride, kernel_size // 2, bias=False),
            nn.BatchNorm2d(width, affine=False),
        )
        self.scale = nn.Parameter(torch.ones(2 * width, 1, 1))
        self.shift = nn.Parameter(torch.zeros(2 * width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return (torch.cat([x, -x], 1) * self.scale + self.shift).relu()


class ResidualBlock(nn.Module):
    """Parallel branches, `width` channels in total, merged by a 1x1 convolution and added to the input."""

    def __init__(self, branches: list[nn.Module], width: int, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.join = nn.Sequential(nn.Conv2d(width, out_channels, 1, bias=False), nn.BatchNorm2d(out_channels))
        self.shortcut = (
            nn.Identity() if in_channels == out_channels else nn.Conv2d(in_channels, out_channels, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([branch(x) for branch in self.branches], 1)) + self.shortcut(x)


def build_concat_relu_block(in_channels: int, width: int, out_channels: int, stride: int = 1) -> ResidualBlock:
    """Build a residual block of a 1x1 convolution to `width` channels and a 3x3 C.ReLU."""
    branch = nn.Sequential(ConvRelu(in_channels, width, 1, stride), ConcatRelu(width, width, 3))
    return ResidualBlock([branch], 2 * width, in_channels, out_channels, stride)


def build_inception_block(
    in_channels: int, chains: list[list[int]], out_channels: int, pooled_channels: int = 0
) -> ResidualBlock:
    """Build a residual Inception block.

    Args:
        in_channels: Channels of the input.
        chains: For each branch, the output channels of its 1x1 convolution and of the 3x3 convolutions after it.
        out_channels: Channels of the output.
        pooled_channels: Channels of a max-pooling branch, or 0 for none. A block with that branch has stride 2.
    """
    stride = 2 if pooled_channels else 1
    branches: list[nn.Module] = [
        nn.Sequential(
            ConvRelu(in_channels, chain[0], 1, stride), *(ConvRelu(a, b, 3) for a, b in itertools.pairwise(chain))
        )
        for chain in chains
    ]
    if pooled_channels:
        branches.append(nn.Sequential(nn.MaxPool2d(3, 2, 1), ConvRelu(in_channels, pooled_channels, 1)))
    return ResidualBlock(
        branches, sum(chain[-1] for chain in chains) + pooled_channels, in_channels, out_channels, stride
    )


class Pvanet(nn.Module):
    """Returns the feature maps of stages 2 to 5. `multiplier` scales all channel counts, and is 2 for PVANET2x."""

    def __init__(self, multiplier: int) -> None:
        super().__init__()
        k = multiplier

        def build_block(
            in_channels: int, chains: list[list[int]], out_channels: int, pooled_channels: int = 0
        ) -> ResidualBlock:
            scaled_chains = [[k * width for width in chain] for chain in chains]
            return build_inception_block(k * in_channels, scaled_chains, k * out_channels, k * pooled_channels)

        self.channels = [64 * k, 128 * k, 256 * k, 384 * k]
        self.stem = nn.Sequential(ConcatRelu(3, 16 * k, 7, 2), nn.MaxPool2d(3, 2, 1))
        stages = [
            [build_concat_relu_block(32 * k, 24 * k, 64 * k)]
            + [build_concat_relu_block(64 * k, 24 * k, 64 * k) for _ in range(2)],
            [build_concat_relu_block(64 * k, 48 * k, 128 * k, stride=2)]
            + [build_concat_relu_block(128 * k, 48 * k, 128 * k) for _ in range(3)],
            [build_block(128, [[64], [48, 128], [24, 48, 48]], 256, pooled_channels=128)]
            + [build_block(256, [[64], [64, 128], [24, 48, 48]], 256) for _ in range(3)],
            [build_block(256, [[64], [96, 192], [32, 64, 64]], 384, pooled_channels=128)]
            + [build_block(384, [[64], [96, 192], [32, 64, 64]], 384) for _ in range(3)],
        ]
        self.stages = nn.ModuleList(nn.Sequential(*blocks) for blocks in stages)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
