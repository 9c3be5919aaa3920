"""ROIGather (Zheng et al., 2022): features along each prior, plus attention over the whole map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.lanes.params import Attention
from roadeye.training.layers import build_conv_bn_relu, init_convolutions

# From CLRNet's released code.
CHANNEL_COUNT = 64
_STAGE_CHANNEL_COUNT = 48
_KERNEL_SHAPE = (9, 1)
_CONTEXT_SHAPE = (10, 25)


def sample_lines(features: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Sample (B, C, H, W) bilinearly at view coordinates xs (B, P, S) and ys (S,): (B, C, S, P).

    This equals corner-aligned `grid_sample` with zero padding. All priors share `ys`, so it
    reduces to two matrix products, which are faster, deterministic and run on any backend.
    """
    batch_size, channel_count, height, width = map(int, features.shape)
    row_weights = _compute_linear_weights((1 - ys) * (height - 1), height)
    flat_rows = features.permute(0, 2, 3, 1).reshape(batch_size, height, width * channel_count)
    sampled_rows = row_weights @ flat_rows
    column_weights = _compute_linear_weights(xs.transpose(1, 2) * (width - 1), width)
    samples = column_weights @ sampled_rows.view(batch_size, -1, width, channel_count)
    return samples.permute(0, 3, 1, 2)


def _compute_linear_weights(positions: Tensor, cell_count: int) -> Tensor:
    """Return the (..., `cell_count`) linear interpolation weights of (...) fractional indices."""
    indices = torch.arange(cell_count, device=positions.device, dtype=positions.dtype)
    return torch.relu(1 - (positions[..., None] - indices).abs())


class RoiGather(nn.Module):
    """Computes one feature vector per prior, in each of `stage_count` refinement stages."""

    def __init__(
        self, prior_count: int, stage_count: int, sample_points: int, attention: Attention
    ) -> None:
        super().__init__()
        self.along = nn.ModuleList(
            build_conv_bn_relu(CHANNEL_COUNT, _STAGE_CHANNEL_COUNT, _KERNEL_SHAPE)
            for _ in range(stage_count)
        )
        self.merge = nn.ModuleList(
            build_conv_bn_relu(_STAGE_CHANNEL_COUNT * (stage + 1), CHANNEL_COUNT, _KERNEL_SHAPE)
            for stage in range(stage_count)
        )
        init_convolutions(self)
        self.project = nn.Linear(CHANNEL_COUNT * sample_points, CHANNEL_COUNT)
        self.norm = nn.LayerNorm(CHANNEL_COUNT)
        self.context = None if attention == "none" else _ContextAttention(prior_count, attention)

    def forward(self, samples: Tensor, feature_map: Tensor, stage_features: list[Tensor]) -> Tensor:
        """Return (B, P, 64) float32 for (B, 64, S, P) `samples` of the (B, 64, H, W) map.

        `stage_features` has one entry per previous stage; this stage's is appended in place.
        """
        stage = len(stage_features)
        stage_features.append(self.along[stage](samples))
        merged = self.merge[stage](torch.cat(stage_features, 1))
        projected = self.project(merged.permute(0, 3, 2, 1).flatten(2))
        prior_features = self.norm(projected.float()).relu()
        if self.context is None:
            return prior_features
        return prior_features + self.context(prior_features, feature_map)


class _ContextAttention(nn.Module):
    """Attention from each prior's features to a downsampled feature map."""

    def __init__(self, prior_count: int, attention: Attention) -> None:
        super().__init__()
        self.attention = attention
        self.key = build_conv_bn_relu(CHANNEL_COUNT, CHANNEL_COUNT, (1, 1))
        init_convolutions(self.key)
        self.value = nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 1)
        self.query_gain = nn.Parameter(torch.empty(prior_count, 1).uniform_(-1, 1))
        self.query_bias = nn.Parameter(torch.empty(prior_count, 1).uniform_(-1, 1))
        # The gate is zero-initialised, so the output is zero at the start of training.
        self.gate_gain = nn.Parameter(torch.zeros(prior_count, 1))
        self.gate_bias = nn.Parameter(torch.zeros(prior_count, 1))
        self.dropout = nn.Dropout(0.1)

    def forward(self, prior_features: Tensor, feature_map: Tensor) -> Tensor:
        # 1x1 convolutions commute with nearest-neighbour resizing, so resize first.
        resized_map = functional.interpolate(feature_map, _CONTEXT_SHAPE)
        query = (self.query_gain * prior_features + self.query_bias).relu()
        similarity = query @ self.key(resized_map).flatten(2) / CHANNEL_COUNT**0.5
        weights = similarity.softmax(-1) if self.attention == "softmax" else similarity.sigmoid()
        context = weights @ self.value(resized_map).flatten(2).transpose(1, 2)
        return self.dropout(self.gate_gain * context + self.gate_bias)
