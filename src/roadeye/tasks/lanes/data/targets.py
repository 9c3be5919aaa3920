"""From polylines in view coordinates to CLRNet's training targets."""

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.tasks.lanes.data.view import (
    LANE_VECTOR_SIZE,
    REFERENCE_HEIGHT_PX,
    REFERENCE_WIDTH_PX,
    ROW_COUNT,
    ROW_YS,
    XS,
)

ABSENT_X = -1e5
SEGMENTATION_CLASS_COUNT = 7  # The background, and three lanes on each side of the vehicle.
_FIRST_RIGHT_CLASS = 4
_LINE_WIDTH_FRACTION = 15 / 1280  # CLRNet's released code draws 15 px on TuSimple's frames.
_SLOPE_BASELINE = 0.05  # Of the view height: long enough to average out rounding in the labels.
_SUBPIXEL_BITS = 4


def encode_lane(points: np.ndarray) -> np.ndarray | None:
    """Convert (N, 2) view coordinates to a (77,) lane vector; None if under two rows are in view.

    The score is 1, and the xs are `ABSENT_X` on the rows that the lane does not cover.
    """
    point_ys, unique_indices = np.unique(points[:, 1], return_index=True)
    if len(point_ys) < 2 or point_ys[0] > 1:
        return None
    xs = _interpolate_row_xs(points[unique_indices, 0], point_ys)
    rows = np.flatnonzero((xs >= 0) & (xs < 1))
    if len(rows) < 2:
        return None
    start_row, later_rows = rows[0], rows[1:]
    dy_px = (ROW_YS[later_rows] - ROW_YS[start_row]) * REFERENCE_HEIGHT_PX
    dx_px = (xs[later_rows] - xs[start_row]) * REFERENCE_WIDTH_PX
    angle = np.arctan2(dy_px, dx_px).mean() / np.pi
    length = (rows[-1] - start_row + 1) / (ROW_COUNT - 1)
    target_xs = np.full(ROW_COUNT, ABSENT_X)
    target_xs[rows] = xs[rows]
    return np.r_[1, ROW_YS[start_row], xs[start_row], angle, length, target_xs]


def _interpolate_row_xs(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return x on each row: extrapolated below the ascending `ys`, and `ABSENT_X` above them."""
    row_xs = np.interp(ROW_YS, ys, xs, right=ABSENT_X)
    baseline_y = min(ys[-1], ys[0] + _SLOPE_BASELINE)
    slope = (np.interp(baseline_y, ys, xs) - xs[0]) / (baseline_y - ys[0])
    return np.where(ys[0] > ROW_YS, xs[0] + slope * (ROW_YS - ys[0]), row_xs)


def encode_lanes(lanes: list[np.ndarray], padded_count: int) -> np.ndarray:
    """Return (`padded_count`, 77) float32 lane vectors. The padding has the score 0."""
    targets = np.zeros((padded_count, LANE_VECTOR_SIZE), np.float32)
    targets[:, XS] = ABSENT_X
    encoded = [target for target in map(encode_lane, lanes) if target is not None]
    targets[: len(encoded)] = np.reshape(encoded, (-1, LANE_VECTOR_SIZE))
    return targets


def draw_segmentation_mask(lanes: list[np.ndarray], size: Size) -> np.ndarray:
    """Return the auxiliary uint8 class mask of `size` (width, height) for bottom-first `lanes`.

    Classes are assigned from left to right by angle, so that 3 and 4 bound the ego lane.
    """
    mask = np.zeros(size[::-1], np.uint8)
    thickness_px = max(1, round(_LINE_WIDTH_FRACTION * size[0]))
    # The angle from the vertical is positive for the lanes left of the vehicle.
    angles = [float(np.arctan2(*(lane[-1] - lane[0]))) for lane in lanes]
    left_count = sum(angle > 0 for angle in angles)
    for rank, index in enumerate(np.argsort(angles)[::-1]):
        class_id = _FIRST_RIGHT_CLASS - left_count + rank
        class_id = int(np.clip(class_id, 1, SEGMENTATION_CLASS_COUNT - 1))
        points_px = (lanes[index] * (1, -1) + (0, 1)) * size - 0.5
        vertices = (points_px * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(mask, [vertices], False, class_id, thickness_px, shift=_SUBPIXEL_BITS)
    return mask
