"""Judging whether a crack model can measure a frame, and whether two frames show the same road."""

import base64
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from roadeye.data.formats.images import Size
from roadeye.inference.frame_measures import (
    FrameMeasures,
    compute_cell_means,
    measure_patches,
    sample_patches,
)


@dataclass(frozen=True)
class _Limit:
    fault: str
    measure: str
    minimum: float = 0
    maximum: float = math.inf


# In order of precedence. docs/frames.md has the measurement behind the values.
_LIMITS = (
    _Limit("dark", "level", minimum=16),
    _Limit("blank or washed out", "clipped_fraction", maximum=0.15),
    _Limit("noisy", "noise", maximum=0.07),
    _Limit("over-compressed", "blockiness", maximum=2.7),
    _Limit("blurred", "sharpness", minimum=0.37),
    _Limit("blurred", "isotropy", minimum=0.5),
    _Limit("washed out", "contrast", minimum=0.035),
)
_TRAINING_QUANTILES = (0.02, 0.98)
_LIMIT_MARGIN = 1.25
"""A limit is relaxed to this factor beyond the training range, if the range comes that close."""
_LOOK_MARGINS = {"level": 1.5, "contrast": 1.5, "sharpness": 1.15}
"""The factors beyond the training range at which a frame is unfamiliar."""
_SIZE_MARGIN = 1.1
_MAX_FAMILIAR_ZOOM = 1.5

_CHECKSUM_LENGTH = 8
_MIN_CURVATURE = 0.75  # Grey levels. Sensor noise decides the sign of smaller values.
_MIN_COMPARED_CELL_COUNT = 32
_MIN_SIGN_AGREEMENT = 0.9  # Frames of different road agree on about half.


class FrameStatistics(BaseModel, defer_build=True):
    """What a bundle records of the frames that its model was trained on."""

    sizes: list[Size]
    """Each distinct (width, height)."""
    ranges: dict[str, tuple[float, float]]
    """The 2nd and 98th percentile of each field of `FrameMeasures`."""


@dataclass(frozen=True)
class FrameAssessment:
    fault: str | None
    """Why the frame is unusable, as "<kind> (<details>)"; None if it is usable."""
    warning: str | None
    """How a usable frame differs from the training frames, in the same form; else None."""
    signature: str
    """The argument for `is_same_view` and `is_identical`."""


def measure_frame(grey: np.ndarray) -> FrameMeasures:
    """Return the measures of a non-empty (H, W) uint8 frame."""
    patches = sample_patches(grey)
    return measure_patches(patches, compute_cell_means(patches))


def summarise_frames(measures: Sequence[FrameMeasures], sizes: Iterable[Size]) -> FrameStatistics:
    """Return the statistics of training frames with these measures and (width, height) sizes."""
    ranges = np.quantile(measures, _TRAINING_QUANTILES, axis=0).round(4).T.tolist()
    return FrameStatistics(
        sizes=sorted(set(sizes)), ranges=dict(zip(FrameMeasures._fields, ranges, strict=True))
    )


def assess_frame(
    grey: np.ndarray,
    statistics: FrameStatistics | None,
    *,
    size: Size | None = None,
    zoom: float = 1.0,
) -> FrameAssessment:
    """Judge the (H, W) uint8 road region of a frame, as if enlarged by `zoom`.

    Without `statistics`, the limits are fixed and the look is not compared. `size` is the whole
    frame's (width, height), or None if it is irrelevant because the frame will be resampled.
    """
    if grey.size == 0:
        return FrameAssessment("blank (the margins cover the whole frame)", None, "")
    patches = sample_patches(grey, zoom)
    cell_means = compute_cell_means(patches)
    measures = measure_patches(patches, cell_means)
    ranges = statistics.ranges if statistics else {}
    fault = "blank (a single grey level)" if np.ptp(patches) == 0 else _find_fault(measures, ranges)
    warning = None
    if not fault:
        warning = _compare_size(size, zoom, statistics) or _compare_look(measures, ranges)
    return FrameAssessment(fault, warning, _compute_signature(patches, cell_means))


def _find_fault(measures: FrameMeasures, ranges: dict[str, tuple[float, float]]) -> str | None:
    for limit in _LIMITS:
        low, high = ranges.get(limit.measure, (math.inf, 0))
        minimum = min(limit.minimum, low / _LIMIT_MARGIN)
        maximum = max(limit.maximum, high * _LIMIT_MARGIN)
        value = getattr(measures, limit.measure)
        if not minimum <= value <= maximum:
            bound = f"below {minimum:.3g}" if value < minimum else f"above {maximum:.3g}"
            return f"{limit.fault} ({limit.measure.replace('_', ' ')} {value:.3g}, {bound})"
    return None


def _compare_size(size: Size | None, zoom: float, statistics: FrameStatistics | None) -> str | None:
    if zoom > _MAX_FAMILIAR_ZOOM:
        return f"unfamiliar scale (pixels {zoom:.2g} times as large as in training)"
    if size is None or statistics is None:
        return None
    smallest, largest = np.min(statistics.sizes, axis=0), np.max(statistics.sizes, axis=0)
    if (smallest / _SIZE_MARGIN <= size).all() and (size <= largest * _SIZE_MARGIN).all():
        return None
    trained = " to ".join(dict.fromkeys(f"{w}x{h}" for w, h in (smallest, largest)))
    return f"unfamiliar size ({size[0]}x{size[1]}, but {trained} in training)"


def _compare_look(measures: FrameMeasures, ranges: dict[str, tuple[float, float]]) -> str | None:
    for name, margin in _LOOK_MARGINS.items():
        value, (low, high) = getattr(measures, name), ranges.get(name, (0, math.inf))
        if not low / margin <= value <= high * margin:
            return f"unfamiliar look ({name} {value:.3g}, but {low:.3g} to {high:.3g} in training)"
    return None


def _compute_signature(patches: np.ndarray, cell_means: np.ndarray) -> str:
    """Return a checksum of the patches, and the sign of their cells' curvature along the road.

    The curvature is unaffected by uneven light, sensor stripes, and lines along the road.
    """
    curvature = np.diff(cell_means, 2, axis=1)
    bits = np.packbits([curvature > _MIN_CURVATURE, curvature < -_MIN_CURVATURE])
    return f"{zlib.crc32(patches.data):08x}{base64.b64encode(bits.data).decode()}"


def _decode_signs(signature: str) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(signature[_CHECKSUM_LENGTH:]), np.uint8))
    is_positive, is_negative = bits.astype(np.int8).reshape(2, len(bits) // 2)
    return is_positive - is_negative


def is_identical(signature: str, other_signature: str) -> bool:
    """Return whether the two frames have the same value at every sampled pixel."""
    return bool(signature) and signature == other_signature


def is_same_view(signature: str, other_signature: str) -> bool:
    """Return whether two frames show the same road, even with other noise or compression."""
    if signature == other_signature or not (signature and other_signature):
        return is_identical(signature, other_signature)
    products = _decode_signs(signature) * _decode_signs(other_signature)
    compared_count = np.count_nonzero(products)
    agreeing_count = np.count_nonzero(products > 0)
    has_texture = compared_count >= _MIN_COMPARED_CELL_COUNT
    return bool(has_texture and agreeing_count >= _MIN_SIGN_AGREEMENT * compared_count)
