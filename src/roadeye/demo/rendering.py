"""Orthographic top-down rendering of the generated road."""

from dataclasses import dataclass

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.demo.road import Band, Road

_MARKING_WIDTH_M = 0.15
_DASH_LENGTH_M, _DASH_PERIOD_M = 4.0, 9.0
_SHOULDER_WIDTH_M = 0.8
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class GroundRaster:
    """A pixel grid whose top-left corner is at the road coordinates (`left_m`, `far_m`)."""

    left_m: float
    far_m: float
    size: Size
    m_per_px: float

    @property
    def near_m(self) -> float:
        """The y of the bottom edge."""
        return self.far_m - self.size[1] * self.m_per_px

    def convert_to_pixels(self, points_m: np.ndarray) -> np.ndarray:
        """Convert (..., 2) road coordinates to (x, y) pixels, with pixel centres at integers."""
        return (points_m - (self.left_m, self.far_m)) * (1, -1) / self.m_per_px - 0.5

    def fill_band(self, image: np.ndarray, band: Band, value: float) -> None:
        """Set the pixels of the (H, W) `image` inside `band` to `value`, in place."""
        vertices = (self.convert_to_pixels(band.outline) * 2**_SUBPIXEL_BITS).round()
        cv2.fillPoly(image, [vertices.astype(np.int32)], value, shift=_SUBPIXEL_BITS)


def sample_noise(size: Size, period_px: float, rng: np.random.Generator) -> np.ndarray:
    """Return (H, W) float32 value noise with samples `period_px` apart and a deviation near 1."""
    shape = [int(side / period_px) + 2 for side in size[::-1]]
    return cv2.resize(rng.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC)


def render_grey_ground(
    road: Road, raster: GroundRaster, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) float32 grey levels, unclipped, and the boolean sealed-crack mask."""
    size, px_per_m = raster.size, 1 / raster.m_per_px
    reflectance = np.ones(size[::-1], np.float32)
    crack_mask = np.zeros(size[::-1], np.uint8)
    markings = _build_markings(road, raster, brightness=rng.uniform(1.5, 2.1))
    cracks, stains = road.generate_defects(raster.near_m, raster.far_m)
    for band in markings + stains + cracks:
        raster.fill_band(reflectance, band, band.brightness)
    for band in cracks:
        raster.fill_band(crack_mask, band, 1)
    reflectance = cv2.GaussianBlur(reflectance, (0, 0), max(0.6, 0.008 * px_per_m))
    texture = 0.1 * sample_noise(size, 2, rng) + 0.06 * sample_noise(size, 7, rng)
    mean_level = rng.uniform(80, 130)
    illumination = mean_level * np.exp(0.22 * sample_noise(size, 2.5 * px_per_m, rng))
    shadows = _sample_shadows(size, px_per_m, rng)
    return reflectance * (1 + texture) * illumination * shadows, crack_mask > 0


def render_colour_ground(road: Road, raster: GroundRaster, rng: np.random.Generator) -> np.ndarray:
    """Return the (H, W, 3) RGB uint8 ground, with a random colour cast and green verges."""
    grey, _ = render_grey_ground(road, raster, rng)
    width = raster.size[0]
    gains = np.tile(rng.uniform(0.92, 1.08, 3), (width, 1))  # Per column and channel.
    xs_m = raster.left_m + np.arange(width) * raster.m_per_px
    left_edge_m, right_edge_m = road.marking_xs_m[[0, -1]]
    is_verge = (xs_m < left_edge_m - _SHOULDER_WIDTH_M) | (xs_m > right_edge_m + _SHOULDER_WIDTH_M)
    gains[is_verge] *= rng.uniform((0.6, 0.8, 0.4), (1.1, 1.1, 0.7))
    return cv2.merge([cv2.convertScaleAbs(grey * gain) for gain in gains.T.astype(np.float32)])


def _build_markings(road: Road, raster: GroundRaster, brightness: float) -> list[Band]:
    """Return solid lines at the road's edges, and dashed lines between its lanes."""
    first_dash_m = raster.near_m // _DASH_PERIOD_M * _DASH_PERIOD_M
    dash_starts_m = np.arange(first_dash_m, raster.far_m, _DASH_PERIOD_M)
    dashed_ranges_m = [(start_m, start_m + _DASH_LENGTH_M) for start_m in dash_starts_m]
    solid_ranges_m = [(raster.near_m, raster.far_m)]
    markings = []
    for x_m in road.marking_xs_m:
        is_edge = x_m in road.marking_xs_m[[0, -1]]
        for near_m, far_m in solid_ranges_m if is_edge else dashed_ranges_m:
            line = np.array([[x_m, near_m], [x_m, far_m]])
            markings.append(Band(line, _MARKING_WIDTH_M, brightness))
    return markings


def _sample_shadows(size: Size, px_per_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return an (H, W) illumination factor: 1, except in irregular regions like tree shadows."""
    coarse_noise = sample_noise(size, 1.2 * px_per_m, rng)
    fine_noise = sample_noise(size, max(2, 0.15 * px_per_m), rng)
    attenuation, threshold = rng.uniform(0.25, 0.5), rng.uniform(0.6, 2.5)
    return 1 - attenuation * np.clip((coarse_noise + 0.25 * fine_noise - threshold) * 6, 0, 1)
