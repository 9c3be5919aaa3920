"""Distances and IoUs between lanes.

`predicted` and `target` are (..., 72) xs in view coordinates, and broadcast against each other.
Each function returns shape (...), and uses only the rows on which `target` is in view.
"""

import torch
from torch import Tensor
from torch.nn import functional

from roadeye.tasks.lanes.data.view import REFERENCE_HEIGHT_PX, REFERENCE_WIDTH_PX, ROW_COUNT

_LINE_IOU_HALF_WIDTH = 15 / REFERENCE_WIDTH_PX  # Zheng et al. (2022).
LANE_IOU_HALF_WIDTH = 7.5 / 800  # Honda and Uchida (2024).
# CLRerNet measures slopes with x in CULane's source pixels, across two rows.
_SLOPE_SCALE = 1640 / (2 * REFERENCE_HEIGHT_PX / (ROW_COUNT - 1))


def is_in_view(xs: Tensor) -> Tensor:
    """Return, element-wise, whether x is in [0, 1)."""
    return (xs >= 0) & (xs < 1)


def compute_mean_distance(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean |dx|, as a fraction of the view width."""
    return _average_over_rows((predicted - target).abs(), is_in_view(target))


def compute_smooth_l1(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean smooth-L1 error in reference pixels, divided by Line IoU's 30 px width."""
    errors_px = functional.smooth_l1_loss(
        predicted * REFERENCE_WIDTH_PX, target * REFERENCE_WIDTH_PX, reduction="none"
    )
    line_width_px = 2 * _LINE_IOU_HALF_WIDTH * REFERENCE_WIDTH_PX
    return _average_over_rows(errors_px, is_in_view(target)) / line_width_px


def compute_line_iou(distance: Tensor) -> Tensor:
    """Return Line IoU, (30 px - d) / (30 px + d), for the result d of `compute_mean_distance`."""
    line_width = 2 * _LINE_IOU_HALF_WIDTH
    return (line_width - distance) / (line_width + distance)


def compute_lane_iou(
    predicted: Tensor, target: Tensor, half_width: float, predicted_rows: Tensor | None = None
) -> Tensor:
    """Return CLRerNet's LaneIoU, in which `half_width` is perpendicular to each lane.

    With `predicted_rows`, a (..., 72) boolean, a row that has only one lane adds only to the union.
    """
    target_rows = is_in_view(target)
    all_rows = torch.ones_like(predicted, dtype=torch.bool)
    predicted_radii = _compute_horizontal_radii(predicted.detach(), all_rows, half_width)
    target_radii = _compute_horizontal_radii(target, target_rows, half_width)
    right_edges = (predicted + predicted_radii, target + target_radii)
    left_edges = (predicted - predicted_radii, target - target_radii)
    intersection = torch.minimum(*right_edges) - torch.maximum(*left_edges)
    hull = torch.maximum(*right_edges) - torch.minimum(*left_edges)
    if predicted_rows is None:
        shared_rows, union = target_rows, hull * target_rows
    else:
        shared_rows = target_rows & predicted_rows
        widths = 2 * predicted_radii * predicted_rows + 2 * target_radii * target_rows
        union = torch.where(shared_rows, hull, widths)
    return (intersection * shared_rows).sum(-1) / union.sum(-1).clamp(min=1e-9)


def _average_over_rows(values: Tensor, row_mask: Tensor) -> Tensor:
    return (values * row_mask).sum(-1) / row_mask.sum(-1).clamp(min=1)


def _compute_horizontal_radii(xs: Tensor, row_mask: Tensor, half_width: float) -> Tensor:
    """Return the horizontal half-width on each row, from the central-difference slope."""
    has_both_neighbours = row_mask[..., 2:] & row_mask[..., :-2]
    slope = (xs[..., 2:] - xs[..., :-2]) * has_both_neighbours * _SLOPE_SCALE
    slope = torch.cat([slope[..., :1], slope, slope[..., -1:]], -1)
    return half_width * (1 + slope**2).sqrt()
