"""Frames of the generated road from a downward camera and from a forward camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.demo.rendering import (
    GroundRaster,
    render_colour_ground,
    render_grey_ground,
    sample_noise,
)
from roadeye.demo.road import Road

MM_PER_PX = 5.0
DOWNWARD_SIZE = (768, 576)
FORWARD_SIZE = (1280, 720)
MAX_DISTANCE_M = 60.0
_FOCAL_LENGTH_RATIO = 0.78  # To the frame width.
_HORIZON_COLOUR = (205, 210, 215)
_FORWARD_M_PER_PX = 0.05


@dataclass(frozen=True)
class ForwardCamera:
    """A level pinhole camera `height_m` above a flat road, with the horizon on row `horizon_px`."""

    size: Size
    horizon_px: float
    height_m: float
    curve_coefficients: tuple[float, float, float] = (0, 0, 0)
    """The road's lateral offset as a polynomial in the distance ahead, highest power first."""

    @property
    def focal_px(self) -> float:
        """The focal length."""
        return _FOCAL_LENGTH_RATIO * self.size[0]

    @property
    def ground_rows(self) -> np.ndarray:
        """The indices of the rows that show the ground within `MAX_DISTANCE_M`."""
        first_row = int(self.horizon_px + self.focal_px * self.height_m / MAX_DISTANCE_M) + 1
        return np.arange(first_row, self.size[1])

    @property
    def ahead_m(self) -> np.ndarray:
        """The distance ahead of each of `ground_rows`."""
        return self.focal_px * self.height_m / (self.ground_rows - self.horizon_px)

    def project_points(
        self, x_m: np.ndarray, ahead_m: np.ndarray, up_m: np.ndarray | float = 0
    ) -> np.ndarray:
        """Project N points, given by lateral offset, distance and height, to (N, 2) pixels."""
        right_m = x_m + np.polyval(self.curve_coefficients, ahead_m)
        down_m = np.broadcast_to(self.height_m - up_m, ahead_m.shape)
        principal_point = (self.size[0] / 2, self.horizon_px)
        return np.c_[right_m, down_m] * self.focal_px / ahead_m[:, None] + principal_point

    def render_frame(
        self, ground: np.ndarray, raster: GroundRaster, position_m: float, sky_colour: np.ndarray
    ) -> np.ndarray:
        """Return the (H, W, 3) uint8 frame of `ground`, an image on `raster`, at `position_m`."""
        width, ahead_m = self.size[0], self.ahead_m[:, None]
        right_m = (np.arange(width) - width / 2) * ahead_m / self.focal_px
        xs_m = right_m - np.polyval(self.curve_coefficients, ahead_m)
        ys_m = np.broadcast_to(position_m + ahead_m, xs_m.shape)
        pixel_map = raster.convert_to_pixels(np.dstack([xs_m, ys_m])).astype(np.float32)
        lower = cv2.remap(ground, pixel_map, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        gradient = np.linspace(sky_colour, _HORIZON_COLOUR, self.ground_rows[0]).astype(np.uint8)
        upper = np.broadcast_to(gradient[:, None], (len(gradient), width, 3))
        return np.vstack([upper, lower])


def render_downward_frame(
    road: Road, near_m: float, rng: np.random.Generator, size: Size, mm_per_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return an (H, W) uint8 frame centred on the ego lane, and its boolean sealed-crack mask.

    The bottom edge is at y = `near_m`.
    """
    m_per_px = mm_per_px / 1000
    raster = GroundRaster(-size[0] * m_per_px / 2, near_m + size[1] * m_per_px, size, m_per_px)
    grey, crack_mask = render_grey_ground(road, raster, rng)
    return grey.clip(0, 255).astype(np.uint8), crack_mask


def render_forward_frame(
    road: Road, position_m: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return an RGB uint8 frame with a random curve and vehicles, and its (N, 2) pixel lanes."""
    coefficients = (rng.uniform(-1, 1) / 900, rng.uniform(-0.05, 0.05), rng.uniform(-0.8, 0.8))
    horizon_px, height_m = rng.uniform(235, 275), rng.uniform(1.5, 2.0)
    camera = ForwardCamera(FORWARD_SIZE, horizon_px, height_m, coefficients)
    sky_colour = rng.uniform((90, 140, 190), (150, 190, 250))
    raster_size = (480, round(MAX_DISTANCE_M / _FORWARD_M_PER_PX))
    raster = GroundRaster(-12, position_m + MAX_DISTANCE_M, raster_size, _FORWARD_M_PER_PX)
    ground = render_colour_ground(road, raster, rng)
    frame = camera.render_frame(ground, raster, position_m, sky_colour)
    _draw_vehicles(frame, road, camera, rng)
    sensor_gain = cv2.merge([1 + 0.04 * sample_noise(FORWARD_SIZE, 2, rng)] * 3)
    lanes = [camera.project_points(x_m, camera.ahead_m) for x_m in road.marking_xs_m]
    return cv2.multiply(frame, sensor_gain, dtype=cv2.CV_8U), lanes


def _draw_vehicles(
    frame: np.ndarray, road: Road, camera: ForwardCamera, rng: np.random.Generator
) -> None:
    """Draw up to three rectangles, 1.8 m wide and 1.5 m high, from far to near, in place."""
    distances_m = rng.uniform(12, 50, rng.integers(4))
    for distance_m in np.sort(distances_m)[::-1]:
        xs_m = rng.choice(road.marking_xs_m[:-1]) + np.array([0.9, 2.7])
        corners = camera.project_points(xs_m, np.full(2, distance_m), np.array([1.5, 0]))
        top_left, bottom_right = corners.astype(int).tolist()
        cv2.rectangle(frame, top_left, bottom_right, rng.uniform(20, 230, 3).tolist(), cv2.FILLED)
