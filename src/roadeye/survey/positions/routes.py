"""Planning a survey's routes, and checking their spacing against the size of a frame."""

from dataclasses import replace

import numpy as np

from roadeye.core.errors import RoadeyeError
from roadeye.survey.params import Positions
from roadeye.survey.positions.chainage import FOOT_M, Route, convert_to_metres, parse_chainage
from roadeye.survey.positions.index import read_index
from roadeye.survey.positions.numbering import fill_frame_gaps

MAX_ROUTE_M = 2_000_000
MIN_ADVANCE_M = 0.05
"""A smaller advance between frames is a standstill."""
ALIGNMENT_TOLERANCE_M = 0.02
"""Consecutive frames that are misaligned by this much still count as adjacent."""
_MIN_STEP_RATIO, _MAX_STEP_RATIO = 0.005, 100  # Of the typical step to the frame's length.
_MIN_FRAME_WIDTH_M, _MAX_FRAME_WIDTH_M = 1.0, 12.0


def plan_routes(frames: list[str], positions: Positions) -> list[Route]:
    """Return the routes through `frames`, which are relative paths in natural order."""
    if positions.index:
        routes = read_index(positions.index, frames, positions.route, positions.encoding)
    else:
        routes = [_plan_even_route(frames, positions)]
    for route in routes:
        if route.distances_m[-1] > MAX_ROUTE_M or abs(route.start_m) > 10 * MAX_ROUTE_M:
            raise RoadeyeError(
                f"The route that starts at {route.frames[0]} is over {MAX_ROUTE_M // 1000:,} km "
                "long. Check that its positions are in metres."
            )
    return routes


def _plan_even_route(frames: list[str], positions: Positions) -> Route:
    try:
        (start_m,), start_notes = convert_to_metres([parse_chainage(positions.start or "0")])
    except ValueError as error:
        raise RoadeyeError(f"--start: {error}. Write 12300 or K12+300.") from None
    frames, notes = fill_frame_gaps(frames)
    distances_m = np.arange(len(frames)) * (positions.frame_length or 0)
    sign = -1 if positions.falling else 1
    return Route(
        positions.route, frames, distances_m, float(start_m), sign, notes=start_notes + notes
    )


def compute_typical_step(routes: list[Route]) -> float | None:
    """Return the median advance between frames in metres, or None if the van never moves."""
    steps_m = np.concatenate([np.diff(route.distances_m) for route in routes])
    return float(np.median(steps_m[steps_m > 0])) if steps_m.any() else None


def check_position_unit(route: Route, frame_length_m: float, source: str) -> None:
    """Raise `RoadeyeError` if the typical step suggests that `source` is in another unit."""
    step_m = compute_typical_step([route])
    if step_m is None:
        return
    ratio = step_m / frame_length_m
    is_bare = not route.has_stated_unit
    if ratio < _MIN_STEP_RATIO or (is_bare and step_m < MIN_ADVANCE_M):
        remedy = "Give metres, not kilometres or miles"
    elif ratio > _MAX_STEP_RATIO:
        remedy = "Give metres, not centimetres or millimetres"
    elif is_bare and abs(ratio * FOOT_M - 1) < 0.02:
        remedy = "The positions appear to be in feet"
    else:
        return
    raise RoadeyeError(
        f"{source}: the frames from {route.frames[0]} are typically {step_m:.4g} m apart, but each "
        f"is {frame_length_m:.4g} m long. {remedy}. An index may state its unit in the heading: "
        "`chainage (m)`, `(km)`, `(ft)` or `(mi)`."
    )


def check_downward_scale(width_m: float, length_m: float, step_m: float) -> None:
    """Raise `RoadeyeError` if a frame's width and its overlap both suggest a wrong scale."""
    is_too_large = width_m > _MAX_FRAME_WIDTH_M and length_m > 6 * step_m
    is_too_small = width_m < _MIN_FRAME_WIDTH_M and length_m < step_m / 4
    if is_too_large or is_too_small:
        raise RoadeyeError(
            f"At this --mm-per-px, {describe_spacing(width_m, length_m, step_m)}. Check whether "
            f"the scale is ten times too {'large' if is_too_large else 'small'}."
        )


def describe_spacing(width_m: float, length_m: float, step_m: float | None) -> str:
    """Return a clause that gives a frame's measured size and the overlap between frames."""
    size = f"each frame covers {width_m:.2f} m across by {length_m:.2f} m along the road"
    if step_m is None:
        return size
    spacing = f"{size}; frames are {step_m:.2f} m apart"
    if step_m <= length_m + ALIGNMENT_TOLERANCE_M:
        return f"{spacing} and overlap by {max(0, 1 - step_m / length_m):.0%}"
    return f"{spacing}, with no overlap, and cover {length_m / step_m:.0%} of the road"


def remove_position_noise(route: Route, frame_length_m: float) -> Route:
    """Space frames evenly where they about abut and their positions are noisy.

    Noise would otherwise open false gaps between them. It is estimated from second differences,
    to which changes of speed contribute little. Gaps and stops larger than the noise are kept.
    """
    steps_m = np.diff(route.distances_m)
    regular_m = steps_m[np.abs(steps_m / frame_length_m - 1) < 0.6]
    if len(regular_m) < 5:
        return route
    # For independent Gaussian errors this is 6.6 standard deviations.
    tolerance_m = min(4 * float(np.median(np.abs(np.diff(regular_m)))), frame_length_m / 2)
    regular_m = regular_m[np.abs(regular_m - np.median(regular_m)) <= 2 * tolerance_m]
    if tolerance_m < 1e-6 or not len(regular_m):
        return route
    step_m = float(regular_m.mean())
    max_step_m = frame_length_m + max(ALIGNMENT_TOLERANCE_M, tolerance_m / len(regular_m))
    if not 0.8 * frame_length_m <= step_m <= max_step_m:
        return route
    distances_m = route.distances_m.copy()
    for index in range(1, len(distances_m)):
        expected_m = distances_m[index - 1] + min(step_m, frame_length_m)
        if abs(distances_m[index] - expected_m) <= tolerance_m:
            distances_m[index] = expected_m
    return replace(route, distances_m=np.maximum.accumulate(distances_m))
