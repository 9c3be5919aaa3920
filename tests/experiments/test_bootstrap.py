import numpy as np
import pytest
from scipy import stats

from roadeye.experiments import bootstrap
from roadeye.experiments.bootstrap import compute_score_interval
from roadeye.tasks.registry import TASKS

CRACKS = TASKS["cracks"]
COUNT_NAMES = (
    *("hits_px", "false_px", "missed_px", "counted_px"),
    *("predicted_cracks", "false_cracks", "labelled_cracks", "missed_cracks"),
    *("length_px", "labelled_length_px", "length_gap_px"),
)
CLEAN_FRAME_COUNTS = {prefix + name: 0 for prefix in ("", "unfiltered_") for name in COUNT_NAMES}


def make_counts(recalls, areas_px):
    """Return the counts of a model without false positives."""
    return [
        CLEAN_FRAME_COUNTS | {"hits_px": recall * area, "missed_px": (1 - recall) * area}
        for recall, area in zip(recalls.ravel(), areas_px.ravel(), strict=True)
    ]


def test_interval_covers_a_zero_difference_in_90_percent_of_five_clip_simulations(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLE_COUNT", 100)
    rng, group_ids = np.random.default_rng(0), np.repeat(range(5), 10)
    simulation_count, covered_count = 300, 0
    for _ in range(simulation_count):
        areas_px = rng.lognormal(8, 0.5, (5, 10))
        # Each model has a random effect per clip, and a smaller one per frame.
        recalls = 0.7 + rng.normal(0, 0.05, (2, 5, 1)) + rng.normal(0, 0.02, (2, 5, 10))
        candidate, champion = (make_counts(recall, areas_px) for recall in recalls)
        low, high = compute_score_interval(CRACKS, candidate, group_ids, champion)
        covered_count += low <= 0 <= high
    # Three binomial standard errors.
    assert covered_count / simulation_count == pytest.approx(0.9, abs=0.052)


def test_interval_of_a_nearly_linear_score_equals_students_interval():
    recalls = np.array([0.68, 0.69, 0.7, 0.71, 0.72])
    scores = 2 * recalls / (1 + recalls)
    expected = stats.t.interval(0.9, 4, scores.mean(), stats.sem(scores))
    interval = compute_score_interval(CRACKS, make_counts(recalls, np.full(5, 1e3)), None)
    assert interval == pytest.approx(expected, abs=5e-4)


def test_clean_groups_do_not_count_towards_the_minimum_group_count():
    counts = make_counts(np.array([0.5, 0.7, 0, 0]), np.array([100, 100, 0, 0]))
    assert compute_score_interval(CRACKS, counts, [0, 0, 1, 2]) is None
    low, high = compute_score_interval(CRACKS, counts, [0, 1, 2, 3])
    assert 0 <= low < 0.75 < high <= 1
