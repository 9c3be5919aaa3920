"""`LanePrediction`, and its conversion to a file, labelme shapes and an overlay."""

from dataclasses import dataclass

import cv2
import numpy as np

from roadeye.data.formats.culane import LINES_SUFFIX, format_lines
from roadeye.data.formats.labelme import Shape
from roadeye.reporting.colours import TRUE_POSITIVE_COLOUR, Colour

_SIMPLIFICATION_TOLERANCE_PX = 1.0


@dataclass(frozen=True)
class LanePrediction:
    """One frame's lanes, by descending score. Implements `Prediction`."""

    lanes: list[np.ndarray]
    """(N, 2) x and y in source pixels, from the bottom up."""
    scores: list[float]
    """The probability of each lane."""

    @property
    def result(self) -> list[np.ndarray]:
        """The lanes."""
        return self.lanes

    def encode_file(self, stem: str) -> tuple[str, bytes]:
        """Return the relative path and the content of the lanes as a CULane file."""
        return f"lanes/{stem}{LINES_SUFFIX}", format_lines(self.lanes).encode()

    def convert_to_shapes(self, label: str) -> list[Shape]:
        """Return one simplified labelme line strip named `label` per lane."""
        simplified_lanes = [
            cv2.approxPolyDP(lane.astype(np.float32), _SIMPLIFICATION_TOLERANCE_PX, False)
            for lane in self.lanes
        ]
        return [
            Shape(label=label, points=points.reshape(-1, 2).tolist(), shape_type="linestrip")
            for points in simplified_lanes
        ]

    def overlay(self, rgb: np.ndarray) -> np.ndarray:
        """Return a copy of the (H, W, 3) uint8 frame with the lanes drawn on it."""
        return draw_lines(rgb, self.lanes, TRUE_POSITIVE_COLOUR)


def draw_lines(rgb: np.ndarray, lanes: list[np.ndarray], colour: Colour) -> np.ndarray:
    """Return a copy of (H, W, 3) uint8 `rgb` with the (N, 2) pixel polylines drawn in `colour`."""
    thickness_px = max(1, round(rgb.shape[1] / 200))
    polylines = [lane.round().astype(np.int32) for lane in lanes]
    return cv2.polylines(rgb.copy(), polylines, False, colour, thickness_px, cv2.LINE_AA)
