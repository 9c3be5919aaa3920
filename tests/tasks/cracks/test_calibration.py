import numpy as np

from roadeye.tasks.cracks.calibration import search_thresholds
from roadeye.tasks.cracks.params import CrackCalibrateParams
from roadeye.tasks.cracks.postprocessing import filter_components, threshold_logits
from roadeye.tasks.cracks.validation import LogitsAndTruth


def make_frame(cracks, false_positives):
    """Return a frame in which every (top, left, height, width) box has the same high logit."""
    logits, truth = np.full((300, 400), -9, np.float32), np.zeros((300, 400), np.uint8)
    for boxes, label in ((cracks, 1), (false_positives, 0)):
        for top, left, height, width in boxes:
            box = np.s_[top : top + height, left : left + width]
            logits[box], truth[box] = 5, label
    return LogitsAndTruth(logits, truth)


def predict_calibrated_mask(frame, **params):
    thresholds = search_thresholds([frame], CrackCalibrateParams(**params))
    mask = threshold_logits(frame.logits, thresholds.threshold, frame.truth.shape[::-1])
    return filter_components(mask, thresholds).mask > 0


LONG_CRACKS = [(10, 0, 8, 400), (30, 0, 8, 400)]
THIN_BOXES = [(250, left, 1, 40) for left in range(0, 400, 50)]


def test_elongation_limit_removes_squares_and_area_limit_removes_thin_lines():
    frame = make_frame(LONG_CRACKS, [(100, 50, 70, 70), (200, 0, 1, 400)])
    assert np.array_equal(predict_calibrated_mask(frame), frame.truth)


def test_max_crack_loss_excludes_limits_that_remove_true_positives():
    frame = make_frame(
        [*LONG_CRACKS, (100, 5, 10, 30)], [(200, x, 10, 30) for x in range(5, 365, 40)]
    )
    assert predict_calibrated_mask(frame)[frame.truth > 0].all()
    # Without the constraint, removing the short crack and the false positives scores higher.
    assert not predict_calibrated_mask(frame, max_crack_loss=1)[100:110].any()


def test_crack_count_weight_removes_single_pixel_false_positives():
    frame = make_frame(
        [*LONG_CRACKS, (100, 5, 1, 7)], [(200, left, 1, 1) for left in range(4, 16, 4)]
    )
    fixed_values = {"min_elongation_px": 0}
    assert predict_calibrated_mask(frame, crack_count_weight=0, **fixed_values)[200].any()
    assert not predict_calibrated_mask(frame, **fixed_values)[200].any()


def test_threshold_is_searched_jointly_with_filter_limits():
    frame = make_frame(LONG_CRACKS, [])
    frame.logits[100:108] = 0.1  # As long as a crack, so only the threshold can remove it.
    thresholds = search_thresholds([frame], CrackCalibrateParams())
    assert (thresholds.threshold, thresholds.min_area_px, thresholds.min_elongation_px) == (
        0.6,
        0,
        0,
    )


def test_fixed_values_are_not_searched():
    frame = make_frame(LONG_CRACKS, THIN_BOXES)
    fixed = search_thresholds([frame], CrackCalibrateParams(threshold=0.33, min_area_px=7))
    assert (fixed.threshold, fixed.min_area_px) == (0.33, 7)


def test_disabled_filter_keeps_every_component():
    frame = make_frame(LONG_CRACKS, THIN_BOXES)
    assert np.array_equal(predict_calibrated_mask(frame, filter=False), frame.logits > 0)


def test_truncated_crack_is_kept_and_interior_components_of_equal_size_are_removed():
    frame = make_frame(
        [*LONG_CRACKS, (100, 0, 10, 40)], [(200, x, 10, 40) for x in range(10, 350, 50)]
    )
    assert np.array_equal(predict_calibrated_mask(frame), frame.truth)
