"""The encoder-decoder with a dilated decoder."""

from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.cracks.params import CrackModelParams
from roadeye.training.components import Network
from roadeye.training.encoders import build_encoder, get_channel_counts
from roadeye.training.layers import Normalise, build_conv_bn_relu

_GREY_MEAN, _GREY_STD = 0.45, 0.225  # ImageNet's, averaged over the colour channels.
_DETAIL_CHANNELS = 16
_INITIAL_LOGIT = -3.0  # Close to the prior of a crack pixel, which shortens training.


class Segmenter(Network):
    """Maps (B, H, W, C) uint8, with H and W multiples of 32, to (B, H, W) crack logits."""

    has_dynamic_size = True

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.normalise = Normalise([_GREY_MEAN] * in_channels, [_GREY_STD] * in_channels)


def upsample_features(features: Tensor, factor: int) -> Tensor:
    """Upsample (B, C, H, W) bilinearly by `factor`."""
    return functional.interpolate(features, scale_factor=factor, mode="bilinear")


class DilatedSegmenter(Segmenter):
    """The network of Deng et al. (2022), or its variants with a non-linear decoder."""

    def __init__(self, in_channels: int, params: CrackModelParams) -> None:
        super().__init__(in_channels)
        finest_stride = 2 if params.decoder == "detailed" else 4
        strides = [
            stride
            for stride in (2, 4, 8, 16, 32)
            if finest_stride <= stride <= params.encoder_stride
        ]
        self.encoder = build_encoder(params.encoder, in_channels, strides)
        decoder_types = {
            "refined": _RefinedDecoder,
            "detailed": _DetailedDecoder,
            "linear": _LinearDecoder,
        }
        self.decoder = decoder_types[params.decoder](
            get_channel_counts(self.encoder, strides[::-1]),
            params.decoder_width,
            params.dilation_rates if params.dilation else (1, 1, 1),
        )
        if params.decoder != "linear":  # The linear decoder has no classifier of its own.
            self.output_layers = ("decoder.classify",)
            self.float_patterns = (r"^decoder\.classify/",)

    def forward(self, pixels: Tensor) -> Tensor:
        fine_to_coarse_maps = self.encoder(self.normalise(pixels))
        return self.decoder(fine_to_coarse_maps[::-1])


class _Decoder(nn.Module):
    """A top-down path with one lateral convolution per encoder map, from coarse to fine."""

    def __init__(self, laterals: list[nn.Module], fusions: list[nn.Module]) -> None:
        super().__init__()
        self.laterals, self.fusions = nn.ModuleList(laterals), nn.ModuleList(fusions)

    def fuse_maps(self, maps: list[Tensor]) -> Tensor:
        """Fuse `maps`, from the coarsest to stride 4, into one map at stride 4."""
        fused = self.laterals[0](maps[0])
        for lateral, fusion, skip in zip(self.laterals[1:], self.fusions, maps[1:], strict=True):
            fused = fusion(upsample_features(fused, 2) + lateral(skip))
        return fused


def _get_lateral_shapes(channels: list[int], rates: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """Return (input channels, kernel size, dilation) per map. Stride 32 gets a 1x1 kernel."""
    kernels = [(1, 1)] * (len(channels) - len(rates)) + [(3, rate) for rate in rates]
    return [(count, *kernel) for count, kernel in zip(channels, kernels, strict=True)]


class _LinearDecoder(_Decoder):
    """The paper's decoder: a sum of two-class logit maps, without activations."""

    def __init__(self, channels: list[int], width: int, rates: tuple[int, ...]) -> None:
        super().__init__(
            [
                nn.Conv2d(in_channels, width, kernel, padding=kernel // 2 * rate, dilation=rate)
                for in_channels, kernel, rate in _get_lateral_shapes(channels, rates)
            ],
            [nn.Identity() for _ in channels[1:]],
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        class_logits = self.fuse_maps(maps).float()
        # A softmax over two classes is the sigmoid of their difference.
        return upsample_features(class_logits[:, 1:] - class_logits[:, :1], 4)[:, 0]


class _NonLinearDecoder(_Decoder):
    """Every lateral and fusion is a convolution with batch normalisation and ReLU."""

    def __init__(self, channels: list[int], width: int, rates: tuple[int, ...]) -> None:
        super().__init__(
            [
                build_conv_bn_relu(in_channels, width, (kernel, kernel), dilation=rate)
                for in_channels, kernel, rate in _get_lateral_shapes(channels, rates)
            ],
            [build_conv_bn_relu(width, width) for _ in channels[1:]],
        )


class _RefinedDecoder(_NonLinearDecoder):
    """Predicts 4x4 sub-pixel logits from the fused map at stride 4."""

    def __init__(self, channels: list[int], width: int, rates: tuple[int, ...]) -> None:
        super().__init__(channels, width, rates)
        self.classify = _build_sub_pixel_classifier(width, 4)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return functional.pixel_shuffle(self.classify(self.fuse_maps(maps)), 4)[:, 0]


class _DetailedDecoder(_NonLinearDecoder):
    """Adds a narrow fusion with the encoder's stride-2 map."""

    def __init__(self, channels: list[int], width: int, rates: tuple[int, ...]) -> None:
        super().__init__(channels[:-1], width, rates)
        self.narrow = nn.Conv2d(width, _DETAIL_CHANNELS, 1)
        self.stem_lateral = build_conv_bn_relu(channels[-1], _DETAIL_CHANNELS, (1, 1))
        self.stem_fusion = build_conv_bn_relu(_DETAIL_CHANNELS, _DETAIL_CHANNELS)
        self.classify = _build_sub_pixel_classifier(_DETAIL_CHANNELS, 2)

    def forward(self, maps: list[Tensor]) -> Tensor:
        coarse = upsample_features(self.narrow(self.fuse_maps(maps[:-1])), 2)
        fused = self.stem_fusion(coarse + self.stem_lateral(maps[-1]))
        return functional.pixel_shuffle(self.classify(fused), 2)[:, 0]


def _build_sub_pixel_classifier(in_channels: int, stride: int) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, stride**2, 1)
    # Equal initial weights for all sub-pixels prevent chequerboard artefacts.
    layer.weight.data[:] = layer.weight.data[0].clone()
    nn.init.constant_(layer.get_parameter("bias"), _INITIAL_LOGIT)
    return layer
