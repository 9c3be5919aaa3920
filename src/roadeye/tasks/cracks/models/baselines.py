"""The baseline networks of Deng et al. (2022): SegNet and BiSeNet."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.cracks.models.segmenter import Segmenter, upsample_features
from roadeye.training.encoders import build_encoder, get_channel_counts
from roadeye.training.layers import build_conv_bn_relu

# (channel count, convolution count) of each VGG16 block (Simonyan and Zisserman, 2015).
_VGG16_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def _build_conv_block(channel_counts: list[int]) -> nn.Sequential:
    return nn.Sequential(*(build_conv_bn_relu(*pair) for pair in pairwise(channel_counts)))


class SegNet(Segmenter):
    """Badrinarayanan et al., 2017: a VGG16 encoder, and a mirrored decoder with max unpooling."""

    output_layers = ("classify",)
    float_patterns = (r"^classify/",)

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for width, conv_count in _VGG16_BLOCKS:
            self.down.append(_build_conv_block([in_channels] + [width] * conv_count))
            # `classify` replaces the last convolution of the full-resolution decoder block.
            last_widths = [in_channels] if self.up else []
            self.up.insert(0, _build_conv_block([width] * conv_count + last_widths))
            in_channels = width
        self.classify = nn.Conv2d(64, 1, 3, padding=1)

    def forward(self, pixels: Tensor) -> Tensor:
        x, maximum_masks = self.normalise(pixels), []
        for block in self.down:
            unpooled = block(x)
            x = functional.max_pool2d(unpooled, 2)
            # Store a mask of the maxima, not their indices: ONNX runtimes lack MaxUnpool.
            maximum_masks.append(unpooled >= functional.interpolate(x, scale_factor=2))
        for block in self.up:
            x = block(functional.interpolate(x, scale_factor=2) * maximum_masks.pop())
        return self.classify(x)[:, 0]


class _ChannelAttention(nn.Module):
    """Scales channels by their global mean. Batch norm is omitted: it fails on one value."""

    def __init__(self, width: int, hidden_width: int | None = None) -> None:
        super().__init__()
        squeeze = [nn.Conv2d(width, hidden_width, 1), nn.ReLU()] if hidden_width else []
        self.weigh = nn.Sequential(
            *squeeze, nn.Conv2d(hidden_width or width, width, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weigh(x.mean((2, 3), keepdim=True))


class BiSeNet(Segmenter):
    """Yu et al., 2018: a shallow spatial path and an attention-refined context path, fused."""

    output_layers = ("classify.1",)
    float_patterns = (r"^classify\.1/",)

    def __init__(self, in_channels: int, encoder: str) -> None:
        super().__init__(in_channels)
        self.encoder = build_encoder(encoder, in_channels, (16, 32))
        width16, width32 = get_channel_counts(self.encoder, (16, 32))
        self.spatial = nn.Sequential(
            build_conv_bn_relu(in_channels, 64, (7, 7), stride=2),
            build_conv_bn_relu(64, 64, stride=2),
            build_conv_bn_relu(64, 128, stride=2),
        )
        self.pooled = nn.Sequential(nn.Conv2d(width32, 128, 1), nn.ReLU())
        self.refine32 = nn.Sequential(build_conv_bn_relu(width32, 128), _ChannelAttention(128))
        self.refine16 = nn.Sequential(build_conv_bn_relu(width16, 128), _ChannelAttention(128))
        self.fuse, self.fused_attention = (
            build_conv_bn_relu(256, 256, (1, 1)),
            _ChannelAttention(256, 64),
        )
        self.classify = nn.Sequential(build_conv_bn_relu(256, 64), nn.Conv2d(64, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.normalise(pixels)
        map16, map32 = self.encoder(x)
        context = self.refine32(map32) + self.pooled(map32.mean((2, 3), keepdim=True))
        context = upsample_features(self.refine16(map16) + upsample_features(context, 2), 2)
        fused = self.fuse(torch.cat([self.spatial(x), context], 1))
        logits = self.classify(fused + self.fused_attention(fused)).float()
        return upsample_features(logits, 8)[:, 0]
