"""CLRNet: an encoder, a feature pyramid, and a head that refines the priors stage by stage.

An anchor is a straight line: (start y, start x) in view coordinates, and an angle in radians / pi.
The priors are the learned anchors that the first stage starts from.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.lanes.data.view import REFERENCE_HEIGHT_PX, REFERENCE_WIDTH_PX, ROW_COUNT, ROW_YS
from roadeye.tasks.lanes.models.roi_gather import CHANNEL_COUNT, RoiGather, sample_lines
from roadeye.tasks.lanes.params import Attention, LaneModelParams
from roadeye.training.components import Network
from roadeye.training.encoders import build_encoder, get_channel_counts
from roadeye.training.layers import Normalise, init_convolutions

_PYRAMID_STRIDES = (8, 16, 32)
_MEAN_AND_STD = {
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "bgr": ([0.0, 0.0, 0.0], [1.0, 1.0, 1.0]),
}


class Clrnet(Network):
    """Maps (B, H, W, 3) RGB uint8 to the last stage's (B, 192, 77) lane vectors."""

    output_layers = ("head.classify.4", "head.regress.4")
    # The geometry needs floating point; the head's convolutions along each prior do not.
    float_patterns = (r"^head(?!\.gather\.(along|merge))[./]",)

    def __init__(self, params: LaneModelParams) -> None:
        super().__init__()
        self._stage_strides, self._uses_bgr = params.levels, params.normalisation == "bgr"
        self.normalise = Normalise(*_MEAN_AND_STD[params.normalisation])
        strides = [stride for stride in _PYRAMID_STRIDES if stride <= max(16, *params.levels)]
        self.encoder = build_encoder(params.encoder, 3, strides)
        self.pyramid = _FeaturePyramid(get_channel_counts(self.encoder, strides))
        self.head = _RefinementHead(len(params.levels), params.sample_points, params.attention)

    def predict_stages(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return each stage's (B, 192, 77) output, and the pyramid's maps from fine to coarse."""
        normalised = self.normalise(pixels.flip(-1) if self._uses_bgr else pixels)
        pyramid_maps = self.pyramid(self.encoder(normalised))
        stage_maps = [
            pyramid_maps[_PYRAMID_STRIDES.index(stride)] for stride in self._stage_strides
        ]
        return self.head(stage_maps), pyramid_maps

    def forward(self, pixels: Tensor) -> Tensor:
        stage_predictions, _ = self.predict_stages(pixels)
        return stage_predictions[-1]


class _FeaturePyramid(nn.Module):
    """A top-down FPN (Lin et al., 2017) over maps from fine to coarse, with 64 output channels."""

    def __init__(self, channel_counts: Sequence[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Conv2d(count, CHANNEL_COUNT, 1) for count in channel_counts
        )
        self.outputs = nn.ModuleList(
            nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, padding=1) for _ in channel_counts
        )
        init_convolutions(self)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            upsampled = functional.interpolate(merged[index + 1], scale_factor=2)
            merged[index] = merged[index] + upsampled
        return [output(x) for output, x in zip(self.outputs, merged, strict=True)]


class _RefinementHead(nn.Module):
    """Each stage samples its map along the previous stage's anchors, and predicts corrections."""

    row_ys: Tensor
    sample_ys: Tensor

    def __init__(self, stage_count: int, sample_points: int, attention: Attention) -> None:
        super().__init__()
        self.priors = nn.Parameter(make_initial_priors())
        self.gather = RoiGather(len(self.priors), stage_count, sample_points, attention)
        self.classify, self.regress = _build_mlp(2), _build_mlp(4 + ROW_COUNT)
        row_ys = torch.tensor(ROW_YS, dtype=torch.float32)
        sample_rows = torch.linspace(0, ROW_COUNT - 1, sample_points).long().flip(0)
        self.register_buffer("row_ys", row_ys, persistent=False)
        self.register_buffer("sample_ys", row_ys[sample_rows], persistent=False)

    def forward(self, stage_maps: list[Tensor]) -> list[Tensor]:
        """Return (B, 192, 77) for each stage: a lane logit, the anchor, the length and 72 xs."""
        anchors = self.priors.expand(stage_maps[0].shape[0], -1, -1)
        stage_features: list[Tensor] = []
        predictions = []
        for feature_map in stage_maps:
            sample_xs = compute_line_xs(anchors, self.sample_ys)
            samples = sample_lines(feature_map, sample_xs, self.sample_ys)
            features = self.gather(samples, feature_map, stage_features)
            # The 8-bit significand of bf16 cannot resolve 800 columns.
            with torch.autocast(features.device.type, enabled=False):
                class_logits, regression = self.classify(features), self.regress(features)
            anchors = anchors + regression[..., :3]
            xs = compute_line_xs(anchors, self.row_ys) + regression[..., 4:]
            logit = class_logits[..., 1:] - class_logits[..., :1]
            length = regression[..., 3:4]
            predictions.append(torch.cat([logit, anchors, length, xs], -1))
            anchors = anchors.detach()
        return predictions


def make_initial_priors() -> Tensor:
    """Return CLRNet's (192, 3) anchors: 24 on the left edge, 144 on the bottom, 24 on the right."""
    left = [(index / 22, 0.0, angle) for index in range(12) for angle in (0.16, 0.32)]
    bottom = [(0.0, index / 37, angle) for index in range(1, 37) for angle in (0.2, 0.4, 0.6, 0.8)]
    right = [(index / 22, 1.0, angle) for index in range(12) for angle in (0.68, 0.84)]
    return torch.tensor(left + bottom + right)


def compute_line_xs(anchors: Tensor, ys: Tensor) -> Tensor:
    """Return the (..., S) xs of (..., 3) `anchors` at the (S,) `ys`, in view coordinates."""
    start_y, start_x, angle = anchors[..., 0:1], anchors[..., 1:2], anchors[..., 2:3]
    aspect_ratio = REFERENCE_HEIGHT_PX / REFERENCE_WIDTH_PX
    return start_x + (ys - start_y) * (aspect_ratio / torch.tan(math.pi * angle + 1e-5))


def _build_mlp(output_count: int) -> nn.Sequential:
    """Build two hidden layers, and an output layer whose initial output is near zero."""
    output_layer = nn.Linear(CHANNEL_COUNT, output_count)
    for parameter in output_layer.parameters():
        nn.init.normal_(parameter, std=1e-3)
    return nn.Sequential(
        nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT),
        nn.ReLU(),
        nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT),
        nn.ReLU(),
        output_layer,
    )
