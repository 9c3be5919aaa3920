"""A generated sequence of forward frames for the demo survey, with its ground truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadeye.core.files import write_file_atomically
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import encode_image
from roadeye.demo.cameras import MAX_DISTANCE_M, ForwardCamera
from roadeye.demo.rendering import GroundRaster, render_colour_ground
from roadeye.demo.road import LANE_WIDTH_M, Road

ADVANCE_M = 2.0
"""The distance between consecutive frames."""
_CAMERA = ForwardCamera((2560, 1440), horizon_px=500, height_m=1.9)
_NEAR_M = 9.0  # From this distance, all three lanes are in view.
_FAR_M = _NEAR_M + ADVANCE_M + 0.5
_HALF_WIDTH_M, _M_PER_PX = 8.0, 0.01
_SKY_COLOUR = np.array([120, 165, 220])


@dataclass(frozen=True)
class TrueCracks:
    """The centre lines of the cracks, as N short segments."""

    points_m: np.ndarray
    """(N, 2) midpoints, in road coordinates."""
    steps_m: np.ndarray
    """(N,) lengths."""

    @property
    def lanes(self) -> np.ndarray:
        """(N,) lane indices: 0 is the ego lane, and -1 to 1 are on the carriageway."""
        return np.round(self.points_m[:, 0] / LANE_WIDTH_M).astype(int)


def write_drive(directory: Path, frame_count: int, seed: int) -> TrueCracks:
    """Write `frames/` and `ground_points.csv`, and return the cracks along the surveyed range."""
    road, length_m = Road(seed), frame_count * ADVANCE_M + MAX_DISTANCE_M
    raster_size = (round(2 * _HALF_WIDTH_M / _M_PER_PX), round(length_m / _M_PER_PX))
    raster = GroundRaster(-_HALF_WIDTH_M, length_m, raster_size, _M_PER_PX)
    ground = render_colour_ground(road, raster, np.random.default_rng(seed))

    def write_frame(index: int) -> None:
        frame = _CAMERA.render_frame(ground, raster, index * ADVANCE_M, _SKY_COLOUR)
        write_file_atomically(directory / "frames" / f"{index}.jpg", encode_image(frame, ".jpg"))

    list(map_in_threads(write_frame, range(frame_count)))
    write_file_atomically(directory / "ground_points.csv", _format_ground_points())
    return _collect_true_cracks(road, frame_count)


def _format_ground_points() -> str:
    corners_m = np.array([(x_m, y_m) for x_m in (-4, 4) for y_m in (_NEAR_M, _FAR_M)])
    rows = np.c_[_CAMERA.project_points(*corners_m.T), corners_m].round(3)
    lines = ["x_px,y_px,right_m,ahead_m", *(",".join(map(str, row)) for row in rows)]
    return "\n".join(lines) + "\n"


def _collect_true_cracks(road: Road, frame_count: int) -> TrueCracks:
    end_m = (frame_count - 1) * ADVANCE_M + _FAR_M
    cracks, _ = road.generate_defects(_NEAR_M, end_m)
    lines = [crack.line for crack in cracks]
    points_m = np.concatenate([(line[1:] + line[:-1]) / 2 for line in lines])
    steps_m = np.concatenate([np.hypot(*np.diff(line, axis=0).T) for line in lines])
    is_in_range = (points_m[:, 1] >= _NEAR_M) & (points_m[:, 1] <= end_m)
    return TrueCracks(points_m[is_in_range], steps_m[is_in_range])
