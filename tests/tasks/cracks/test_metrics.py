import numpy as np
import pytest

from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.data.labels import CRACK, IGNORED
from roadeye.tasks.cracks.metrics import LabelledFrame, compute_crack_metrics


def score_mask(truth, predicted):
    return compute_crack_metrics(LabelledFrame(truth).count_errors(find_components(predicted)))


def make_empty_mask():
    return np.zeros((100, 100), np.uint8)


def test_metrics_match_analytic_values():
    truth, predicted = make_empty_mask(), make_empty_mask()
    truth[10:14, :], truth[50:54, :50] = CRACK, CRACK
    predicted[10:14, :75], predicted[80:84, :25] = 255, 255
    assert score_mask(truth, predicted) == pytest.approx(
        {
            "precision": 300 / 400,
            "recall": 300 / 600,
            "f1": 0.6,
            "iou": 300 / 700,
            "miou": (300 / 700 + 9300 / 9700) / 2,
            "predicted_cracks": 2,
            "false_cracks": 1,
            "false_rate": 0.5,
            "labelled_cracks": 2,
            "missed_cracks": 1,
            "missed_rate": 0.5,
            "length_error": -1 / 3,
            "frame_length_error": 1 / 3,
        },
        abs=2e-3,
    )


@pytest.mark.parametrize(("column_count", "error_count"), [(24, 1), (25, 0)])
def test_components_match_from_25_percent_overlap(column_count, error_count):
    whole, part = make_empty_mask(), make_empty_mask()
    whole[10:14], part[10:14, :column_count] = 1, 1
    assert score_mask(whole, part)["missed_cracks"] == error_count
    assert score_mask(part, whole)["false_cracks"] == error_count


def test_ratios_are_undefined_for_empty_truth_and_prediction():
    defined = {
        name
        for name, value in score_mask(make_empty_mask(), make_empty_mask()).items()
        if value is not None
    }
    assert defined == {"predicted_cracks", "false_cracks", "labelled_cracks", "missed_cracks"}


def test_empty_prediction_has_undefined_precision_and_zero_f1():
    truth = make_empty_mask()
    truth[10:14] = CRACK
    metrics = score_mask(truth, make_empty_mask())
    assert (metrics["precision"], metrics["f1"]) == (None, 0)


def test_ignored_pixels_are_excluded_from_metrics():
    truth, predicted = make_empty_mask(), make_empty_mask()
    truth[:60, 10:14], truth[60:] = CRACK, IGNORED
    predicted[:, 10:14], predicted[80:90, 50:] = 255, 255
    metrics = score_mask(truth, predicted)
    assert (metrics["f1"], metrics["miou"], metrics["predicted_cracks"]) == (1, 1, 1)
    assert metrics["length_error"] == pytest.approx(0, abs=0.01)
