import json

import numpy as np
import pytest

from roadeye.core.metrics import sum_counts
from roadeye.tasks.lanes.metrics.culane import (
    CULANE_SIZE,
    compute_culane_metrics,
    compute_lane_ious,
    count_culane_matches,
)
from roadeye.tasks.lanes.metrics.tusimple import compute_tusimple_metrics, count_tusimple_errors
from tests.helpers import get_shared_path

ROWS = np.arange(0, 100, 10)
VERTICAL = np.full(10, 500.0)
DIAGONAL = VERTICAL + ROWS
HALF_ABSENT = np.where(ROWS < 50, -2, VERTICAL)
FIVE_LANES = [VERTICAL + 100 * index for index in range(5)]

# Labelled lanes, predicted lanes, and the (accuracy, FP, FN) that follow from the rules of the
# official evaluator, evaluate/lane.py in TuSimple/tusimple-benchmark.
TUSIMPLE_CASES = {
    "offset under 20 px": ([VERTICAL], [VERTICAL + 19], (1, 0, 0)),
    "offset of 20 px": ([VERTICAL], [VERTICAL + 20], (0, 1, 1)),
    "offset under 20 px / cos 45": ([DIAGONAL], [DIAGONAL + 28], (1, 0, 0)),
    "offset over 20 px / cos 45": ([DIAGONAL], [DIAGONAL + 29], (0, 1, 1)),
    "90% of rows match": ([VERTICAL], [VERTICAL + 50 * (ROWS < 10)], (0.9, 0, 0)),
    "80% of rows match": ([VERTICAL], [VERTICAL + 50 * (ROWS < 20)], (0.8, 1, 1)),
    "rows absent from both": ([HALF_ABSENT], [HALF_ABSENT], (1, 0, 0)),
    "rows absent from label": ([HALF_ABSENT], [VERTICAL], (0.5, 1, 1)),
    "two extra lanes": (FIVE_LANES[:1], FIVE_LANES[:3], (1, 2 / 3, 0)),
    "three extra lanes": (FIVE_LANES[:1], FIVE_LANES[:4], (0, 0, 1)),
    "one of four missed": (FIVE_LANES[:4], FIVE_LANES[:3], (0.75, 0, 0.25)),
    "one of five missed": (FIVE_LANES, FIVE_LANES[:4], (1, 0, 0)),
    "two of five missed": (FIVE_LANES, FIVE_LANES[:3], (0.75, 0, 0.25)),
    "one prediction matches two labels": ([VERTICAL, VERTICAL + 10], [VERTICAL], (1, -1, 0)),
    "no prediction": ([VERTICAL], [], (0, 0, 1)),
    "no lanes": ([], [], (0, 0, 0)),
}


def count_lane_errors(labelled, predicted, run_time_ms=0):
    labelled_xs, predicted_xs = (np.reshape(xs, (-1, len(ROWS))) for xs in (labelled, predicted))
    return count_tusimple_errors(predicted_xs, labelled_xs, ROWS, run_time_ms)


def make_vertical_lanes(xs_px):
    """Return lanes that cross the whole frame, so that each rasterises to a 31 px rectangle."""
    return [np.array([[x, -50], [x, 700.0]]) for x in xs_px]


@pytest.mark.parametrize("case", TUSIMPLE_CASES)
def test_tusimple_counts_follow_official_definition(case):
    labelled, predicted, expected = TUSIMPLE_CASES[case]
    counts = count_lane_errors(labelled, predicted)
    assert (counts["accuracy"], counts["fp"], counts["fn"]) == pytest.approx(expected)


@pytest.mark.parametrize(("run_time_ms", "expected"), [(200, 1), (201, 0)])
def test_tusimple_accuracy_is_zero_above_200_ms(run_time_ms, expected):
    assert count_lane_errors([VERTICAL], [VERTICAL], run_time_ms)["accuracy"] == expected


