"""From a grey frame to the network input: rescaling, marking removal and multi-scale Retinex.

Training and prediction both use `preprocess_image`.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from roadeye.data.formats.images import Size, get_size
from roadeye.tasks.cracks.params import CrackPreprocessing

_LOG1P_TABLE = np.log1p(np.arange(256, dtype=np.float32))
_SAMPLES_PER_SIGMA = 3.5
_MIN_SURROUND_SIDE_PX = 16
# The gain is fixed: per-frame contrast stretching would amplify the noise of a crack-free frame.
_GREY_LEVELS_PER_LOG_UNIT = 96
_MIN_MARKING_RATIO = 1.4
_MIN_MARKING_CONTRAST = 25  # In grey levels.


def preprocess_image(grey: np.ndarray, preprocessing: CrackPreprocessing) -> np.ndarray:
    """Convert an (H, W) uint8 frame to (h, w, C) uint8, with `preprocessing.channels`."""
    rescaled = rescale_image(grey, preprocessing.scale)
    if preprocessing.fill_markings:
        rescaled = fill_markings(rescaled)
    sigmas_px = [sigma_px * preprocessing.scale for sigma_px in preprocessing.msr_scales_px]
    channels = [
        compute_retinex_image(rescaled, sigmas_px) if name == "msr" else rescaled
        for name in preprocessing.channels
    ]
    return cv2.merge(channels).reshape(*rescaled.shape, -1)


def rescale_image(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Resize an (H, W) image by the factor `scale`, to at least one pixel per side."""
    size = [max(1, round(side * scale)) for side in get_size(pixels)]
    # Near scale 0.5, bilinear averages the same four pixels, and is faster for odd sides.
    interpolation = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=interpolation)


def compute_retinex_image(grey: np.ndarray, sigmas_px: Sequence[float]) -> np.ndarray:
    """Return `compute_retinex` as (H, W) uint8, in which a uniform region is 128."""
    retinex = compute_retinex(grey, sigmas_px)
    return cv2.addWeighted(retinex, _GREY_LEVELS_PER_LOG_UNIT, retinex, 0, 128, dtype=cv2.CV_8U)


def compute_retinex(grey: np.ndarray, sigmas_px: Sequence[float]) -> np.ndarray:
    """Return the (H, W) float32 multi-scale Retinex of a uint8 image I (Jobson et al., 1997).

    It is the mean over `sigmas_px` of log(1 + I) - log(1 + Gaussian * I). The Gaussian surrounds
    are computed at a reduced resolution.
    """
    full_size = get_size(grey)
    base = _downsample_for_blur(grey.astype(np.float32), full_size, min(sigmas_px))
    surround_sum = np.zeros_like(base)
    for sigma_px in sigmas_px:
        small = _downsample_for_blur(base, full_size, sigma_px)
        sigma_x, sigma_y = (
            _compute_residual_sigma(sigma_px, full_side / small_side)
            for full_side, small_side in zip(full_size, get_size(small), strict=True)
        )
        surround = cv2.GaussianBlur(
            small, (0, 0), sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REFLECT
        )
        surround_sum += cv2.resize(np.log1p(surround), get_size(base))
    retinex = cv2.LUT(grey, _LOG1P_TABLE)
    retinex -= cv2.resize(surround_sum / len(sigmas_px), full_size)
    return retinex


def _downsample_for_blur(pixels: np.ndarray, full_size: Size, sigma_px: float) -> np.ndarray:
    """Resize to the resolution that a Gaussian of `sigma_px`, at `full_size`, requires."""
    factor = max(1, int(sigma_px / _SAMPLES_PER_SIGMA))
    size = [min(side, max(_MIN_SURROUND_SIDE_PX, math.ceil(side / factor))) for side in full_size]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _compute_residual_sigma(sigma_px: float, factor: float) -> float:
    """Return the sigma, in downsampled pixels, that remains after a box filter `factor` wide."""
    box_variance = (factor**2 - 1) / 12
    return math.sqrt(max(sigma_px**2 - box_variance, 1e-6)) / factor


def fill_markings(grey: np.ndarray) -> np.ndarray:
    """Inpaint the road markings of an (H, W) uint8 image, whose dark borders resemble sealant.

    A marking pixel becomes the mean of the nearest pavement pixels in the four axis directions.
    """
    marking_mask = find_markings(grey)
    sums, counts = np.zeros(grey.shape, np.float32), np.zeros(grey.shape, np.float32)
    for turn_count in range(4):
        pixels, is_marking = np.rot90(grey, turn_count), np.rot90(marking_mask, turn_count)
        columns = np.arange(pixels.shape[1], dtype=np.int16)
        # The nearest pavement column to the left, or -1 if there is none.
        nearest_columns = np.maximum.accumulate(np.where(is_marking, -1, columns), axis=1)
        has_pavement = nearest_columns >= 0
        sums += np.rot90(np.take_along_axis(pixels, nearest_columns, 1) * has_pavement, -turn_count)
        counts += np.rot90(has_pavement, -turn_count)
    return np.where(counts > 0, sums / counts.clip(1), grey).round().astype(np.uint8)


def find_markings(grey: np.ndarray) -> np.ndarray:
    """Return the (H, W) boolean mask of regions over 4 px wide and far above the local median."""
    thumbnail = cv2.resize(grey, (64, 64), interpolation=cv2.INTER_AREA)
    median = cv2.resize(cv2.medianBlur(thumbnail, 21), get_size(grey)).astype(np.float32)
    threshold = np.maximum(median * _MIN_MARKING_RATIO, median + _MIN_MARKING_CONTRAST)
    bright_mask = (cv2.blur(grey, (3, 3)) > threshold).astype(np.uint8)
    kernel = np.ones((5, 5), np.uint8)
    return cv2.dilate(cv2.morphologyEx(bright_mask, cv2.MORPH_OPEN, kernel), kernel) > 0
