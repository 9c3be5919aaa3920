"""Crack metrics: match predicted to labelled components, count per frame, then reduce the sums.

Pixels of the class IGNORED are excluded from every count; the others are "scored". In the names of
counts, "hits" are true positives, "false" false positives and "missed" false negatives.
"""

from dataclasses import dataclass

import numpy as np

from roadeye.core.metrics import Counts, Metrics, divide_or_none
from roadeye.tasks.cracks.components import Component, find_components
from roadeye.tasks.cracks.data.labels import CRACK, IGNORED, decode_truth
from roadeye.tasks.cracks.params import MIN_MATCH_FRACTION
from roadeye.tasks.cracks.postprocessing import CrackPrediction
from roadeye.tasks.cracks.validation import compute_f1

_UNFILTERED_PREFIX = "unfiltered_"


@dataclass(frozen=True)
class ComponentMatches:
    """The overlaps between P predicted and T labelled components of one frame."""

    scored_px: np.ndarray
    """(P,) scored pixel count of each predicted component."""
    hits_px: np.ndarray
    """(P,) true positive pixel count of each predicted component."""
    labelled_px: np.ndarray
    """(T,) pixel count of each labelled component."""
    overlaps: list[tuple[int, int, int]]
    """(predicted index, labelled index, intersection in pixels) of each overlapping pair."""

    @property
    def is_false_positive(self) -> np.ndarray:
        """(P,) boolean: whether under `MIN_MATCH_FRACTION` of the scored pixels are labelled."""
        return self.hits_px < MIN_MATCH_FRACTION * self.scored_px

    def count_errors(self, is_kept: np.ndarray) -> dict[str, np.ndarray]:
        """Return (...) counts for the predicted subsets that the (..., P) boolean selects."""
        covered_px = np.zeros((*is_kept.shape[:-1], len(self.labelled_px)), np.int64)
        for predicted_index, labelled_index, intersection_px in self.overlaps:
            covered_px[..., labelled_index] += is_kept[..., predicted_index] * intersection_px
        hits_px = is_kept @ self.hits_px
        return {
            "hits_px": hits_px,
            "false_px": is_kept @ self.scored_px - hits_px,
            "missed_px": self.labelled_px.sum() - hits_px,
            "predicted_cracks": (is_kept & (self.scored_px > 0)).sum(-1),
            "false_cracks": (is_kept & self.is_false_positive).sum(-1),
            "labelled_cracks": np.full_like(hits_px, len(self.labelled_px)),
            "missed_cracks": (covered_px < MIN_MATCH_FRACTION * self.labelled_px).sum(-1),
        }


class LabelledFrame:
    """The components of `truth`, an (H, W) array of class indices, indexed for matching."""

    def __init__(self, truth: np.ndarray) -> None:
        self._is_scored = truth != IGNORED
        self._components = find_components(truth == CRACK)
        self._component_ids = np.zeros(truth.shape, np.int32)  # 0 is the background.
        for component_id, component in enumerate(self._components, 1):
            self._component_ids[component.box][component.mask] = component_id

    def match_components(self, predicted: list[Component]) -> ComponentMatches:
        """Intersect the `predicted` components, in source pixels, with the labelled ones."""
        hits_px, scored_px = np.zeros((2, len(predicted)), np.int64)
        overlaps = []
        for index, component in enumerate(predicted):
            intersections_px = np.bincount(self._component_ids[component.box][component.mask])[1:]
            hits_px[index] = intersections_px.sum()
            scored_px[index] = component.count_overlap_px(self._is_scored)
            overlaps += [
                (index, int(labelled_index), int(intersections_px[labelled_index]))
                for labelled_index in np.flatnonzero(intersections_px)
            ]
        labelled_px = np.array([component.area_px for component in self._components], np.int64)
        return ComponentMatches(scored_px, hits_px, labelled_px, overlaps)

    def count_errors(self, predicted: list[Component]) -> dict[str, float]:
        """Return the pixel counts, component counts and lengths for `compute_crack_metrics`."""
        matches = self.match_components(predicted)
        error_counts = matches.count_errors(np.ones(len(predicted), bool))
        # Weight each component's length by the fraction of its pixels that is scored.
        length_px = sum(
            component.length_px * scored_px / component.area_px
            for component, scored_px in zip(predicted, matches.scored_px, strict=True)
        )
        labelled_length_px = sum(component.length_px for component in self._components)
        return {name: int(value) for name, value in error_counts.items()} | {
            "counted_px": int(np.count_nonzero(self._is_scored)),
            "length_px": float(length_px),
            "labelled_length_px": float(labelled_length_px),
            "length_gap_px": float(abs(length_px - labelled_length_px)),
        }


def count_errors(prediction: CrackPrediction, truth: bytes) -> Counts:
    """Return one frame's counts after the A/L filter and, prefixed "unfiltered_", before it."""
    frame = LabelledFrame(decode_truth(truth))
    unfiltered = frame.count_errors(prediction.cracks + prediction.rejected)
    prefixed = {_UNFILTERED_PREFIX + name: value for name, value in unfiltered.items()}
    return frame.count_errors(prediction.cracks) | prefixed


def compute_crack_metrics(sums: Counts) -> Metrics:
    """Reduce one or more frames' summed counts to pixel, component and length metrics."""
    hits_px, false_px, missed_px = sums["hits_px"], sums["false_px"], sums["missed_px"]
    union_px = hits_px + false_px + missed_px
    iou = divide_or_none(hits_px, union_px)
    background_iou = divide_or_none(sums["counted_px"] - union_px, sums["counted_px"] - hits_px)
    labelled_length_px = sums["labelled_length_px"]
    return {
        "f1": float(compute_f1(hits_px, false_px, missed_px)) if union_px else None,
        "iou": iou,
        "miou": None if iou is None or background_iou is None else (iou + background_iou) / 2,
        "precision": divide_or_none(hits_px, hits_px + false_px),
        "recall": divide_or_none(hits_px, hits_px + missed_px),
        "predicted_cracks": sums["predicted_cracks"],
        "false_cracks": sums["false_cracks"],
        "false_rate": divide_or_none(sums["false_cracks"], sums["predicted_cracks"]),
        "labelled_cracks": sums["labelled_cracks"],
        "missed_cracks": sums["missed_cracks"],
        "missed_rate": divide_or_none(sums["missed_cracks"], sums["labelled_cracks"]),
        "length_error": divide_or_none(sums["length_px"] - labelled_length_px, labelled_length_px),
        "frame_length_error": divide_or_none(sums["length_gap_px"], labelled_length_px),
    }


def compute_metrics(sums: Counts) -> Metrics:
    """Reduce sums of `count_errors`. "unfiltered" has the metrics before the A/L filter."""
    unfiltered_sums = {
        name.removeprefix(_UNFILTERED_PREFIX): value
        for name, value in sums.items()
        if name.startswith(_UNFILTERED_PREFIX)
    }
    metrics = compute_crack_metrics(sums)
    return {"score": metrics["f1"], **metrics, "unfiltered": compute_crack_metrics(unfiltered_sums)}


def compute_frame_score(counts: Counts) -> float | None:
    """Return one frame's pixel F1, or None if the label and the prediction are both empty."""
    return compute_crack_metrics(counts)["f1"]
