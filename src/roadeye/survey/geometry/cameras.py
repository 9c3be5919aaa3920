"""From a frame to a raster of the ground.

Ground coordinates are metres: x to the right of the direction of travel, and y ahead. The raster
has square pixels; its columns run with x and its rows with y. It covers the corridor: a rectangle
of road that every frame shows in full, outside the bundle's ignored margins.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from roadeye.core.errors import FileError
from roadeye.core.files import compute_hash
from roadeye.data.formats.images import Size, check_size, get_size
from roadeye.inference.model import Model
from roadeye.survey.geometry.ground_points import read_ground_points
from roadeye.survey.params import Mounting

type Region = tuple[slice, slice]
"""The rows and the columns of part of a frame."""

_MAX_HALF_WIDTH_M = 12.0
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def transform_points(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Apply a 3x3 `homography` to (N, 2) points."""
    mapped = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return mapped[:, :2] / mapped[:, 2:]


def _build_grid_transform(x_step: float, y_step: float, left: float, top: float) -> np.ndarray:
    """Map pixel centres at whole numbers to a system in which the grid starts at (left, top)."""
    return np.array([[x_step, 0, left + x_step / 2], [0, y_step, top + y_step / 2], [0, 0, 1]])


def resize_frame(frame: np.ndarray, size: Size) -> np.ndarray:
    """Return `frame` at `size` (width, height), without aliasing."""
    if size == get_size(frame):
        return frame
    method = cv2.INTER_AREA if size[1] < len(frame) else cv2.INTER_LINEAR
    return cv2.resize(frame, size, interpolation=method)


@dataclass(frozen=True)
class RasterLogits:
    """(h, w) logits for an image of `size`, whose pixel (`left`, `top`) starts the raster."""

    values: np.ndarray
    size: Size
    left: int = 0
    top: int = 0


class Camera(ABC):
    """The mapping between frames of `frame_size` and the raster."""

    frame_size: Size
    to_ground: np.ndarray
    """The homography from frame pixels to ground coordinates."""
    m_per_px: float
    """The raster's scale."""
    frame_mm_per_px: float | None
    """The scale at which a frame's quality is assessed."""
    resamples: bool
    """Whether the network is given the raster, at the bundle's scale, and not the frame."""
    left_m: float
    near_m: float
    column_count: int
    row_count: int
    trailing_margin_m: float
    """A frame's view is best from this distance beyond its near edge."""
    identity: str
    """A hash of the mounting and the frame size, stored in the journal."""

    @abstractmethod
    def predict_logits(self, model: Model, grey: np.ndarray, row_count: int) -> RasterLogits:
        """Return logits for at least the raster's nearest `row_count` rows."""

    @property
    def width_m(self) -> float:
        """The corridor's width."""
        return self.column_count * self.m_per_px

    @property
    def length_m(self) -> float:
        """The length of road that one frame covers."""
        return self.row_count * self.m_per_px

    @property
    def raster_to_frame(self) -> np.ndarray:
        """The homography from raster pixels to frame pixels."""
        to_metres = _build_grid_transform(self.m_per_px, self.m_per_px, self.left_m, self.near_m)
        return np.linalg.inv(self.to_ground) @ to_metres

    @property
    def measured_region(self) -> Region:
        """The bounding box of the raster in the frame."""
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * (self.column_count, self.row_count)
        edges = transform_points(corners - 0.5, self.raster_to_frame) + 0.5
        left, top = edges.min(0).round().clip(0).astype(int).tolist()
        right, bottom = edges.max(0).round().astype(int).tolist()
        return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))

    @property
    def pixel_aspect_ratio(self) -> float:
        """The ground length of a frame pixel divided by its width, at the raster's centre."""
        centre = np.array([[self.column_count, self.row_count]]) / 2
        pixels = transform_points(centre, self.raster_to_frame) + np.array([[0, 0], [1, 0], [0, 1]])
        origin_m, *neighbours_m = transform_points(pixels, self.to_ground)
        width_m, length_m = np.hypot(*(np.array(neighbours_m) - origin_m).T)
        return float(length_m / width_m)

    def convert_to_distance(self, row: float) -> float:
        """Return the route distance, in metres, of the near edge of a row counted along it."""
        return self.near_m + row * self.m_per_px

    def count_pixels(self, length_m: float) -> int:
        """Return a length in whole raster pixels, at least 1."""
        return max(1, round(length_m / self.m_per_px))

    def _compute_identity(self, length_m: float) -> str:
        homography = self.to_ground.round(9).tolist()
        row_count = self.count_pixels(length_m)
        return compute_hash([homography, self.frame_size, self.m_per_px, row_count])


