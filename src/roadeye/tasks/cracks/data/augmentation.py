"""Random augmentations of a crack training crop."""

import cv2
import numpy as np

from roadeye.tasks.augmentation import compute_tone_curve, sample_log_uniform

type Crop = dict[str, np.ndarray]
"""(S, S, C) uint8 "pixels", and (S, S) float32 "target" and "weight" in [0, 1]."""

_MAX_ZOOM_FACTOR = 1.5
_MAX_ROTATION_DEGREES = 20
_QUARTER_TURN_PROBABILITY = 0.25
_MAX_EXPOSURE_FACTOR = 1.5
_MAX_GAMMA = 1.4


def sample_linear_transform(rng: np.random.Generator) -> np.ndarray:
    """Return a (2, 2) matrix that combines a random rotation, flips and a zoom."""
    degrees = rng.uniform(-1, 1) * _MAX_ROTATION_DEGREES
    if rng.random() < _QUARTER_TURN_PROBABILITY:
        degrees += 90
    angle = np.radians(degrees)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    flip_signs = rng.choice([-1, 1], 2)
    return rotation * flip_signs * sample_log_uniform(_MAX_ZOOM_FACTOR, rng)


def jitter_exposure_and_gamma(
    pixels: np.ndarray, channels: list[str], rng: np.random.Generator
) -> np.ndarray:
    """Apply a random exposure and gamma to (S, S, C) uint8 `pixels` with the named `channels`."""
    exposure = sample_log_uniform(_MAX_EXPOSURE_FACTOR, rng)
    gamma = sample_log_uniform(_MAX_GAMMA, rng)
    curves = {
        "grey": compute_tone_curve(exposure=exposure, gamma=gamma),
        # The Retinex is invariant to exposure, and proportional to gamma.
        "msr": 128 + (np.arange(256) - 128) * gamma,
    }
    lookup_table = np.stack([curves[name] for name in channels], -1).clip(0, 255).round()
    return cv2.LUT(pixels, lookup_table.astype(np.uint8)[None]).reshape(pixels.shape)


def paste_cracks(source: Crop, destination: Crop) -> Crop:
    """Return `destination` with the cracks of `source` blended in, at its median brightness."""
    dilated_target = cv2.dilate(source["target"], np.ones((3, 3)))
    alpha = cv2.blur(dilated_target, (3, 3))[..., None]
    offset = _compute_median_levels(destination) - _compute_median_levels(source)
    blended = destination["pixels"] * (1 - alpha) + (source["pixels"] + offset) * alpha
    return destination | {
        "pixels": blended.clip(0, 255).round().astype(np.uint8),
        "target": np.maximum(destination["target"], source["target"]),
    }


def _compute_median_levels(crop: Crop) -> np.ndarray:
    return np.median(crop["pixels"][::4, ::4], (0, 1))
