"""A grid search for `LaneThresholds`, on validation frames."""

import numpy as np

from roadeye.data.shards import Shard
from roadeye.engines.base import Engine
from roadeye.tasks.base import Calibration
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.params import DEFAULT_NMS_PX, LaneCalibrateParams, LaneThresholds
from roadeye.tasks.lanes.validation import CANDIDATE_THRESHOLDS, DecodingOptions, evaluate_grid

_CANDIDATE_NMS_PX = [DEFAULT_NMS_PX, 35.0, 70.0, 20.0]  # Ties go to the earlier value.


def calibrate_thresholds(
    engine: Engine, shard: Shard, view: LaneView, params: LaneCalibrateParams
) -> Calibration[LaneThresholds]:
    """Return the grid point with the best smoothed score. Values that `params` sets are fixed."""
    thresholds = CANDIDATE_THRESHOLDS if params.threshold is None else [params.threshold]
    nms_values_px = _CANDIDATE_NMS_PX if params.nms_px is None else [params.nms_px]
    common_end_values = [False, True] if params.common_end is None else [params.common_end]
    candidates = [
        DecodingOptions(nms_px, common_end)
        for common_end in common_end_values
        for nms_px in nms_values_px
    ]
    metrics = evaluate_grid(engine, shard, view, thresholds, candidates)
    scores = np.array(
        [
            [metrics[threshold, options]["score"] for threshold in thresholds]
            for options in candidates
        ]
    )
    options_index, threshold_index = np.unravel_index(_smooth_scores(scores).argmax(), scores.shape)
    best_options = candidates[options_index]
    is_plotted = [options.common_end == best_options.common_end for options in candidates]
    return Calibration(
        LaneThresholds(threshold=thresholds[threshold_index], **best_options._asdict()),
        {"thresholds": thresholds, "nms_px": nms_values_px, "scores": scores[is_plotted].tolist()},
    )


def _smooth_scores(scores: np.ndarray) -> np.ndarray:
    """Convolve each row with (1, 4, 1), to suppress the noise of a small validation set."""
    padded = np.pad(scores, [(0, 0), (1, 1)], "edge")
    return padded[:, :-2] + 4 * scores + padded[:, 2:]
