"""Dynamic-k assignment of P predictions to T target lanes, vectorised over a batch of B frames."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from roadeye.tasks.lanes.data.view import (
    ANGLE,
    LENGTH,
    REFERENCE_HEIGHT_PX,
    REFERENCE_WIDTH_PX,
    ROW_COUNT,
    SCORE,
    START_X,
    START_Y,
    XS,
)
from roadeye.tasks.lanes.models.overlap import (
    LANE_IOU_HALF_WIDTH,
    compute_lane_iou,
    compute_line_iou,
    compute_mean_distance,
    is_in_view,
)

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2  # Lin et al. (2017).
# From Zheng et al. (2022).
_MAX_K = 4
_SIMILARITY_WEIGHT = 3


@torch.no_grad()
def assign_targets(predictions: Tensor, targets: Tensor, *, by_lane_iou: bool = False) -> Tensor:
    """Return each prediction's (B, P) target index, or -1, for (B, P, 77) and (B, T, 77) lanes.

    Targets with the score 0 are padding. `by_lane_iou` selects CLRerNet's cost.
    """
    predicted, target = predictions[:, :, None], targets[:, None]
    is_valid = target[..., SCORE] > 0
    compare_lanes = _compare_by_lane_iou if by_lane_iou else _compare_by_line_iou
    similarity, iou = compare_lanes(predicted, target, is_valid)
    cost = _compute_focal_cost(predicted[..., SCORE]) - _SIMILARITY_WEIGHT * similarity

    # Each target selects its k lowest-cost predictions, where k is the sum of its best IoUs.
    best_ious = iou.clamp(min=0).topk(_MAX_K, dim=1).values
    k = best_ious.sum(1, keepdim=True).floor().clamp(min=1)
    lowest_cost_indices = cost.topk(_MAX_K, dim=1, largest=False).indices
    ranks = torch.arange(_MAX_K, device=cost.device)[:, None]
    is_in_top_k = (ranks < k) & is_valid
    is_selected = torch.zeros_like(cost, dtype=torch.bool)
    is_selected.scatter_(1, lowest_cost_indices, is_in_top_k)

    # A prediction that several targets select takes the lowest-cost one of all valid targets.
    is_candidate = torch.where(is_selected.sum(2, keepdim=True) > 1, is_valid, is_selected)
    target_indices = cost.masked_fill(~is_candidate, torch.inf).argmin(2)
    return torch.where(is_selected.any(2), target_indices, -1)


def _compute_focal_cost(logit: Tensor) -> Tensor:
    """Return the focal loss as a positive minus the focal loss as a negative."""
    probability = logit.sigmoid()
    positive_loss = -FOCAL_ALPHA * (1 - probability) ** FOCAL_GAMMA * logsigmoid(logit)
    negative_loss = -(1 - FOCAL_ALPHA) * probability**FOCAL_GAMMA * logsigmoid(-logit)
    return positive_loss - negative_loss


def _convert_to_similarity(distance: Tensor, is_valid: Tensor) -> Tensor:
    """Map (B, P, T) distances to [0.01, 1.01], relative to each frame's largest."""
    distance = distance * is_valid
    return 1.01 - distance / distance.amax((1, 2), keepdim=True).clamp(min=1e-9)


def _compare_by_line_iou(
    predicted: Tensor, target: Tensor, is_valid: Tensor
) -> tuple[Tensor, Tensor]:
    """Return CLRNet's (B, P, T) similarity of xs, start points and angles, and the Line IoU."""
    x_distance = compute_mean_distance(predicted[..., XS], target[..., XS])
    delta = predicted[..., :LENGTH] - target[..., :LENGTH]
    start_distance = torch.hypot(
        delta[..., START_X] * REFERENCE_WIDTH_PX, delta[..., START_Y] * (REFERENCE_HEIGHT_PX - 1)
    )
    distances = (x_distance, start_distance, delta[..., ANGLE].abs())
    similarities = [_convert_to_similarity(distance, is_valid) for distance in distances]
    return torch.stack(similarities).prod(0) ** 2, compute_line_iou(x_distance)


def _compare_by_lane_iou(
    predicted: Tensor, target: Tensor, is_valid: Tensor
) -> tuple[Tensor, Tensor]:
    """Return CLRerNet's (B, P, T) similarity, which uses a fourfold width, and the LaneIoU."""
    predicted_xs, target_xs = predicted[..., XS], target[..., XS]
    rows = torch.arange(ROW_COUNT, device=predicted.device)
    start_row = (predicted[..., START_Y, None] * (ROW_COUNT - 1)).round()
    end_row = start_row + (predicted[..., LENGTH, None] * (ROW_COUNT - 1)).round()
    predicted_rows = (rows >= start_row) & (rows < end_row) & is_in_view(predicted_xs)
    wide_iou = compute_lane_iou(predicted_xs, target_xs, 4 * LANE_IOU_HALF_WIDTH, predicted_rows)
    iou = compute_lane_iou(predicted_xs, target_xs, LANE_IOU_HALF_WIDTH)
    return _convert_to_similarity(1 - wide_iou, is_valid), iou
