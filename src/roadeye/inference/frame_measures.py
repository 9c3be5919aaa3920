"""Exposure, contrast, sharpness and noise of a grey frame, from a fixed grid of small patches.

The cost is independent of the frame's size. Most measures are medians over the patches, so that
cracks, markings and shadows have little effect.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

_GRID_SIDE = 6
_PATCH_PX = 64
_CELL_PX = 16
_JPEG_BLOCK_PX = 8
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))  # (rows, columns), in perpendicular pairs.
_MEAN_ABSOLUTE_PER_SIGMA = math.sqrt(2 / math.pi)
_NORMAL_INTERQUARTILE_RANGE = 1.349
_MIN_DIFFERENCE = 0.05  # Grey levels; keeps the ratios finite on a blank frame.
_SATURATED_LEVEL = 250
_BLACK_LEVEL = 8


class FrameMeasures(NamedTuple):
    level: float
    """The grey level, from 0 to 255."""
    clipped_fraction: float
    """The fraction of the frame that is saturated, black or without any texture."""
    noise: float
    """The standard deviation of pixel noise, divided by `level`."""
    contrast: float
    """The mean absolute difference at a lag of 8 px, without noise, divided by `level`."""
    sharpness: float
    """The difference at 2 px divided by that at 8 px, in the worst direction: 0.25 to 1."""
    isotropy: float
    """The smallest ratio of the differences in two perpendicular directions: 0 to 1."""
    blockiness: float
    """The difference across JPEG block borders divided by that inside blocks: 1 or more."""


def sample_patches(grey: np.ndarray, zoom: float = 1.0) -> np.ndarray:
    """Return (36, 64, 64) uint8 patches, evenly spread over `grey` as enlarged by `zoom`."""
    side = max(1, round(_PATCH_PX / zoom))
    if min(grey.shape) < side:
        grey = np.pad(grey, [(0, max(0, side - length)) for length in grey.shape], "symmetric")
    centres = (np.arange(_GRID_SIDE) + 0.5) / _GRID_SIDE
    tops, lefts = (
        (centres * length - side / 2).clip(0, length - side).astype(int)
        // _JPEG_BLOCK_PX
        * _JPEG_BLOCK_PX
        for length in grey.shape
    )
    patches = [grey[top : top + side, left : left + side] for top in tops for left in lefts]
    if side != _PATCH_PX:
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        size = (_PATCH_PX, _PATCH_PX)
        patches = [cv2.resize(patch, size, interpolation=method) for patch in patches]
    return np.stack(patches)


def compute_cell_means(patches: np.ndarray) -> np.ndarray:
    """Return the (36, 4, 4) float32 means of the patches' 16x16 cells."""
    return _average_blocks(patches, _CELL_PX)


def measure_patches(patches: np.ndarray, cell_means: np.ndarray) -> FrameMeasures:
    """Return the measures of the frame that `sample_patches` sampled."""
    level = max(1.0, _compute_median(cell_means))
    half_size = _average_blocks(patches, 2)
    fine, coarse = (_measure_differences(half_size, lag) for lag in (1, 4))
    is_blank = coarse.max(0) < _MIN_DIFFERENCE
    saturated_count = np.count_nonzero(patches[~is_blank] >= _SATURATED_LEVEL)
    black_count = np.count_nonzero(cell_means[~is_blank] < _BLACK_LEVEL) * _CELL_PX**2

    # White noise of standard deviation 1 gives this difference between means of 2x2 pixels.
    unit_difference = _MEAN_ABSOLUTE_PER_SIGMA * math.sqrt(2) / 2
    noise_sigma = _estimate_noise_sigma(patches)
    if _is_unresolved_texture(cell_means, _compute_median(fine) / unit_difference, level):
        noise_sigma[:] = 0
    noise_power = (unit_difference * noise_sigma) ** 2
    fine, coarse = (
        np.sqrt(np.maximum(differences**2 - noise_power, _MIN_DIFFERENCE**2))
        for differences in (fine, coarse)
    )
    perpendicular_ratios = np.median(fine / fine[[1, 0, 3, 2]], axis=1)
    return FrameMeasures(
        level=level,
        clipped_fraction=float(is_blank.mean() + (saturated_count + black_count) / patches.size),
        noise=_compute_median(noise_sigma) / level,
        contrast=_compute_median(coarse.mean(0)) / level,
        sharpness=float(np.median(fine / coarse, axis=1).min()),
        isotropy=float(perpendicular_ratios.min()),
        blockiness=_measure_blockiness(patches),
    )


def _compute_median(values: np.ndarray) -> float:
    return float(np.sort(values, axis=None)[values.size // 2])  # A fifth of np.median's cost.


def _average_blocks(patches: np.ndarray, block_px: int) -> np.ndarray:
    side = _PATCH_PX // block_px
    column = patches.reshape(-1, _PATCH_PX).astype(np.float32)
    means = cv2.resize(column, (side, len(patches) * side), interpolation=cv2.INTER_AREA)
    return means.reshape(-1, side, side)


def _measure_differences(patches: np.ndarray, lag: int) -> np.ndarray:
    """Return the (4, N) mean absolute differences at `lag`, for each direction and patch."""
    side, sums = patches.shape[1] - 2 * lag, []
    centre = patches[:, lag:-lag, lag:-lag]
    for rows, columns in _DIRECTIONS:
        top, left = lag + lag * rows, lag + lag * columns
        shifted = patches[:, top : top + side, left : left + side]
        sums.append(np.einsum("nij->n", np.abs(centre - shifted)))
    return np.array(sums) / side**2


def _estimate_noise_sigma(patches: np.ndarray) -> np.ndarray:
    """Return (N,) grey levels, by Immerkaer, "Fast noise variance estimation" (1996)."""
    column = patches.reshape(-1, _PATCH_PX)
    response = cv2.Sobel(column, cv2.CV_16S, 2, 2).reshape(patches.shape)[:, 1:-1, 1:-1]
    kernel_norm = 6
    return np.abs(response).mean((1, 2), np.float32) / (kernel_norm * _MEAN_ABSOLUTE_PER_SIGMA)


def _is_unresolved_texture(cell_means: np.ndarray, sigma: float, level: float) -> bool:
    """Return whether the frame looks like evenly lit aggregate that is finer than a pixel.

    Such texture is white, like noise. It counts as texture only if the frame is well exposed, has
    a road's usual contrast, and shows no coarser structure for the grain to be hiding.
    """
    if level < 110 or not 0.1 < sigma / level < 0.28:
        return False
    # The shortest interval that holds half of the cells excludes those on a crack.
    ordered, half_count = np.sort(cell_means, axis=None), cell_means.size // 2
    cell_sigma = (ordered[half_count:] - ordered[:half_count]).min() / _NORMAL_INTERQUARTILE_RANGE
    return bool(cell_sigma < 2.25 * sigma / _CELL_PX)


def _measure_blockiness(patches: np.ndarray) -> float:
    column = patches.reshape(-1, _PATCH_PX)
    differences = cv2.absdiff(column[:, 1:], column[:, :-1])
    sums = cv2.reduce(differences, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0, : 1 - _JPEG_BLOCK_PX]
    by_phase = sums.reshape(-1, _JPEG_BLOCK_PX).sum(0) + 1
    return float(by_phase.max()) / _compute_median(by_phase)
