"""Exposure and gamma changes, which both tasks' augmentations use."""

import numpy as np

_PIVOT_LEVEL = 110  # The grey level that gamma leaves unchanged: typical pavement.


def sample_log_uniform(max_factor: float, rng: np.random.Generator) -> float:
    """Return a factor between 1 / `max_factor` and `max_factor`, uniform in its logarithm."""
    return max_factor ** rng.uniform(-1, 1)


def compute_tone_curve(*, exposure: float, gamma: float) -> np.ndarray:
    """Return the (256,) unclipped float output level for each uint8 input level."""
    return _PIVOT_LEVEL * (np.arange(256) / _PIVOT_LEVEL) ** gamma * exposure
