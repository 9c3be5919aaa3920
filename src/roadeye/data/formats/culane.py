"""CULane's text files: one lane per line, as `x y x y ...`."""

from pathlib import Path

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.records import MAX_COORDINATE_PX, MAX_POINTS
from roadeye.data.formats.text import read_text

LINES_SUFFIX = ".lines.txt"


def read_lines(path: Path) -> list[np.ndarray]:
    """Return one (N, 2) array of (x, y) pixels per non-empty line."""
    lanes = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        words = line.split(maxsplit=2 * MAX_POINTS)
        if len(words) > 2 * MAX_POINTS:
            fault = f"line {line_number} has over {MAX_POINTS:,} points"
            raise FileError(path, fault, "Simplify the lane")
        try:
            points = np.array(words, float).reshape(-1, 2)
        except ValueError:
            points = np.full((1, 2), np.nan)
        if not (np.abs(points) <= MAX_COORDINATE_PX).all():
            fault = f"line {line_number} is not pairs of pixel coordinates"
            raise FileError(path, fault, "Write each lane as `x y x y ...`")
        if len(points):
            lanes.append(points)
    return lanes


def format_lines(lanes: list[np.ndarray]) -> str:
    """Return the file content for (N, 2) lanes in pixels, rounded to two decimals."""
    return "".join(" ".join(f"{value:.2f}" for value in lane.ravel()) + "\n" for lane in lanes)
