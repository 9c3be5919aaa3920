"""Measuring a joined crack in metres."""

from dataclasses import dataclass

import numpy as np

from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.geometry.lanes import locate_points
from roadeye.survey.measurement.coverage import FrameRange
from roadeye.survey.measurement.joining import JoinedComponent
from roadeye.survey.params import Rules

DIRECTIONS = ("longitudinal", "diagonal", "transverse")  # Under 30, to 60, and to 90 degrees.
_MAX_STEP_M = 0.02


@dataclass(frozen=True)
class Crack:
    """A crack's centre line, as N short steps. Points are (offset to the right, route distance)."""

    lines_m: list[np.ndarray]
    """One polyline for each branch."""
    ranges: list[FrameRange]
    confidence: float
    row_distances_m: np.ndarray
    """The route distance of each raster row that it occupies."""
    row_areas_m2: np.ndarray
    """Its area in each of those rows."""
    points_m: np.ndarray
    """(N, 2) midpoints of the steps."""
    steps_m: np.ndarray
    """(N,) lengths."""
    directions: np.ndarray
    """(N,) indices into `DIRECTIONS`. Each branch has its own, so that a grid is not diagonal."""
    lanes: np.ndarray
    """(N,) lane numbers."""
    is_in_wheel_path: np.ndarray
    """(N,) booleans."""

    @property
    def length_m(self) -> float:
        """The length of all branches."""
        return float(self.steps_m.sum())

    @property
    def area_m2(self) -> float:
        """The area of its mask."""
        return float(self.row_areas_m2.sum())

    @property
    def direction(self) -> str:
        """The direction that has most of the length."""
        return DIRECTIONS[np.bincount(self.directions, self.steps_m).argmax()]


def measure_crack(component: JoinedComponent, camera: Camera, rules: Rules) -> Crack:
    """Convert `component` from raster pixels to metres, and assign its steps to lanes."""
    scale, corner_m = camera.m_per_px, (camera.left_m, camera.near_m)
    lines_m = [(line + 0.5) * scale + corner_m for line in component.centre_lines]
    points_m, steps_m, directions = _divide_into_steps(lines_m)
    steps_m *= component.length_px * scale / steps_m.sum()
    ranges = [component.ranges[row] for row in sorted(component.ranges)]
    lanes, is_in_wheel_path = _locate_steps(points_m, ranges, camera, rules)
    rows = np.concatenate([top + np.arange(len(areas)) for top, areas in component.row_areas_px])
    areas_px = np.concatenate([areas for _, areas in component.row_areas_px])
    return Crack(
        lines_m=lines_m,
        ranges=ranges,
        confidence=component.confidence_sum / int(areas_px.sum()),
        row_distances_m=camera.near_m + (rows + 0.5) * scale,
        row_areas_m2=areas_px * scale**2,
        points_m=points_m,
        steps_m=steps_m,
        directions=directions,
        lanes=lanes,
        is_in_wheel_path=is_in_wheel_path,
    )


def _divide_into_steps(lines_m: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each step's midpoint, length and direction index, in order of route distance."""
    starts_m = np.concatenate([line[:-1] for line in lines_m])
    vectors_m = np.concatenate([np.diff(line, axis=0) for line in lines_m])
    lengths_m = np.hypot(*vectors_m.T).clip(1e-9)
    branches = np.repeat(np.arange(len(lines_m)), [len(line) - 1 for line in lines_m])

    angles = np.degrees(np.arctan2(*np.abs(vectors_m).T))
    branch_lengths_m = np.bincount(branches, lengths_m).clip(1e-9)
    mean_angles = np.bincount(branches, angles * lengths_m) / branch_lengths_m
    branch_directions = (mean_angles // 30).clip(0, 2).astype(int)

    step_counts = np.ceil(lengths_m / _MAX_STEP_M).astype(int)
    segments = np.repeat(np.arange(len(step_counts)), step_counts)
    first_steps = step_counts.cumsum() - step_counts
    fractions = (np.arange(len(segments)) - first_steps[segments] + 0.5) / step_counts[segments]
    points_m = starts_m[segments] + vectors_m[segments] * fractions[:, None]

    order = np.argsort(points_m[:, 1], kind="stable")
    segments = segments[order]
    steps_m = (lengths_m / step_counts)[segments]
    return points_m[order], steps_m, branch_directions[branches[segments]]


def _locate_steps(
    points_m: np.ndarray, ranges: list[FrameRange], camera: Camera, rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `locate_points` to sorted points, with the markings of the frame that measured each."""
    boundaries_m = [camera.convert_to_distance(each.first_row) for each in ranges[1:]]
    parts = np.split(points_m, np.searchsorted(points_m[:, 1], boundaries_m))
    located = []
    for part, frame_range in zip(parts, ranges, strict=True):
        beyond_m = part[:, 1] - camera.convert_to_distance(frame_range.origin_row)
        located.append(locate_points(part[:, 0], beyond_m, frame_range.markings, rules))
    lanes, is_in_wheel_path = map(np.concatenate, zip(*located, strict=True))
    return lanes, is_in_wheel_path
