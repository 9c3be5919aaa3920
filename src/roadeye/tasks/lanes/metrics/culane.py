"""CULane's F1, as its official C++ evaluator computes it."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import linear_sum_assignment

from roadeye.core.metrics import Counts, Metrics, divide_or_none
from roadeye.data.formats.images import Size
from roadeye.tasks.lanes.data.labels import remove_repeated_points

IOU_PERCENTS = range(50, 100, 5)  # The thresholds of mF1 (Zheng et al., 2022).
# From the official evaluator (Pan et al., 2018).
CULANE_SIZE = (1640, 590)
_LINE_WIDTH_PX = 30
_STEPS_PER_SEGMENT = 50


class _LaneMask(NamedTuple):
    """A rasterised lane, packed into bits so that an intersection is one population count."""

    bits: np.ndarray
    area_px: int


def _rasterise_lane(lane: np.ndarray, size: Size) -> _LaneMask:
    """Draw a natural cubic spline through the (N, 2) points, `_LINE_WIDTH_PX` wide."""
    points = remove_repeated_points(np.asarray(lane, np.float32).reshape(-1, 2))
    canvas = np.zeros(size[::-1], np.uint8)
    if len(points) > 2:
        knots = np.r_[0, np.hypot(*np.diff(points, axis=0).astype(float).T).cumsum()]
        steps = np.linspace(knots[:-1], knots[1:], _STEPS_PER_SEGMENT, endpoint=False, axis=1)
        curve = CubicSpline(knots, points, bc_type="natural")(steps.ravel())
        points = np.vstack([curve.astype(np.float32), points[-1:]])
    if len(points) > 1:
        vertices = remove_repeated_points(np.rint(points).astype(np.int32))
        cv2.polylines(canvas, [np.vstack([vertices, vertices[-1:]])], False, 1, _LINE_WIDTH_PX)
    bits = np.packbits(canvas)
    return _LaneMask(bits, int(np.bitwise_count(bits).sum()))


def _compute_mask_iou(first: _LaneMask, second: _LaneMask) -> float:
    intersection_px = int(np.bitwise_count(first.bits & second.bits).sum())
    union_px = first.area_px + second.area_px - intersection_px
    return divide_or_none(intersection_px, union_px) or 0.0


def compute_lane_ious(
    labelled: list[np.ndarray], predicted: list[np.ndarray], size: Size
) -> np.ndarray:
    """Return the (labelled, predicted) IoUs of (N, 2) pixel polylines in a frame of `size`."""
    ious = np.zeros((len(labelled), len(predicted)))
    if ious.size:
        predicted_masks = [_rasterise_lane(lane, size) for lane in predicted]
        for row, lane in enumerate(labelled):
            labelled_mask = _rasterise_lane(lane, size)
            ious[row] = [_compute_mask_iou(labelled_mask, mask) for mask in predicted_masks]
    return ious


def match_lanes(ious: np.ndarray) -> list[tuple[int, int]]:
    """Return the one-to-one (labelled, predicted) index pairs with the highest total IoU."""
    return list(zip(*linear_sum_assignment(ious, maximize=True), strict=True))


def count_culane_matches(
    labelled: list[np.ndarray], predicted: list[np.ndarray], size: Size
) -> Counts:
    """Return one frame's lane counts, and its true positives "hits_<IoU percent>"."""
    ious = compute_lane_ious(labelled, predicted, size)
    matched_ious = np.array([ious[pair] for pair in match_lanes(ious)])
    hits = {
        f"hits_{percent}": int((matched_ious > percent / 100).sum()) for percent in IOU_PERCENTS
    }
    return {"labelled_lanes": len(labelled), "predicted_lanes": len(predicted), **hits}


def compute_culane_metrics(sums: Counts) -> Metrics:
    """Reduce sums of `count_culane_matches` to F1, precision and recall."""
    lane_count = sums["labelled_lanes"] + sums["predicted_lanes"]
    hit_count = sum(sums[f"hits_{percent}"] for percent in IOU_PERCENTS)
    return {
        "f1_50": divide_or_none(2 * sums["hits_50"], lane_count),
        "f1_75": divide_or_none(2 * sums["hits_75"], lane_count),
        "mf1": divide_or_none(2 * hit_count, lane_count * len(IOU_PERCENTS)),
        "precision_50": divide_or_none(sums["hits_50"], sums["predicted_lanes"]),
        "recall_50": divide_or_none(sums["hits_50"], sums["labelled_lanes"]),
        "labelled_lanes": sums["labelled_lanes"],
        "predicted_lanes": sums["predicted_lanes"],
    }
