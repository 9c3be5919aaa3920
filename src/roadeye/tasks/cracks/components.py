"""The connected components of a mask, each cropped to its bounding box."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from roadeye.tasks.cracks.centre_line import compute_polyline_length, find_centre_lines

_FILL_VALUE = 2


@dataclass
class Component:
    """One connected component, whose bounding box starts at column `left` and row `top`."""

    left: int
    top: int
    mask: np.ndarray
    """(h, w) boolean, with the size of the axis-aligned bounding box."""
    outline: np.ndarray
    """The outer OpenCV contour: (N, 1, 2) x and y of pixel centres."""
    is_truncated: bool = False
    """Whether it touches the frame border, so that its full size is unknown."""

    @property
    def box(self) -> tuple[slice, slice]:
        """The (rows, columns) slices of the bounding box in the frame."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @cached_property
    def area_px(self) -> int:
        """The pixel count."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def rotated_sides_px(self) -> tuple[float, float]:
        """The (long, short) sides of the minimum-area rotated rectangle."""
        sides = cv2.minAreaRect(self.outline)[1]
        # The contour runs through pixel centres, half a pixel inside each edge.
        return max(sides) + 1, min(sides) + 1

    @cached_property
    def lines(self) -> list[np.ndarray]:
        """The centre lines, as (N, 2) x and y in the frame, with pixel centres at integers."""
        return [line + (self.left, self.top) for line in find_centre_lines(self.mask)]

    @cached_property
    def length_px(self) -> float:
        """The total length of `lines`, and at least the long side of the rotated rectangle."""
        return max(math.fsum(map(compute_polyline_length, self.lines)), self.rotated_sides_px[0])

    def count_overlap_px(self, frame_mask: np.ndarray) -> int:
        """Return the number of its pixels that are set in the (H, W) boolean `frame_mask`."""
        return int(np.count_nonzero(frame_mask[self.box] & self.mask))


def find_components(mask: np.ndarray) -> list[Component]:
    """Return the 8-connected components of the non-zero pixels of an (H, W) bool or uint8 mask."""
    pixels = mask.view(np.uint8)
    # On a sparse mask, contour tracing is several times faster than connected-component labelling.
    contours, hierarchy = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    return [
        _extract_component(pixels, contour)
        for index, contour in enumerate(contours)
        if hierarchy[0, index, 3] < 0  # A contour with a parent bounds a hole.
    ]


def _extract_component(pixels: np.ndarray, contour: np.ndarray) -> Component:
    left, top, width, height = cv2.boundingRect(contour)
    crop = (pixels[top : top + height, left : left + width] > 0).view(np.uint8)
    # The bounding box may contain other components too; the flood fill selects this one.
    seed_x, seed_y = contour[0, 0]
    cv2.floodFill(crop, None, (int(seed_x - left), int(seed_y - top)), _FILL_VALUE, flags=8)
    margins = (left, top, pixels.shape[1] - left - width, pixels.shape[0] - top - height)
    return Component(left, top, crop == _FILL_VALUE, contour, min(margins) == 0)
