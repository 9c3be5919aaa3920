"""The generated road's geometry.

Road coordinates are in metres: x to the right of the ego lane's centre, and y along the road.
"""

import math
from dataclasses import dataclass

import numpy as np

LANE_WIDTH_M = 3.6
_BLOCK_LENGTH_M = 4.0  # Each block of road has its own random generator.
_MAX_CRACK_EXTENT_M = 5.0
_CRACKS_PER_LANE_BLOCK, _STAINS_PER_LANE_BLOCK = 1.3, 5
_SEALANT_WIDTH_RANGE_M = (0.075, 0.125)
_SEALANT_BRIGHTNESS_RANGE = (0.4, 0.7)
_POINT_SPACING_M = 0.04


@dataclass(frozen=True)
class Band:
    """A strip around a centre line: a sealed crack, an oil stain or a road marking."""

    line: np.ndarray
    """(N, 2) centre line, in road coordinates."""
    width_m: float
    brightness: float
    """Relative to the pavement's."""
    is_oval: bool = False
    """Whether the width tapers to zero at both ends."""

    @property
    def outline(self) -> np.ndarray:
        """The (2N, 2) boundary polygon."""
        tangents = np.gradient(self.line, axis=0)
        normals = tangents[:, ::-1] * (1, -1) / np.hypot(*tangents.T)[:, None]
        offsets_m = normals * self.width_m / 2
        if self.is_oval:
            offsets_m *= np.sqrt(1 - np.linspace(-1, 1, len(offsets_m)) ** 4)[:, None]
        return np.vstack([self.line + offsets_m, (self.line - offsets_m)[::-1]])


@dataclass(frozen=True)
class Road:
    """An unbounded straight road, with further lanes on each side of the ego lane."""

    seed: int
    left_lane_count: int = 1
    right_lane_count: int = 1

    @property
    def marking_xs_m(self) -> np.ndarray:
        """The x of each lane marking, from left to right."""
        return (np.arange(-self.left_lane_count, self.right_lane_count + 2) - 0.5) * LANE_WIDTH_M

    def generate_defects(self, near_m: float, far_m: float) -> tuple[list[Band], list[Band]]:
        """Return the cracks and the oil stains that may intersect `near_m` <= y <= `far_m`.

        A defect depends only on the road and its block, so overlapping ranges agree.
        """
        first_block = math.floor((near_m - _MAX_CRACK_EXTENT_M) / _BLOCK_LENGTH_M)
        end_block = math.ceil((far_m + _MAX_CRACK_EXTENT_M) / _BLOCK_LENGTH_M)
        lane_count = len(self.marking_xs_m) - 1
        cracks, stains = [], []
        for block in range(first_block, end_block):
            rng = np.random.default_rng([self.seed, block % 2**32])
            min_corner = (self.marking_xs_m[0], block * _BLOCK_LENGTH_M)
            max_corner = (self.marking_xs_m[-1], (block + 1) * _BLOCK_LENGTH_M)
            for _ in range(rng.poisson(_CRACKS_PER_LANE_BLOCK * lane_count)):
                cracks += _sample_crack(rng.uniform(min_corner, max_corner), rng)
            for _ in range(rng.poisson(_STAINS_PER_LANE_BLOCK * lane_count)):
                stains.append(_sample_stain(rng.uniform(min_corner, max_corner), rng))
        return cracks, stains


def _sample_crack(start_m: np.ndarray, rng: np.random.Generator) -> list[Band]:
    """Return a transverse, longitudinal or oblique band, and with probability 0.25 a branch."""
    oblique_angle = rng.uniform(0, np.pi)
    angle = rng.choice([0, np.pi / 2, oblique_angle], p=[0.4, 0.4, 0.2])
    heading = angle + np.pi * rng.integers(2)
    main_line = _sample_curve(start_m, heading, rng.uniform(1.2, 3.5), rng)
    width_m = rng.uniform(*_SEALANT_WIDTH_RANGE_M)
    brightness = rng.uniform(*_SEALANT_BRIGHTNESS_RANGE)
    lines = [main_line]
    if rng.random() < 0.25:
        branch_heading = angle + rng.choice([-1, 1]) * rng.uniform(1, 2)
        junction_m = main_line[len(main_line) // 2]
        lines.append(_sample_curve(junction_m, branch_heading, rng.uniform(0.6, 1.4), rng))
    return [Band(line, width_m, brightness) for line in lines]


def _sample_stain(start_m: np.ndarray, rng: np.random.Generator) -> Band:
    """Return a band as dark as sealant. A non-oval one differs from a crack only in length."""
    heading, length_m = rng.uniform(0, np.pi), rng.uniform(0.08, 0.55)
    line = _sample_curve(start_m, heading, length_m, rng)
    is_oval = rng.random() < 0.6
    width_m = rng.uniform(0.06, 0.2) if is_oval else rng.uniform(*_SEALANT_WIDTH_RANGE_M)
    return Band(line, width_m, rng.uniform(*_SEALANT_BRIGHTNESS_RANGE), is_oval)


def _sample_curve(
    start_m: np.ndarray, heading: float, length_m: float, rng: np.random.Generator
) -> np.ndarray:
    """Return an (N, 2) curve whose direction is `heading`, in radians, plus three sinusoids."""
    point_count = max(9, round(length_m / _POINT_SPACING_M))
    arc_lengths_m = np.linspace(0, length_m, point_count)
    sinusoids = rng.uniform((0, 0.8, 0), (0.3, 3, 2 * np.pi), (3, 3))
    angles = heading + sum(
        amplitude * np.sin(2 * np.pi * arc_lengths_m / period_m + phase)
        for amplitude, period_m, phase in sinusoids
    )
    steps_m = np.column_stack([np.cos(angles), np.sin(angles)]) * arc_lengths_m[1]
    return start_m + steps_m.cumsum(0) - steps_m[0]
