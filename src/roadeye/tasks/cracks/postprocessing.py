"""From crack logits to a `CrackPrediction`: thresholding, then the A/L filter.

The filter (Deng et al., 2022) keeps a component if its area A and its elongation
L = |length - width| both reach their limits.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.data.formats.labelme import Shape, convert_mask_to_shape
from roadeye.reporting.colours import FALSE_POSITIVE_COLOUR, Colour
from roadeye.tasks.cracks.components import Component, find_components
from roadeye.tasks.cracks.params import CrackThresholds, Measure
from roadeye.tasks.cracks.tiling import resize_logits

_TRUNCATION_FACTOR = 2  # On average, the frame border truncates half of a component.
# A skeleton has at most two diagonal steps per pixel, 2.83 px; the rest is a margin for its tips.
_MAX_LENGTH_PER_PIXEL = 4
# For a sparse binary mask, this is faster and smaller than OpenCV's default row filter.
_PNG_OPTIONS = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE),
)


@dataclass(frozen=True)
class CrackPrediction:
    """One frame's sealed cracks. Implements `Prediction`."""

    mask: np.ndarray
    """(H, W) uint8 at the source size: 255 on sealed cracks that passed the A/L filter."""
    cracks: list[Component]
    """The components of `mask`."""
    rejected: list[Component]
    """The components that the A/L filter removed."""

    @property
    def result(self) -> np.ndarray:
        """The mask."""
        return self.mask

    def encode_file(self, stem: str) -> tuple[str, bytes]:
        """Return the relative path and the content of the mask as an 8-bit PNG."""
        return f"masks/{stem}.png", cv2.imencode(".png", self.mask, _PNG_OPTIONS)[1].tobytes()

    def convert_to_shapes(self, label: str) -> list[Shape]:
        """Return one labelme shape named `label` per crack."""
        return [
            convert_mask_to_shape(label, crack.mask, crack.left, crack.top) for crack in self.cracks
        ]

    def overlay(self, rgb: np.ndarray) -> np.ndarray:
        """Return a copy of the (H, W, 3) uint8 frame with the mask tinted."""
        return tint_pixels(rgb, self.mask > 0, FALSE_POSITIVE_COLOUR)


def threshold_logits(logits: np.ndarray, threshold: float, size: Size) -> np.ndarray:
    """Resize (h, w) `logits` to `size` (width, height), and return the 0/255 uint8 mask.

    A pixel is 255 if its probability exceeds `threshold`.
    """
    logit_threshold = math.log(threshold / (1 - threshold))
    width, height = size
    positive_rows = np.flatnonzero(logits.max(1) > logit_threshold)
    if not len(positive_rows):
        return np.zeros((height, width), np.uint8)
    if height != 2 * len(logits):
        return cv2.compare(resize_logits(logits, size), logit_threshold, cv2.CMP_GT)
    # At the default scale the interpolation weights repeat on every row, so resizing only the
    # positive rows and one neighbour on each side gives the same mask.
    top, bottom = max(0, positive_rows[0] - 1), min(len(logits), positive_rows[-1] + 2)
    resized_rows = resize_logits(logits[top:bottom], (width, 2 * (bottom - top)))
    mask = np.zeros((height, width), np.uint8)
    mask[2 * top : 2 * bottom] = cv2.compare(resized_rows, logit_threshold, cv2.CMP_GT)
    return mask


def filter_components(mask: np.ndarray, thresholds: CrackThresholds) -> CrackPrediction:
    """Apply the A/L filter to an (H, W) uint8 mask. Rejected components are zeroed in place."""
    cracks, rejected = list[Component](), list[Component]()
    for component in find_components(mask):
        (cracks if passes_filter(component, thresholds) else rejected).append(component)
    for component in rejected:
        mask[component.box][component.mask] = 0
    return CrackPrediction(mask, cracks, rejected)


def passes_filter(component: Component, thresholds: CrackThresholds) -> bool:
    """Return whether `component` reaches both `min_area_px` and `min_elongation_px`."""
    min_elongation_px = thresholds.min_elongation_px
    area_px = _get_size_factor(component) * component.area_px
    # The upper bound on L rejects most small components without computing a centre line.
    if area_px < thresholds.min_area_px or _MAX_LENGTH_PER_PIXEL * area_px < min_elongation_px:
        return False
    _, elongation_px = measure_filter_sizes(component, thresholds.measure, min_elongation_px)
    return elongation_px >= min_elongation_px


def measure_filter_sizes(
    component: Component, measure: Measure, exact_below_px: float = math.inf
) -> tuple[float, float]:
    """Return (A, L) in pixels. An L of at least `exact_below_px` may be a lower bound.

    Both are doubled for a component that the frame border truncates. Otherwise calibration would
    lower the limits to keep the ends of long cracks, and so keep false positives of that size.
    """
    factor = _get_size_factor(component)
    elongation_px = measure_elongation_px(component, measure, exact_below_px / factor)
    return factor * component.area_px, factor * elongation_px


def _get_size_factor(component: Component) -> int:
    return _TRUNCATION_FACTOR if component.is_truncated else 1


def measure_elongation_px(
    component: Component, measure: Measure, exact_below_px: float = math.inf
) -> float:
    """Return L = |length - width|. A result of at least `exact_below_px` may be a lower bound."""
    if measure == "upright_box":
        return abs(component.mask.shape[0] - component.mask.shape[1])
    long_side_px, short_side_px = component.rotated_sides_px
    if measure == "rotated_box":
        return long_side_px - short_side_px
    # The length is at least the long side, and this bound needs no centre line.
    lower_bound_px = long_side_px - component.area_px / long_side_px
    if lower_bound_px >= exact_below_px:
        return lower_bound_px
    return abs(component.length_px - component.area_px / component.length_px)


def tint_pixels(rgb: np.ndarray, mask: np.ndarray, colour: Colour) -> np.ndarray:
    """Return a copy of (H, W, 3) uint8 `rgb`, blended with `colour` where `mask` is true."""
    tinted = rgb.copy()
    tinted[mask] = 0.3 * rgb[mask] + 0.7 * np.array(colour)
    return tinted
