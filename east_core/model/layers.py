"""The layer that the merge branch and PVANET are built from."""

from torch import nn


class ConvRelu(nn.Sequential):
    """Convolution with `same` padding, optional batch norm, ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, *, batch_norm: bool = True
    ) -> None:
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=not batch_norm)
        super().__init__(conv, nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity(), nn.ReLU(inplace=True))
        if conv.bias is not None:
            # Without batch norm, activations vanish with depth under torch's default initialization.
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            nn.init.zeros_(conv.bias)
