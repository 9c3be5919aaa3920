"""Lane labels in any format, in the two forms that the benchmarks score."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.images import Size
from roadeye.data.formats.records import check_pixel_coordinates
from roadeye.data.formats.tusimple import TusimpleFrame, get_standard_rows, sample_lanes

_MAX_ROW_FRACTION = 1.2


@dataclass(frozen=True)
class LaneTruth:
    """The lanes of one frame, as CULane's polylines and as TuSimple's sampled rows."""

    size: Size
    """(width, height) of the frame in pixels."""
    lanes: list[np.ndarray]
    """(N, 2) (x, y) points in source pixels, bottom first."""
    rows: np.ndarray
    """(row count,) y in source pixels."""
    xs: np.ndarray
    """(lane count, row count) x in source pixels; negative where the lane is absent."""

    @classmethod
    def from_polylines(cls, polylines: list[np.ndarray], size: Size) -> Self:
        """Build the truth of (N, 2) polylines in either direction, at the standard rows."""
        lanes, rows = normalise_polylines(polylines), get_standard_rows(size[1])
        xs = sample_lanes(lanes, rows, size[0])
        return cls(size, lanes, rows, xs[(xs >= 0).any(1)])

    @classmethod
    def from_tusimple(cls, frame: TusimpleFrame, size: Size) -> Self:
        """Build the truth with the file's rows and all-absent lanes, which the metric counts."""
        rows = np.array(frame.h_samples)
        xs = np.reshape(frame.lanes, (-1, len(rows)))
        return cls(size, normalise_polylines(frame.get_polylines()), rows, xs)

    def encode(self) -> bytes:
        """Return the truth as JSON bytes, whose hash identifies the label."""
        lanes = [lane.tolist() for lane in self.lanes]
        return json.dumps([self.size, lanes, self.rows.tolist(), self.xs.tolist()]).encode()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Return the truth that `encode` encoded."""
        (width, height), lanes, rows, xs = json.loads(content)
        polylines = [np.array(lane) for lane in lanes]
        return cls((width, height), polylines, np.array(rows), np.reshape(xs, (-1, len(rows))))


def remove_repeated_points(points: np.ndarray) -> np.ndarray:
    """Return (N, 2) `points` without those that equal their predecessor."""
    differs_from_previous = np.r_[True, np.diff(points, axis=0).any(1)]
    return points[differs_from_previous[: len(points)]]


def normalise_polylines(polylines: list[np.ndarray]) -> list[np.ndarray]:
    """Return the non-empty (N, 2) `polylines`, bottom first and without repeated points."""
    lanes = [remove_repeated_points(lane) for lane in polylines if len(lane)]
    return [lane[::-1] if lane[0, 1] < lane[-1, 1] else lane for lane in lanes]


def check_lanes_fit_frame(lanes: list[np.ndarray], size: Size, source: str | Path) -> None:
    """Refuse (N, 2) `lanes` that cannot be pixels of a (width, height) frame.

    CULane and TuSimple files record no size. Lanes may leave a frame sideways, but not far below.
    """
    lowest_row = max((lane[:, 1].max() for lane in lanes if len(lane)), default=0)
    if lowest_row > _MAX_ROW_FRACTION * size[1]:
        fault = f"a lane reaches row {lowest_row:.0f} of a frame with {size[1]} rows"
        raise FileError(source, fault, "Resize the labels with their images")
    check_pixel_coordinates(lanes, size, source)
