"""Pooled F1, and the crack validation score: pixel F1 at source size and the best threshold."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import logit

from roadeye.data.formats.images import get_size
from roadeye.data.shards import Shard
from roadeye.engines.base import Engine
from roadeye.tasks.cracks.data.labels import CRACK, IGNORED, decode_truth
from roadeye.tasks.cracks.tiling import compute_tiled_logits, resize_logits

CANDIDATE_THRESHOLDS = np.array([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])

type _Count = np.ndarray | float


class LogitsAndTruth(NamedTuple):
    """One labelled frame's network output."""

    logits: np.ndarray
    """(h, w) float32, at the network's scale."""
    truth: np.ndarray
    """(H, W) class indices, at the source size."""


def compute_f1(
    true_positives: _Count, false_positives: _Count, false_negatives: _Count
) -> np.ndarray:
    """Return the element-wise F1 of the counts; 0 where all three are zero."""
    denominator = 2 * true_positives + false_positives + false_negatives
    return 2 * true_positives / np.maximum(1, denominator)


def iterate_logits_and_truths(engine: Engine, shard: Shard) -> Iterator[LogitsAndTruth]:
    """Run `engine` on each frame of `shard`, in order."""
    inputs = (shard.read_array(index, "pixels") for index in range(len(shard)))
    for index, logits in enumerate(compute_tiled_logits(engine, inputs)):
        yield LogitsAndTruth(logits, decode_truth(shard.read_truth(index)))


def compute_validation_metrics(engine: Engine, shard: Shard) -> dict[str, float]:
    """Return the best "score" and its "threshold", without the A/L filter."""
    counts = [_count_positive_pixels(frame) for frame in iterate_logits_and_truths(engine, shard)]
    hits_px, predicted_px = np.sum(counts, axis=0)
    labelled_px = sum(frame.positives for frame in shard.frames)
    f1 = compute_f1(hits_px, predicted_px - hits_px, labelled_px - hits_px)
    best_index = int(f1.argmax())
    return {"score": float(f1[best_index]), "threshold": float(CANDIDATE_THRESHOLDS[best_index])}


def _count_positive_pixels(frame: LogitsAndTruth) -> np.ndarray:
    """Return (2, thresholds): the true positive and the predicted positive pixel counts."""
    logit_thresholds = logit(CANDIDATE_THRESHOLDS).astype(np.float32)
    logits = resize_logits(frame.logits, get_size(frame.truth))
    # Only the few pixels above the lowest threshold are compared with every threshold.
    indices = np.flatnonzero(cv2.compare(logits, float(logit_thresholds[0]), cv2.CMP_GT))
    is_positive = logits.ravel()[indices] > logit_thresholds[:, None]
    classes = frame.truth.ravel()[indices]
    hits_px = is_positive[:, classes == CRACK].sum(1)
    predicted_px = is_positive[:, classes != IGNORED].sum(1)
    return np.stack([hits_px, predicted_px])
