"""Error overlays and the calibration plot of the crack task."""

from typing import TYPE_CHECKING

import numpy as np

from roadeye.reporting.colours import (
    FALSE_NEGATIVE_COLOUR,
    FALSE_POSITIVE_COLOUR,
    TRUE_POSITIVE_COLOUR,
)
from roadeye.tasks.base import Calibration
from roadeye.tasks.cracks.data.labels import BACKGROUND, CRACK, IGNORED, decode_truth
from roadeye.tasks.cracks.params import CrackThresholds
from roadeye.tasks.cracks.postprocessing import CrackPrediction, tint_pixels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_IGNORED_COLOUR = (0, 0, 0)


def draw_errors(rgb: np.ndarray, prediction: CrackPrediction, truth: bytes) -> np.ndarray:
    """Return a copy of the (H, W, 3) uint8 frame with each pixel tinted by its outcome."""
    classes, is_predicted = decode_truth(truth), prediction.mask > 0
    for mask, colour in [
        (classes == IGNORED, _IGNORED_COLOUR),
        (is_predicted & (classes == CRACK), TRUE_POSITIVE_COLOUR),
        (~is_predicted & (classes == CRACK), FALSE_NEGATIVE_COLOUR),
        (is_predicted & (classes == BACKGROUND), FALSE_POSITIVE_COLOUR),
    ]:
        rgb = tint_pixels(rgb, mask, colour)
    return rgb


def plot_calibration(axes: Axes, calibration: Calibration[CrackThresholds]) -> None:
    """Plot each validation component's A against its L, and the region that the filter keeps."""
    areas, elongations, is_false = np.reshape(calibration.plot_data["components"], (-1, 3)).T
    for is_selected, name, colour, marker in [
        (is_false == 0, "on a crack", TRUE_POSITIVE_COLOUR, "o"),
        (is_false == 1, "false", FALSE_POSITIVE_COLOUR, "x"),
    ]:
        axes.scatter(
            areas[is_selected],
            elongations[is_selected],
            s=18,
            color=np.array(colour) / 255,
            marker=marker,
            label=f"{name} ({is_selected.sum()})",
        )
    thresholds = calibration.thresholds
    min_area, min_elongation = thresholds.min_area_px, thresholds.min_elongation_px
    x_max, y_max = 2 * max(min_area, *areas, 10), 2 * max(min_elongation, *elongations, 10)
    label = f"kept: A ≥ {min_area:g}, L ≥ {min_elongation:g}"
    axes.fill_between(
        [min_area, x_max],
        min_elongation,
        y_max,
        color="tab:gray",
        alpha=0.15,
        label=label,
        zorder=0,
    )
    axes.set(xscale="symlog", yscale="symlog", xlim=(0, x_max), ylim=(-0.2, y_max))
    axes.set(xlabel="area A (px)", ylabel="L = |length - width| (px)")
    axes.set_title(f"A/L filter on validation, threshold {thresholds.threshold:g}")
    axes.legend(loc="upper left")
