"""The margins of a frame that show no road, such as a bonnet: `cracks.data.ignore_px`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roadeye.data.formats.images import Size
from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.params import Margins
from roadeye.tasks.cracks.postprocessing import CrackPrediction

type Region = tuple[slice, slice]
"""The rows and the columns of a rectangle in a frame."""


def find_size_ratio(size: Size, training_sizes: Sequence[Size]) -> float:
    """Return the factor by which `size` enlarges the only training size; 1 if it is no multiple."""
    if len(training_sizes) != 1:
        return 1.0
    width_ratio, height_ratio = np.divide(size, training_sizes[0]).tolist()
    return width_ratio if math.isclose(width_ratio, height_ratio, rel_tol=0.005) else 1.0


def compute_visible_region(size: Size, margins: Margins, ratio: float) -> Region:
    """Return the part of a frame of `size` inside `margins`, which are multiplied by `ratio`."""

    def compute_range(side: int, leading_px: int, trailing_px: int) -> slice:
        start = min(side, round(leading_px * ratio))
        return slice(start, max(start, side - round(trailing_px * ratio)))

    return (
        compute_range(size[1], margins.top, margins.bottom),
        compute_range(size[0], margins.left, margins.right),
    )


def clear_margins(prediction: CrackPrediction, region: Region) -> CrackPrediction:
    """Return `prediction` without the crack pixels outside `region`.

    This follows the A/L filter, because calibration also filters components before it cuts them.
    """
    mask = np.zeros_like(prediction.mask)
    mask[region] = prediction.mask[region]
    if np.count_nonzero(mask) == np.count_nonzero(prediction.mask):
        return prediction
    return replace(prediction, mask=mask, cracks=find_components(mask))
