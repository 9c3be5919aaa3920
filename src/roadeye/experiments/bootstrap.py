"""Confidence intervals of scores, by a bootstrap over groups of frames."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import stats

from roadeye.core.metrics import Counts
from roadeye.tasks.base import Task

CONFIDENCE = 0.9
MIN_GROUP_COUNT = 2
_RESAMPLE_COUNT = 2000


def count_scored_frames(
    task: Task, models: Sequence[Sequence[Counts]], group_ids: Sequence[int]
) -> Counter[int]:
    """Count, by group id, the frames whose score is defined for at least one of the `models`."""
    return Counter(
        group_id
        for group_id, *frame_counts in zip(group_ids, *models, strict=True)
        if any(task.compute_frame_score(counts) is not None for counts in frame_counts)
    )


def compute_score_interval(
    task: Task,
    counts: Sequence[Counts],
    group_ids: Sequence[int] | None,
    baseline_counts: Sequence[Counts] | None = None,
) -> tuple[float, float] | None:
    """Return the `CONFIDENCE` interval of the score, or of its difference from a baseline's.

    The sequences have one item per frame. Whole groups are resampled, because the frames of a clip
    are correlated; if `group_ids` is None, each frame is a group. The result is None if the score
    is defined in fewer than two groups.
    """
    models = [counts] if baseline_counts is None else [counts, baseline_counts]
    ids = range(len(counts)) if group_ids is None else group_ids
    scored_frame_counts = count_scored_frames(task, models, ids)
    if len(scored_frame_counts) < MIN_GROUP_COUNT:
        return None
    names = list(counts[0])
    group_indices = np.unique(ids, return_inverse=True)[1]
    group_sums = np.zeros((group_indices.max() + 1, len(models), len(names)))
    for frame_index, group_index in enumerate(group_indices):
        group_sums[group_index] += [
            [model[frame_index][name] for name in names] for model in models
        ]

    def compute_statistic(sampled_groups: np.ndarray) -> float:
        metrics = [
            task.compute_metrics(dict(zip(names, sums, strict=True)))
            for sums in group_sums[sampled_groups].sum(axis=0).tolist()
        ]
        scores = np.array([item["score"] for item in metrics], float)  # None becomes NaN.
        return float(scores[0] if baseline_counts is None else scores[0] - scores[1])

    all_groups = np.arange(len(group_sums))
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        distribution = stats.bootstrap(
            (all_groups,),
            compute_statistic,
            n_resamples=_RESAMPLE_COUNT,
            batch=100,
            method="percentile",
            rng=0,
        ).bootstrap_distribution
    estimate = compute_statistic(all_groups)
    if np.isnan(estimate):
        return None
    # Percentile intervals are too narrow for few groups, so use Student's t on the bootstrap's
    # standard error, with Bessel's correction.
    group_count = len(scored_frame_counts)
    standard_error = np.nanstd(distribution) * np.sqrt(group_count / (group_count - 1))
    half_width = standard_error * stats.t.ppf((1 + CONFIDENCE) / 2, group_count - 1)
    lower_bound = 0 if baseline_counts is None else -1
    low, high = np.clip([estimate - half_width, estimate + half_width], lower_bound, 1)
    return float(low), float(high)