def test_tusimple_metrics_are_means_over_frames():
    cases = [TUSIMPLE_CASES[name] for name in ("80% of rows match", "one of four missed")]
    sums = sum_counts(count_lane_errors(labelled, predicted) for labelled, predicted, _ in cases)
    expected = {"accuracy": 0.775, "fp": 0.5, "fn": 0.625, "score": 0.775 - 1.125 / 4}
    assert compute_tusimple_metrics(sums) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("offset_px", "expected_hits"), [(4, (1, 1)), (5, (1, 0)), (10, (1, 0)), (11, (0, 0))]
)
def test_culane_iou_and_hits_follow_official_definition(offset_px, expected_hits):
    labelled, predicted = make_vertical_lanes([100]), make_vertical_lanes([100 + offset_px])
    iou = compute_lane_ious(labelled, predicted, CULANE_SIZE).item()
    assert iou == pytest.approx((31 - offset_px) / (31 + offset_px))
    counts = count_culane_matches(labelled, predicted, CULANE_SIZE)
    assert (counts["hits_50"], counts["hits_75"]) == expected_hits


@pytest.mark.parametrize(
    ("labelled_xs", "predicted_xs", "expected"),
    [
        pytest.param([100], [100, 101], 1, id="one prediction per label"),
        # Greedy matching pairs 100 with 104 first, and leaves 109 with 95, at IoU 17 / 45.
        pytest.param([100, 109], [104, 95], 2, id="highest total IoU"),
    ],
)
def test_culane_matching_is_optimal_and_one_to_one(labelled_xs, predicted_xs, expected):
    labelled, predicted = make_vertical_lanes(labelled_xs), make_vertical_lanes(predicted_xs)
    assert count_culane_matches(labelled, predicted, CULANE_SIZE)["hits_50"] == expected


def test_culane_mf1_is_mean_over_ten_iou_thresholds():
    # The IoU is 25 / 37, which exceeds the four thresholds from 0.5 to 0.65.
    labelled, predicted = make_vertical_lanes([100, 900]), make_vertical_lanes([106])
    metrics = compute_culane_metrics(count_culane_matches(labelled, predicted, CULANE_SIZE))
    assert (metrics["precision_50"], metrics["recall_50"]) == (1, 0.5)
    assert (metrics["f1_50"], metrics["f1_75"]) == (2 / 3, 0)
    assert metrics["mf1"] == pytest.approx(0.4 * 2 / 3)


def test_culane_f1_is_undefined_without_lanes():
    assert compute_culane_metrics(count_culane_matches([], [], CULANE_SIZE))["f1_50"] is None


def test_tusimple_metrics_match_official_evaluator_outputs():
    for frame in json.loads(get_shared_path("expected/tusimple.json").read_text())["frames"]:
        rows = np.array(frame["h_samples"])
        lanes = (np.reshape(frame[key], (-1, len(rows))) for key in ("pred", "gt"))
        counts = count_tusimple_errors(*lanes, rows, frame["run_time"])
        assert counts == pytest.approx(frame["expected"] | {"frames": 1}, abs=1e-9), frame["tag"]


def test_culane_metrics_match_official_evaluator_outputs():
    reference, counts = json.loads(get_shared_path("expected/culane.json").read_text()), []
    for frame in reference["frames"]:
        labelled, predicted = ([np.array(lane) for lane in frame[key]] for key in ("gt", "pred"))
        ious = compute_lane_ious(labelled, predicted, CULANE_SIZE)
        assert ious.ravel() == pytest.approx(np.ravel(frame["official"]["iou"]), abs=1e-9)
        counts.append(count_culane_matches(labelled, predicted, CULANE_SIZE))
    metrics, official = compute_culane_metrics(sum_counts(counts)), reference["total"]["official"]
    expected = [official["0.5"]["f1"], official["0.75"]["f1"], official["mf1"]]
    assert [metrics[key] for key in ("f1_50", "f1_75", "mf1")] == pytest.approx(expected, abs=1e-9)
