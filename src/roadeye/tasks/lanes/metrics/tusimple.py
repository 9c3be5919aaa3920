"""TuSimple's accuracy, FP and FN, as its official evaluator computes them."""

import numpy as np

from roadeye.core.metrics import Counts, Metrics, divide_or_none

# From evaluate/lane.py in TuSimple/tusimple-benchmark.
_TOLERANCE_PX = 20
_MIN_MATCH_ACCURACY = 0.85
_MAX_RUN_TIME_MS = 200
_MAX_EXTRA_LANES = 2
_MAX_SCORED_LANES = 4
_ABSENT_X = -100


def count_tusimple_errors(
    predicted: np.ndarray, labelled: np.ndarray, rows: np.ndarray, run_time_ms: float = 0
) -> Counts:
    """Return one frame's accuracy, FP and FN.

    `predicted` and `labelled` are (lanes, rows) x in pixels, negative where a lane is absent.
    `rows` has the y of each row.
    """
    if len(predicted) > len(labelled) + _MAX_EXTRA_LANES or run_time_ms > _MAX_RUN_TIME_MS:
        return {"frames": 1, "accuracy": 0.0, "fp": 0.0, "fn": 1.0}
    accuracies = _compute_lane_accuracies(predicted, labelled, rows)
    matched_count = int((accuracies >= _MIN_MATCH_ACCURACY).sum())
    accuracy_sum, missed_count = accuracies.sum(), len(labelled) - matched_count
    if len(labelled) > _MAX_SCORED_LANES:  # The evaluator drops the worst lane.
        accuracy_sum, missed_count = accuracy_sum - accuracies.min(), max(0, missed_count - 1)
    scored_count = max(1, min(_MAX_SCORED_LANES, len(labelled)))
    return {
        "frames": 1,
        "accuracy": float(accuracy_sum / scored_count),
        "fp": divide_or_none(len(predicted) - matched_count, len(predicted)) or 0.0,
        "fn": missed_count / scored_count,
    }


def compute_tusimple_metrics(sums: Counts) -> Metrics:
    """Return the means over frames, and a "score" that, unlike accuracy, penalises false lanes."""
    accuracy, fp, fn = (sums[name] / sums["frames"] for name in ("accuracy", "fp", "fn"))
    return {"score": accuracy - (fp + fn) / 4, "accuracy": accuracy, "fp": fp, "fn": fn}


def _compute_lane_accuracies(
    predicted: np.ndarray, labelled: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return, per labelled lane, the best fraction of rows within tolerance of one prediction."""
    angles = [np.arctan(_fit_slope(xs, rows)) for xs in labelled]
    tolerances_px = np.array([_TOLERANCE_PX / np.cos(angle) for angle in angles])
    predicted_xs, labelled_xs = (np.where(xs < 0, _ABSENT_X, xs) for xs in (predicted, labelled))
    errors_px = np.abs(predicted_xs[None] - labelled_xs[:, None])  # (labelled, predicted, rows)
    is_correct = errors_px < tolerances_px[:, None, None]
    return is_correct.mean(2).max(1, initial=0)


def _fit_slope(xs: np.ndarray, rows: np.ndarray) -> float:
    """Return the least-squares dx/dy over the rows where the lane is present."""
    x, y = xs[xs >= 0], rows[xs >= 0]
    if len(x) < 2:
        return 0.0
    centred_x, centred_y = x - x.mean(), y - y.mean()
    return divide_or_none(centred_y @ centred_x, (centred_y**2).sum()) or 0.0
