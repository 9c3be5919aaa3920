"""The lane validation score: TuSimple's metrics at the best threshold."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadeye.core.metrics import Counts, Metrics, sum_counts
from roadeye.data.formats.tusimple import sample_lanes
from roadeye.data.shards import Shard
from roadeye.engines.base import Engine, run_in_batches
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.decoding import decode_lanes
from roadeye.tasks.lanes.metrics.tusimple import compute_tusimple_metrics, count_tusimple_errors
from roadeye.tasks.lanes.params import DEFAULT_NMS_PX, LaneThresholds

CANDIDATE_THRESHOLDS = [round(0.05 * step, 2) for step in range(2, 17)]


class DecodingOptions(NamedTuple):
    """The fields of `LaneThresholds` other than the score threshold."""

    nms_px: float
    common_end: bool


type _GridPoint = tuple[float, DecodingOptions]


def compute_validation_metrics(engine: Engine, shard: Shard, view: LaneView) -> dict[str, float]:
    """Return the metrics with the best "score", and their "threshold", at the default NMS."""
    candidates = [DecodingOptions(DEFAULT_NMS_PX, common_end) for common_end in (False, True)]
    metrics = evaluate_grid(engine, shard, view, CANDIDATE_THRESHOLDS, candidates)
    threshold, options = max(metrics, key=lambda point: metrics[point]["score"])
    return metrics[threshold, options] | {"threshold": threshold}


def evaluate_grid(
    engine: Engine,
    shard: Shard,
    view: LaneView,
    thresholds: Sequence[float],
    candidates: Sequence[DecodingOptions],
) -> dict[_GridPoint, Metrics]:
    """Return TuSimple's metrics on `shard` for each pair of `thresholds` and `candidates`."""
    sums: dict[_GridPoint, Counts] = defaultdict(dict)
    inputs = (shard.read_array(index, "pixels") for index in range(len(shard)))
    for index, output in enumerate(run_in_batches(engine, inputs)):
        truth = LaneTruth.decode(shard.read_truth(index))
        for options in candidates:
            # NMS runs in score order, so a higher threshold keeps a prefix of the same lanes.
            lowest_thresholds = LaneThresholds(threshold=min(thresholds), **options._asdict())
            lanes, scores = decode_lanes(output, view, truth.size, lowest_thresholds)
            xs = sample_lanes(lanes, truth.rows, truth.size[0])
            prefix_counts = [
                count_tusimple_errors(xs[:lane_count], truth.xs, truth.rows)
                for lane_count in range(len(xs) + 1)
            ]
            for threshold in thresholds:
                counts = prefix_counts[np.count_nonzero(np.array(scores) >= threshold)]
                sums[threshold, options] = sum_counts([sums[threshold, options], counts])
    return {point: compute_tusimple_metrics(counts) for point, counts in sums.items()}
