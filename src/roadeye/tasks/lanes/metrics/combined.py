"""The TuSimple and CULane metrics together, as the lane task reports them."""

from roadeye.core.metrics import Counts, Metrics
from roadeye.data.formats.tusimple import sample_lanes
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.metrics.culane import compute_culane_metrics, count_culane_matches
from roadeye.tasks.lanes.metrics.tusimple import compute_tusimple_metrics, count_tusimple_errors
from roadeye.tasks.lanes.postprocessing import LanePrediction


def count_errors(prediction: LanePrediction, truth: bytes) -> Counts:
    """Return one frame's counts for both benchmarks. `truth` is an encoded `LaneTruth`."""
    label = LaneTruth.decode(truth)
    predicted_xs = sample_lanes(prediction.lanes, label.rows, label.size[0])
    return {
        **count_tusimple_errors(predicted_xs, label.xs, label.rows),
        **count_culane_matches(label.lanes, prediction.lanes, label.size),
    }


def compute_metrics(sums: Counts) -> Metrics:
    """Reduce sums of `count_errors` to the metrics of both benchmarks."""
    return compute_tusimple_metrics(sums) | compute_culane_metrics(sums)


def compute_frame_score(counts: Counts) -> float | None:
    """Return one frame's mF1, or None if the label and the prediction are both empty."""
    return compute_culane_metrics(counts)["mf1"]
