"""Metric counts: count per frame, sum over frames, then reduce to metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

type Counts = Mapping[str, float]
"""One frame's counts by name."""

type Metrics = dict[str, Any]
"""Fractions and counts by name; None where a denominator is zero."""


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the quotient, or None if `denominator` is zero."""
    return float(numerator / denominator) if denominator else None


def sum_counts(counts: Iterable[Counts]) -> dict[str, float]:
    """Sum the counts name by name. A name that no frame has reads as 0."""
    sums: dict[str, float] = defaultdict(int)
    for frame_counts in counts:
        for name, value in frame_counts.items():
            sums[name] += value
    return sums
