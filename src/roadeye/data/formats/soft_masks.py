"""Recovering one-class masks whose edges were blurred by interpolation or JPEG compression."""

from pathlib import Path

import cv2
import numpy as np

from roadeye.core.errors import FileError

_JPEG_NOISE_LEVEL = 8
_MIN_SOFT_PEAK = 16
"""Lower values are class indices, which interpolation does not spread into a ramp."""
_MIN_RAMP_FRACTION = 0.6
_MAX_STRAY_PX = 20
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def has_soft_edges(intensity: np.ndarray) -> bool:
    """Return whether most values of an (H, W) uint8 mask are edge ramps and not classes.

    A ramp pixel has both a lower and a higher neighbour. Few pixels of a real class do.
    """
    is_labelled = intensity > 0
    values = intensity[is_labelled]
    pixel_counts = np.bincount(values, minlength=256)
    value_count = np.count_nonzero(pixel_counts)
    if value_count < 3 or values.max() < _MIN_SOFT_PEAK:
        return False
    # A 0/255 mask that was once a JPEG has noise at both ends of the range instead of ramps.
    if min(np.count_nonzero(pixel_counts[:16]), np.count_nonzero(pixel_counts[-16:])) >= 6:
        return True
    lowest_neighbours = cv2.erode(intensity, _NEIGHBOURHOOD)[is_labelled]
    highest_neighbours = cv2.dilate(intensity, _NEIGHBOURHOOD)[is_labelled]
    is_ramp = (lowest_neighbours < values) & (values < highest_neighbours)
    ramp_counts = np.bincount(values[is_ramp], minlength=256)
    ramp_value_count = np.count_nonzero(ramp_counts > _MIN_RAMP_FRACTION * pixel_counts)
    return bool(ramp_value_count >= max(2, value_count / 3))


def binarise_soft_edges(intensity: np.ndarray, path: Path) -> tuple[np.ndarray, int]:
    """Return the boolean foreground of an interpolated (H, W) uint8 mask, and its class's value.

    The threshold preserves the area, `intensity.sum() / value`. That is about half the value for
    wide shapes, and lower for hairlines, which a cut at half would erase.
    """
    pixel_counts = np.bincount(intensity.ravel(), minlength=256)
    peak = int(intensity.max())
    level = _estimate_class_level(intensity, pixel_counts, peak)
    if _has_second_class(intensity, level, peak):
        fault = "an interpolated mask with several classes"
        raise FileError(path, fault, "Resize masks with nearest-neighbour interpolation")
    if 0.1 * peak < np.median(intensity) < 0.9 * peak:
        raise FileError(path, "mostly mid-tones, so it is a photograph, not a mask", "Replace it")
    area_px = intensity.sum() / level
    # areas_px[t] is the area of `intensity > t`.
    areas_px = intensity.size - pixel_counts.cumsum()
    threshold = np.abs(areas_px[:peak] - area_px).argmin()
    return intensity > threshold, level


def _estimate_class_level(intensity: np.ndarray, pixel_counts: np.ndarray, peak: int) -> int:
    """Return the value before interpolation. Shapes too thin to reach it are assumed to be 255."""
    plateau_values = _find_plateau_values(intensity, side_px=3)
    plateau_values = plateau_values[plateau_values >= 0.8 * peak]  # Cubic kernels overshoot.
    if plateau_values.size and peak < 255:
        return int(np.bincount(plateau_values).argmax())
    upper_counts = pixel_counts[peak // 2 : peak]
    is_continuous_ramp = np.count_nonzero(upper_counts) >= 8
    return peak if is_continuous_ramp and pixel_counts[peak] > 2 * upper_counts.max() else 255


def _has_second_class(intensity: np.ndarray, level: int, peak: int) -> bool:
    # Values under a tenth of the peak are the tails of a blur.
    plateau_values = _find_plateau_values(intensity, side_px=5)
    if ((plateau_values > 0.1 * peak) & (plateau_values < 0.8 * peak)).any():
        return True
    # Faint pixels far from any bright one are a hairline in a 0/255 mask. Any other level implies
    # a data set with several grey levels, where they are more likely a thin class.
    is_faint = cv2.dilate(intensity, np.ones((9, 9), np.uint8)) < level / 2
    faint_px = np.count_nonzero(is_faint & (intensity > 0.1 * level))
    return level != 255 and bool(faint_px > _MAX_STRAY_PX)


def _find_plateau_values(intensity: np.ndarray, side_px: int) -> np.ndarray:
    """Return the value of each pixel whose `side_px` square neighbourhood is constant."""
    kernel = np.ones((side_px, side_px), np.uint8)
    return intensity[cv2.morphologyEx(intensity, cv2.MORPH_GRADIENT, kernel) == 0]


def binarise_jpeg(grey: np.ndarray, path: Path) -> np.ndarray:
    """Return the boolean foreground of an (H, W) uint8 JPEG mask with one class.

    The threshold is half the foreground's level, because ringing affects both sides of an edge.
    """
    peak = int(grey.max())
    if peak == 0:
        return grey > 0
    if peak <= _JPEG_NOISE_LEVEL:
        fault = f"a JPEG mask whose highest value, {peak}, is within the compression noise"
        raise FileError(path, fault, "Export it as PNG")
    level = np.median(grey[grey > peak / 2])
    _check_single_jpeg_level(grey, level, path)
    return grey > level / 2


def _check_single_jpeg_level(grey: np.ndarray, level: float, path: Path) -> None:
    """Ringing is never flat, so a flat 8x8 block far from 0 and from `level` is a second class."""
    row_count, column_count = (side // 8 for side in grey.shape)
    blocks = grey[: row_count * 8, : column_count * 8].reshape(row_count, 8, column_count, 8)
    minima, maxima = blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))
    is_flat = maxima - minima < _JPEG_NOISE_LEVEL
    if (is_flat & (minima > 2 * _JPEG_NOISE_LEVEL) & (maxima < 0.85 * level)).any():
        raise FileError(path, "a JPEG mask with several classes", "Export it as PNG")
