"""A grid search for the probability threshold and the A and L limits, on validation frames.

The objective is pixel F1 plus `crack_count_weight` times component F1. Pixel F1 is insensitive to
small false positives, and component F1 to missing length. Limits that remove more than
`max_crack_loss` of the true positive pixels are excluded.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from roadeye.core.console import track_progress
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import get_size
from roadeye.data.shards import Shard
from roadeye.engines.base import Engine
from roadeye.tasks.base import Calibration
from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.metrics import LabelledFrame
from roadeye.tasks.cracks.params import CrackCalibrateParams, CrackThresholds, Measure
from roadeye.tasks.cracks.postprocessing import measure_filter_sizes, threshold_logits
from roadeye.tasks.cracks.tiling import resize_logits
from roadeye.tasks.cracks.validation import (
    CANDIDATE_THRESHOLDS,
    LogitsAndTruth,
    compute_f1,
    iterate_logits_and_truths,
)

_CANDIDATE_MIN_AREAS_PX = np.r_[0, np.round(2 ** np.arange(3, 14.5, 0.5))]
_CANDIDATE_MIN_ELONGATIONS_PX = np.r_[0, np.round(2 ** np.arange(2, 9.1, 1 / 3))]
_MAX_PLOTTED_COMPONENTS = 2000

type _GridCounts = dict[str, np.ndarray]
"""Counts by name, each of shape (threshold, A limit, L limit)."""


@dataclass(frozen=True)
class _SearchGrid:
    """The ascending candidate values on each axis of the search."""

    thresholds: np.ndarray
    min_areas_px: np.ndarray
    min_elongations_px: np.ndarray


def calibrate_thresholds(
    engine: Engine, shard: Shard, params: CrackCalibrateParams
) -> Calibration[CrackThresholds]:
    """Search the thresholds on `shard`, and collect its components for the calibration plot."""
    frames = track_progress(iterate_logits_and_truths(engine, shard), "Calibrating", len(shard))
    thresholds = search_thresholds(frames, params)
    points = chain.from_iterable(
        _compute_plot_points(frame, thresholds)
        for frame in iterate_logits_and_truths(engine, shard)
    )
    return Calibration(thresholds, {"components": list(islice(points, _MAX_PLOTTED_COMPONENTS))})


def search_thresholds(
    frames: Iterable[LogitsAndTruth], params: CrackCalibrateParams
) -> CrackThresholds:
    """Return the grid point with the highest objective. Values that `params` sets are fixed."""
    grid = _build_search_grid(params)
    count_frame = partial(_count_grid_errors, grid=grid, measure=params.measure)
    sums: _GridCounts = {}
    for counts in map_in_threads(count_frame, frames):
        sums = {name: sums.get(name, 0) + value for name, value in counts.items()}
    objective = _compute_objective(sums, params)
    # `argmax` breaks ties by the lowest index, which removes the fewest pixels.
    threshold_index, area_index, elongation_index = np.unravel_index(
        objective.argmax(), objective.shape
    )
    return CrackThresholds(
        threshold=grid.thresholds[threshold_index],
        min_area_px=grid.min_areas_px[area_index],
        min_elongation_px=grid.min_elongations_px[elongation_index],
        measure=params.measure,
    )


def _build_search_grid(params: CrackCalibrateParams) -> _SearchGrid:
    def get_candidates(fixed_value: float | None, candidates: np.ndarray) -> np.ndarray:
        return candidates if fixed_value is None else np.array([float(fixed_value)])

    thresholds = get_candidates(params.threshold, CANDIDATE_THRESHOLDS)
    if not params.filter:
        return _SearchGrid(thresholds, np.zeros(1), np.zeros(1))
    return _SearchGrid(
        thresholds,
        get_candidates(params.min_area_px, _CANDIDATE_MIN_AREAS_PX),
        get_candidates(params.min_elongation_px, _CANDIDATE_MIN_ELONGATIONS_PX),
    )


def _count_grid_errors(frame: LogitsAndTruth, grid: _SearchGrid, measure: Measure) -> _GridCounts:
    labelled_frame, size = LabelledFrame(frame.truth), get_size(frame.truth)
    logits = resize_logits(frame.logits, size)
    max_limit_px = grid.min_elongations_px[-1]
    rows = []
    for threshold in grid.thresholds:
        components = find_components(threshold_logits(logits, threshold, size))
        sizes = [measure_filter_sizes(component, measure, max_limit_px) for component in components]
        areas_px, elongations_px = np.reshape(sizes, (-1, 2)).T
        # The shapes broadcast to (A limit, L limit, component).
        passes_area = areas_px >= grid.min_areas_px[:, None, None]
        passes_elongation = elongations_px >= grid.min_elongations_px[:, None]
        matches = labelled_frame.match_components(components)
        rows.append(matches.count_errors(passes_area & passes_elongation))
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _compute_objective(sums: _GridCounts, params: CrackCalibrateParams) -> np.ndarray:
    """Return the objective at each grid point; -inf where `max_crack_loss` is exceeded."""
    hits_px = sums["hits_px"]
    pixel_f1 = compute_f1(hits_px, sums["false_px"], sums["missed_px"])
    # Count true positives among the labelled components, so that fragmentation adds none.
    detected_count = sums["labelled_cracks"] - sums["missed_cracks"]
    component_f1 = compute_f1(detected_count, sums["false_cracks"], sums["missed_cracks"])
    hits_at_lowest_limits_px = hits_px[:, :1, :1]
    is_allowed = hits_px >= (1 - params.max_crack_loss) * hits_at_lowest_limits_px
    return np.where(is_allowed, pixel_f1 + params.crack_count_weight * component_f1, -np.inf)


def _compute_plot_points(frame: LogitsAndTruth, thresholds: CrackThresholds) -> list[list[float]]:
    """Return [A, L, is false positive] for each component that is not entirely ignored."""
    mask = threshold_logits(frame.logits, thresholds.threshold, get_size(frame.truth))
    components = find_components(mask)
    matches = LabelledFrame(frame.truth).match_components(components)
    is_false_positive = matches.is_false_positive
    points = []
    for index in np.flatnonzero(matches.scored_px):
        sizes = measure_filter_sizes(components[index], thresholds.measure)
        points.append([*np.round(sizes, 1).tolist(), int(is_false_positive[index])])
    return points