def _get_region_edges(region: Region, size: Size) -> np.ndarray:
    """Return [[left, top], [right, bottom]], with pixel centres at whole numbers."""
    top, bottom, _ = region[0].indices(size[1])
    left, right, _ = region[1].indices(size[0])
    return np.array([[left, top], [right, bottom]]) - 0.5


class DownwardCamera(Camera):
    """y is 0 at the frame's trailing edge, and x is 0 at its middle."""

    trailing_margin_m = math.inf  # The middle of the frame is seen best.

    def __init__(
        self, size: Size, visible: Region, mounting: Mounting, model_mm_per_px: float | None
    ) -> None:
        across_m = (mounting.mm_per_px or 0) / 1000
        along_m = (mounting.mm_per_px_along or 0) / 1000 or across_m
        width_m, length_m = size[0] * across_m, size[1] * along_m
        self.frame_size, self._top_leads = size, mounting.ahead == "top"
        self.resamples = model_mm_per_px is not None
        self.frame_mm_per_px = 1000 * math.sqrt(across_m * along_m)
        self.m_per_px = (model_mm_per_px or 0) / 1000 or math.sqrt(across_m * along_m)
        if self._top_leads:
            self.to_ground = _build_grid_transform(across_m, -along_m, -width_m / 2, length_m)
        else:  # The same camera, rotated by 180 degrees.
            self.to_ground = _build_grid_transform(-across_m, along_m, width_m / 2, 0)
        self.identity = self._compute_identity(length_m)

        self._full_size = (self.count_pixels(width_m), self.count_pixels(length_m))
        check_size(self._full_size, "a frame, at the scale given")
        corners_m = transform_points(_get_region_edges(visible, size), self.to_ground)
        fractions = np.sort(corners_m, axis=0) / (width_m, length_m) + (0.5, 0)
        (left, top), (right, bottom) = (fractions * self._full_size).round().astype(int).tolist()
        self._left, self._top = left, top
        self.left_m, self.near_m = left * self.m_per_px - width_m / 2, top * self.m_per_px
        self.column_count, self.row_count = max(1, right - left), max(1, bottom - top)

    def predict_logits(self, model: Model, grey: np.ndarray, row_count: int) -> RasterLogits:
        """Return logits for the whole frame."""
        image = resize_frame(grey, self._full_size) if self.resamples else grey
        logits = model.predict_logits(image)
        upright = cv2.flip(logits, 0 if self._top_leads else 1)
        return RasterLogits(upright, self._full_size, self._left, self._top)


