"""The table of four points that calibrates an oblique camera."""

from pathlib import Path

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.tables import parse_number, read_table

MAX_DISTANCE_M = 100
_COLUMNS = ("x_px", "y_px", "right_m", "ahead_m")


def read_ground_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the points as (4, 2) float32 frame pixels and (4, 2) float32 ground metres."""
    values = []
    for line, cells in read_table(path, _COLUMNS):
        try:
            values.append([parse_number(cells[name]) for name in _COLUMNS])
        except ValueError as error:
            raise FileError(path, f"line {line}: {error}", "Correct it") from None
    if len(values) != 4:
        raise FileError(path, f"{len(values)} points", "Give exactly four")
    pixels, metres = np.hsplit(np.array(values, np.float32), 2)
    if (distance_m := np.abs(metres).max()) > MAX_DISTANCE_M:
        fault = f"a point is {distance_m:g} m from the camera, over the limit of {MAX_DISTANCE_M} m"
        raise FileError(path, fault, "Give right_m and ahead_m in metres, not centimetres")
    # Image y runs opposite to ground y, so each triangle's signed area changes its sign.
    if (_compute_signed_areas(pixels) * _compute_signed_areas(metres) > -1e-3).any():
        remedy = "Use four corners of an area, and check each one's side and distance"
        raise FileError(path, "no camera could see the ground like this", remedy)
    return pixels.copy(), metres.copy()


def _compute_signed_areas(points: np.ndarray) -> np.ndarray:
    """Return twice the signed area of each triangle of three of the four `points`."""
    triangles = np.array([np.delete(points, index, axis=0) for index in range(4)])
    return np.linalg.det(np.diff(triangles, axis=1))
