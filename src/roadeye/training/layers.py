"""Layers that the networks share."""

import torch
from torch import Tensor, nn


def init_convolutions(module: nn.Module) -> None:
    """Give every convolution in `module` He-normal weights and a zero bias."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def build_conv_bn_relu(
    in_channels: int,
    out_channels: int,
    kernel: tuple[int, int] = (3, 3),
    stride: int = 1,
    dilation: int = 1,
) -> nn.Sequential:
    """Build a padded convolution, a batch normalisation and a ReLU. Only `stride` downsamples."""
    padding = (kernel[0] // 2 * dilation, kernel[1] // 2 * dilation)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class Normalise(nn.Module):
    """Maps (B, H, W, C) uint8 to standardised (B, C, H, W) float, in channels-last layout.

    `mean` and `std` are per channel, for pixel values in [0, 1].
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / 255 / torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain
