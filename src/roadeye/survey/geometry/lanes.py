"""Lane markings on the ground, and the lane and wheel path of a point of road."""

from itertools import pairwise

import numpy as np

from roadeye.survey.geometry.cameras import Camera, transform_points
from roadeye.survey.params import Rules

type Marking = tuple[float, float]
"""A straight line on the ground: its x in metres at the camera's near edge, and its slope dx/dy."""

OFF_CARRIAGEWAY, UNKNOWN_LANE = 1000, 1001
_FIT_LENGTH_M = 8.0
_MIN_LANE_WIDTH_M, _TYPICAL_LANE_WIDTH_M, _MAX_LANE_WIDTH_M = 2.5, 3.6, 4.8
_MAX_DOUBLE_LINE_GAP_M = 1.0
_MAX_SLOPE = 0.35  # About 20 degrees to the direction of travel.
_MAX_SLOPE_DIFFERENCE = 0.1  # Per lane. Pitching by 1 degree at a height of 1.5 m gives 0.04.


def format_lane(number: int) -> str:
    """Return the name of a lane counted from the van's: "own", "left 1", "right 1" and so on."""
    names = {0: "own", OFF_CARRIAGEWAY: "off carriageway", UNKNOWN_LANE: "unknown"}
    return names.get(number) or f"{'right' if number > 0 else 'left'} {abs(number)}"


def fit_markings(lanes: list[np.ndarray], camera: Camera) -> list[Marking]:
    """Return the markings, left to right, of a lane model's (N, 2) polylines in frame pixels.

    The list is empty unless they are about parallel, a lane apart, and on both sides of the van.
    One marking is interpolated where two are two lanes apart.
    """
    fitted = sorted(filter(None, (_fit_marking(lane, camera) for lane in lanes)))
    markings = fitted[:1]
    for left, right in pairwise(fitted):
        gap_m, slope_difference = np.subtract(right, left)
        lane_count = 1 if gap_m < 1.5 * _TYPICAL_LANE_WIDTH_M else 2
        if abs(slope_difference) / lane_count > _MAX_SLOPE_DIFFERENCE:
            return []
        if gap_m <= _MAX_DOUBLE_LINE_GAP_M:
            continue
        if not _MIN_LANE_WIDTH_M <= gap_m / lane_count <= _MAX_LANE_WIDTH_M:
            return []
        markings += [(x_m, slope) for x_m, slope in np.linspace(left, right, lane_count + 1)[1:]]
    if not markings or any(abs(slope) > _MAX_SLOPE for _, slope in markings):
        return []
    return markings if markings[0][0] < 0 < markings[-1][0] else []


def _fit_marking(lane: np.ndarray, camera: Camera) -> Marking | None:
    ground_m = transform_points(lane[np.isfinite(lane).all(1)], camera.to_ground)
    # The points run from the bottom of the frame up. Beyond the horizon, y would jump back.
    is_below_horizon = np.logical_and.accumulate(np.diff(ground_m[:, 1], prepend=-np.inf) >= 0)
    x_m, y_m = ground_m[is_below_horizon & (ground_m[:, 1] >= camera.near_m - _FIT_LENGTH_M / 2)].T
    is_near = y_m <= max(camera.near_m, y_m.min(initial=np.inf)) + _FIT_LENGTH_M
    if is_near.sum() < 2 or np.ptp(y_m[is_near]) <= 0.5:
        return None
    slope, start_m = np.polyfit(y_m[is_near] - camera.near_m, x_m[is_near], 1)
    return float(start_m), float(slope)


def _evaluate_markings(markings: list[Marking], beyond_m: np.ndarray) -> np.ndarray:
    """Return the (N, markings) x of each marking at N distances from the camera's near edge."""
    starts_m, slopes = np.transpose(markings)
    return starts_m + slopes * beyond_m[:, None]


def measure_carriageway_width(
    markings: list[Marking] | None, beyond_m: np.ndarray, camera: Camera
) -> float:
    """Return the mean width in metres of the part of the corridor that is not off carriageway.

    `markings` and `beyond_m` are as in `locate_points`.
    """
    if not markings:
        return camera.width_m
    edges_m = _evaluate_markings(markings, beyond_m)
    edges_m = edges_m.clip(camera.left_m, camera.left_m + camera.width_m)
    return float((edges_m[:, -1] - edges_m[:, 0]).clip(0).mean())


def locate_points(
    x_m: np.ndarray, beyond_m: np.ndarray, markings: list[Marking] | None, rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lane number of each of N points, and whether it is in a wheel path.

    `beyond_m` is measured from the camera's near edge. `markings` is None without a lane model, and
    empty if that found none. Both cases give the same quantities, and differ in the lane only.
    """
    if markings:
        edges_m = _evaluate_markings(markings, beyond_m)
        left_count = (edges_m < x_m[:, None]).sum(1)
        right_index = left_count.clip(1, len(markings) - 1)
        own_right_index = sum(start_m < 0 for start_m, _ in markings)
        lanes = np.where(left_count == right_index, right_index - own_right_index, OFF_CARRIAGEWAY)
        points = np.arange(len(x_m))
        centres_m = (edges_m[points, right_index - 1] + edges_m[points, right_index]) / 2
    else:
        lanes = np.full(len(x_m), 0 if markings is None else UNKNOWN_LANE)
        centres_m = np.full(len(x_m), rules.lane_centre)
    outward_m = np.abs(x_m - centres_m) - rules.wheel_path_gap
    is_in_path = (outward_m >= 0) & (outward_m <= rules.wheel_path_width)
    return lanes, is_in_path & (lanes != OFF_CARRIAGEWAY)
