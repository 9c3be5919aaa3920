"""Error overlays and the calibration plot of the lane task."""

from typing import TYPE_CHECKING

import numpy as np

from roadeye.reporting.colours import (
    FALSE_NEGATIVE_COLOUR,
    FALSE_POSITIVE_COLOUR,
    TRUE_POSITIVE_COLOUR,
)
from roadeye.tasks.base import Calibration
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.metrics.culane import compute_lane_ious, match_lanes
from roadeye.tasks.lanes.params import LaneThresholds
from roadeye.tasks.lanes.postprocessing import LanePrediction, draw_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_errors(rgb: np.ndarray, prediction: LanePrediction, truth: bytes) -> np.ndarray:
    """Return a copy of the (H, W, 3) uint8 frame with lanes coloured by CULane match at IoU 0.5."""
    label = LaneTruth.decode(truth)
    ious = compute_lane_ious(label.lanes, prediction.lanes, label.size)
    matches = dict(pair for pair in match_lanes(ious) if ious[pair] > 0.5)
    missed = [lane for index, lane in enumerate(label.lanes) if index not in matches]
    rgb = draw_lines(rgb, missed, FALSE_NEGATIVE_COLOUR)
    for index, lane in enumerate(prediction.lanes):
        rgb = draw_lines(
            rgb,
            [lane],
            TRUE_POSITIVE_COLOUR if index in matches.values() else FALSE_POSITIVE_COLOUR,
        )
    return rgb


def plot_calibration(axes: Axes, calibration: Calibration[LaneThresholds]) -> None:
    """Plot the validation score against the threshold, with one curve per NMS distance."""
    plot_data, chosen = calibration.plot_data, calibration.thresholds
    for nms_px, scores in sorted(zip(plot_data["nms_px"], plot_data["scores"], strict=True)):
        axes.plot(plot_data["thresholds"], scores, marker=".", label=f"NMS {nms_px:g} px")
    label = f"chosen: {chosen.threshold:g}, NMS {chosen.nms_px:g} px"
    axes.axvline(chosen.threshold, color="tab:gray", linestyle="--", label=label)
    axes.set(xlabel="score threshold", ylabel="score", title="Calibration on validation")
    axes.legend()
