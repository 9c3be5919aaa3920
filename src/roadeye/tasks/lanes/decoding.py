"""From the network's (192, 77) output to lanes in source pixels."""

import numpy as np

from roadeye.data.formats.images import Size
from roadeye.tasks.lanes.data.view import (
    LENGTH,
    REFERENCE_WIDTH_PX,
    ROW_COUNT,
    ROW_YS,
    SCORE,
    START_Y,
    XS,
    LaneView,
)
from roadeye.tasks.lanes.params import LaneThresholds

_MAX_ABS_LOGIT = 30  # Prevents overflow in the sigmoid.
_EXTRAPOLATION_FRACTION = 0.01  # Of the frame height, at each end, as in CLRNet's released code.
_MIN_BORDER_SEGMENT_FRACTION = 0.01


def decode_lanes(
    output: np.ndarray, view: LaneView, size: Size, thresholds: LaneThresholds
) -> tuple[list[np.ndarray], list[float]]:
    """Threshold the (priors, 77) `output` and apply NMS, for a frame of `size` (width, height).

    Return the lanes and their scores, by descending score. A lane is (N, 2) x and y in source
    pixels, from the bottom up.
    """
    scores = 1 / (1 + np.exp(-output[:, SCORE].clip(-_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)))
    candidate_count = np.count_nonzero(scores >= thresholds.threshold)
    order = np.argsort(-scores, kind="stable")[:candidate_count]
    start_rows, end_rows = _compute_row_ranges(output, scores, common_end=thresholds.common_end)
    rows = np.arange(ROW_COUNT)
    row_masks = (rows >= start_rows[order, None]) & (rows < end_rows[order, None])
    xs = output[order, XS].astype(float)

    is_pending = row_masks.sum(1) > 1
    lanes, lane_scores = list[np.ndarray](), []
    while is_pending.any() and len(lanes) < view.max_lanes:
        best = int(is_pending.argmax())
        is_pending[best] = False
        lane = _build_polyline(xs[best], row_masks[best], view, size)
        if len(lane) > 1:
            lanes.append(lane)
            lane_scores.append(float(scores[order[best]]))
            # Suppress the candidates whose mean distance on the shared rows is under `nms_px`.
            shared_rows = row_masks & row_masks[best]
            distance_sums_px = (np.abs(xs - xs[best]) * shared_rows).sum(1) * REFERENCE_WIDTH_PX
            is_pending &= distance_sums_px >= thresholds.nms_px * shared_rows.sum(1)
    return lanes, lane_scores


def _compute_row_ranges(
    output: np.ndarray, scores: np.ndarray, *, common_end: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each prior's first row and exclusive end row, counted from the bottom."""
    start_rows = np.round(output[:, START_Y] * (ROW_COUNT - 1)).clip(0, ROW_COUNT - 1)
    end_rows = start_rows + output[:, LENGTH] * (ROW_COUNT - 1)
    if common_end:
        # Weight the end rows by `scores ** 4`, so that high-score priors dominate the mean
        # independently of `threshold`.
        end_rows[:] = np.average(end_rows, weights=scores.astype(float) ** 4)
    return start_rows, end_rows.round()


def _build_polyline(xs: np.ndarray, row_mask: np.ndarray, view: LaneView, size: Size) -> np.ndarray:
    """Convert the (72,) `xs` on the rows of `row_mask` to (N, 2) source pixels in the frame."""
    first_row, last_row = np.flatnonzero(row_mask)[[0, -1]]
    # Extend the lane downwards while it stays in the view.
    while first_row > 0 and 0 <= xs[first_row - 1] <= 1:
        first_row -= 1
    view_points = np.column_stack([xs, ROW_YS])[first_row : last_row + 1]
    points = view.convert_to_source(view_points, size)
    row_spacing_px = points[0, 1] - points[1, 1]
    extrapolated_rows = _EXTRAPOLATION_FRACTION * size[1] / row_spacing_px
    bottom_point = points[0] + (points[0] - points[1]) * extrapolated_rows
    top_point = points[-1] + (points[-1] - points[-2]) * extrapolated_rows
    return _clip_polyline(np.vstack([bottom_point, points, top_point]), size).round(2)


def _clip_polyline(points: np.ndarray, size: Size) -> np.ndarray:
    """Return the part of the (N, 2) polyline from its first frame entry to its last exit."""
    max_point = np.array([size[0] - 1, size[1]])
    inside_indices = np.flatnonzero(((points >= 0) & (points <= max_point)).all(1))
    if not len(inside_indices):
        return points[:0]
    first, last = inside_indices[0], inside_indices[-1]
    parts = [points[first : last + 1]]
    if first > 0:
        parts.insert(0, _intersect_border(points[first], points[first - 1], max_point))
    if last + 1 < len(points):
        parts.append(_intersect_border(points[last], points[last + 1], max_point))
    return np.concatenate(parts).clip(0, max_point)


def _intersect_border(inside: np.ndarray, outside: np.ndarray, max_point: np.ndarray) -> np.ndarray:
    """Return the (1, 2) point where the segment exits the frame; (0, 2) if it is at `inside`."""
    delta = outside - inside
    clipped_delta = outside.clip(0, max_point) - inside
    fraction = np.abs(clipped_delta[delta != 0] / delta[delta != 0]).min()
    if fraction > _MIN_BORDER_SEGMENT_FRACTION:
        return (inside + fraction * delta)[None]
    return np.empty((0, 2))