class ObliqueCamera(Camera):
    """Measures from the nearest to the farthest of four ground points.

    The view widens with distance, so the corridor has the width that is visible at the near edge.
    """

    trailing_margin_m = 0.5  # Beyond that, resolution falls with distance.

    def __init__(
        self, size: Size, visible: Region, points_path: Path, model_mm_per_px: float | None
    ) -> None:
        pixels, metres = read_ground_points(points_path)
        self.frame_size, self.resamples = size, model_mm_per_px is not None
        self.frame_mm_per_px = model_mm_per_px  # The scale varies, so no single zoom applies.
        self.to_ground = cv2.getPerspectiveTransform(pixels, metres)
        near_m, far_m = float(metres[:, 1].min()), float(metres[:, 1].max())
        bottom_m = transform_points(np.array([[size[0] / 2, size[1] - 0.5]]), self.to_ground)[0, 1]
        if near_m < bottom_m - 0.05 or (pixels[:, 1] < -0.5).any():
            fault = f"its points lie beyond the top or bottom of a {size[0]}x{size[1]} frame"
            raise FileError(points_path, fault, "Measure them in frames of this size")
        unit_steps = pixels.mean(0) + np.array([[0, 0], [1, 0], [0, 1]])
        origin_m, *neighbours_m = transform_points(unit_steps, self.to_ground)
        pixel_area_m2 = abs(np.linalg.det(np.array(neighbours_m) - origin_m))
        self.m_per_px = (model_mm_per_px or 0) / 1000 or math.sqrt(pixel_area_m2)
        self.identity = self._compute_identity(far_m - near_m)

        self.left_m, right_m, self.near_m, far_m = self._fit_corridor(visible, near_m, far_m)
        if right_m <= self.left_m or far_m <= self.near_m:
            fault = "no road between its points is in view, outside the model's ignore_px"
            raise FileError(points_path, fault, "Choose points that are clear of the margins")
        self.column_count = self.count_pixels(right_m - self.left_m)
        self.row_count = self.count_pixels(far_m - self.near_m)
        check_size((self.column_count, self.row_count), "a frame, at the scale given")

    def _fit_corridor(
        self, visible: Region, near_m: float, far_m: float
    ) -> tuple[float, float, float, float]:
        """Return (left, right, near, far) in metres of a rectangle that lies within `visible`."""
        (left, top), (right, bottom) = _get_region_edges(visible, self.frame_size)
        to_frame = np.linalg.inv(self.to_ground)

        def intersect_column(column: float, y_m: np.ndarray) -> np.ndarray:
            a, b, c = np.array([1, 0, -column]) @ to_frame
            return (-(b * y_m + c) / a).clip(-_MAX_HALF_WIDTH_M, _MAX_HALF_WIDTH_M)

        def intersect_row(row: float, x_m: np.ndarray) -> np.ndarray:
            a, b, c = np.array([0, 1, -row]) @ to_frame
            return -(a * x_m + c) / b

        def find_sides(*y_m: float) -> np.ndarray:
            left_m, right_m = (intersect_column(x, np.array(y_m)) for x in (left, right))
            return np.array([left_m.max(), right_m.min()])

        near_m = max(near_m, float(intersect_row(bottom, find_sides(far_m)).max()))
        sides_m = find_sides(near_m, far_m)
        if transform_points(np.c_[sides_m, (far_m, far_m)], to_frame)[:, 1].min() < top:
            far_m = float(intersect_row(top, sides_m).min())
        return float(sides_m[0]), float(sides_m[1]), near_m, far_m

    def predict_logits(self, model: Model, grey: np.ndarray, row_count: int) -> RasterLogits:
        """Rectify the frame for a model with a known scale; for other models, the logits."""
        size = (self.column_count, row_count)
        if self.resamples:
            ground = _warp_image(grey, self.raster_to_frame, size)
            return RasterLogits(model.predict_logits(ground), size)
        logits = model.predict_logits(grey)
        x_step, y_step = np.divide(get_size(logits), self.frame_size)
        frame_to_logits = _build_grid_transform(x_step, y_step, -0.5, -0.5)
        return RasterLogits(_warp_image(logits, frame_to_logits @ self.raster_to_frame, size), size)


def _warp_image(image: np.ndarray, raster_to_image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.warpPerspective(
        image, raster_to_image, size, None, _WARP_FLAGS, cv2.BORDER_REPLICATE
    )


def make_camera(mounting: Mounting, size: Size, model: Model) -> Camera:
    """Return the camera for frames of `size`.

    Its raster has the crack `model`'s own scale if that is known, so that the A/L limits apply.
    """
    visible, model_mm_per_px = model.get_visible_region(size), model.bundle.mm_per_px
    if mounting.ground_points:
        return ObliqueCamera(size, visible, mounting.ground_points, model_mm_per_px)
    return DownwardCamera(size, visible, mounting, model_mm_per_px)
