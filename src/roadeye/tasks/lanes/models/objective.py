"""The lane training losses: classification, anchor, overlap and auxiliary segmentation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.lanes.data.targets import SEGMENTATION_CLASS_COUNT
from roadeye.tasks.lanes.data.view import LENGTH, REFERENCE_WIDTH_PX, ROW_COUNT, SCORE, START_Y, XS
from roadeye.tasks.lanes.models.assignment import FOCAL_ALPHA, FOCAL_GAMMA, assign_targets
from roadeye.tasks.lanes.models.clrnet import Clrnet
from roadeye.tasks.lanes.models.overlap import (
    LANE_IOU_HALF_WIDTH,
    compute_lane_iou,
    compute_line_iou,
    compute_mean_distance,
    compute_smooth_l1,
)
from roadeye.tasks.lanes.models.roi_gather import CHANNEL_COUNT
from roadeye.tasks.lanes.params import LaneTrainParams, OverlapLoss
from roadeye.training.components import Network
from roadeye.training.distributed import all_reduce_sum

_LAST_ROW = ROW_COUNT - 1
# From CLRNet's released code. The scales convert start y, start x, angle and length to rows,
# reference pixels, degrees and rows.
_ANCHOR_SCALES = (_LAST_ROW, REFERENCE_WIDTH_PX, 180, _LAST_ROW)
_BACKGROUND_WEIGHT = 0.4


class LaneObjective(nn.Module):
    """The lane losses of every stage, and a segmentation head that exists only in training."""

    class_weights: Tensor

    def __init__(self, network: Network, params: LaneTrainParams) -> None:
        super().__init__()
        assert isinstance(network, Clrnet)
        self.network, self.params = network, params
        self.segment = nn.Sequential(
            nn.Dropout2d(0.1),
            nn.Conv2d(len(network.pyramid.outputs) * CHANNEL_COUNT, SEGMENTATION_CLASS_COUNT, 1),
        )
        class_weights = torch.tensor([_BACKGROUND_WEIGHT] + [1.0] * (SEGMENTATION_CLASS_COUNT - 1))
        self.register_buffer("class_weights", class_weights, persistent=False)

    def forward(self, pixels: Tensor, targets: Tensor, segments: Tensor) -> dict[str, Tensor]:
        """Return the weighted scalar losses for a batch of `LaneDataset` examples."""
        stage_predictions, pyramid_maps = self.network.predict_stages(pixels)
        stage_targets = targets.repeat(len(stage_predictions), 1, 1)
        losses = compute_lane_losses(torch.cat(stage_predictions), stage_targets, self.params)
        losses["segmentation"] = self._compute_segmentation_loss(pyramid_maps, segments)
        return {
            name: loss * getattr(self.params, f"{name}_weight") for name, loss in losses.items()
        }

    def _compute_segmentation_loss(self, pyramid_maps: list[Tensor], segments: Tensor) -> Tensor:
        finest_shape = pyramid_maps[0].shape[2:]
        resized = [functional.interpolate(x, finest_shape, mode="bilinear") for x in pyramid_maps]
        logits = self.segment(torch.cat(resized, 1)).float().contiguous()
        logits = functional.interpolate(logits, segments.shape[1:], mode="bilinear")
        classes = segments.long()
        loss_sum = functional.cross_entropy(logits, classes, self.class_weights, reduction="sum")
        weight_sum = self.class_weights[classes].sum()
        loss_sum, weight_sum = all_reduce_sum(torch.stack([loss_sum, weight_sum]))
        return loss_sum / weight_sum


def compute_lane_losses(
    predictions: Tensor, targets: Tensor, params: LaneTrainParams
) -> dict[str, Tensor]:
    """Return the unweighted losses of (B, P, 77) against (B, T, 77) lanes, as means over B."""
    target_indices = assign_targets(predictions, targets, by_lane_iou=params.overlap == "lane_iou")
    is_positive = target_indices >= 0
    # Negatives take target 0 with weight 0: a data-dependent shape would synchronise the device.
    assigned = targets.take_along_dim(target_indices.clamp(min=0)[..., None], 1)
    # The weights of a frame's positives sum to 1 / B, or to 0 if it has no lanes.
    weights = is_positive / (is_positive.sum(1, keepdim=True).clamp(min=1) * len(predictions))
    lane_counts = targets[..., SCORE].sum(1).clamp(min=1)
    class_losses = _compute_focal_loss(predictions[..., SCORE], is_positive)
    anchor_losses = _compute_anchor_loss(predictions, assigned, params.length_factor)
    overlap_losses = _compute_overlap_loss(predictions[..., XS], assigned[..., XS], params.overlap)
    return {
        "class": (class_losses.sum(1) / lane_counts).mean(),
        "anchor": (anchor_losses * weights).sum(),
        "overlap": (overlap_losses * weights).sum(),
    }


def _compute_focal_loss(logit: Tensor, is_positive: Tensor) -> Tensor:
    log_probability = functional.logsigmoid(torch.where(is_positive, logit, -logit))
    return -FOCAL_ALPHA * (1 - log_probability.exp()) ** FOCAL_GAMMA * log_probability


def _compute_anchor_loss(predicted: Tensor, target: Tensor, length_factor: float) -> Tensor:
    """Return the (B, P) mean smooth-L1 error of start y, start x, angle and length."""
    # Measure the target length from the predicted start row, so that the end row is the target's.
    start_row = (predicted[..., START_Y].detach() * _LAST_ROW).round().clamp(0, _LAST_ROW)
    target_length = target[..., LENGTH] + target[..., START_Y] - start_row / _LAST_ROW
    expected = torch.cat([target[..., START_Y:LENGTH], target_length[..., None]], -1)
    deltas = (predicted[..., START_Y : LENGTH + 1] - expected).unbind(-1)
    # Multiply by Python scalars: a CUDA graph cannot capture a tensor built from host data.
    scaled = torch.stack(
        [delta * scale for delta, scale in zip(deltas, _ANCHOR_SCALES, strict=True)]
    )
    errors = functional.smooth_l1_loss(scaled, torch.zeros_like(scaled), reduction="none")
    return (errors[:-1].sum(0) + length_factor * errors[-1]) / len(errors)


def _compute_overlap_loss(predicted: Tensor, target: Tensor, loss_name: OverlapLoss) -> Tensor:
    if loss_name == "smooth_l1":
        return compute_smooth_l1(predicted, target)
    if loss_name == "lane_iou":
        return 1 - compute_lane_iou(predicted, target, LANE_IOU_HALF_WIDTH)
    return 1 - compute_line_iou(compute_mean_distance(predicted, target))
