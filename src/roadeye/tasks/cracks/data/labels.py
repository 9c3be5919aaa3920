"""Crack labels in any format, as one (H, W) uint8 array of BACKGROUND, CRACK and IGNORED."""

from pathlib import Path

import cv2
import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.images import encode_image
from roadeye.data.formats.masks import ClassMap
from roadeye.data.labels import (
    BINARY_VALUES,
    IGNORE_LABEL,
    are_binary_masks,
    normalise_label,
)
from roadeye.tasks.cracks.params import CrackDataParams

BACKGROUND, CRACK, IGNORED = 0, 1, 2
_MAX_CRACK_FRACTION = 0.8


def map_class_values(names: list[str], data: CrackDataParams) -> dict[str, int]:
    """Return CRACK, IGNORED or BACKGROUND for each of one file's class names."""
    crack_labels = data.labels
    has_one_class = not (data.other_labels or data.ignore_labels)
    # A later batch of one-class masks may store its foreground as another binary value.
    if has_one_class and set(crack_labels) <= BINARY_VALUES and are_binary_masks([names]):
        crack_labels = names
    values = {normalise_label(name): CRACK for name in crack_labels}
    values |= {normalise_label(name): IGNORED for name in [IGNORE_LABEL, *data.ignore_labels]}
    return {name: values.get(normalise_label(name), BACKGROUND) for name in names}


def build_truth(classes: ClassMap, data: CrackDataParams) -> np.ndarray:
    """Return the (H, W) truth of `classes`, with the margins in `data.ignore_px` ignored."""
    class_values = map_class_values(classes.names, data)
    lookup_table = np.array([BACKGROUND, *map(class_values.get, classes.names)], np.uint8)
    truth = lookup_table.take(classes.index)
    margins = data.ignore_px
    truth[: margins.top] = truth[::-1][: margins.bottom] = IGNORED
    truth[:, : margins.left] = truth[:, ::-1][:, : margins.right] = IGNORED
    return truth


def check_crack_fraction(truth: np.ndarray, path: Path) -> None:
    """Refuse a truth that is mostly crack, which means that the mask `path` is inverted."""
    crack_fraction = np.count_nonzero(truth == CRACK) / truth.size
    if crack_fraction > _MAX_CRACK_FRACTION:
        fault = f"{crack_fraction:.0%} of the frame is marked as crack"
        raise FileError(path, fault, "If the mask is black on white, invert it")


def encode_truth(truth: np.ndarray) -> bytes:
    """Return an (H, W) truth as PNG bytes, whose hash identifies the label."""
    return encode_image(truth, ".png")


def decode_truth(content: bytes) -> np.ndarray:
    """Return the (H, W) uint8 truth that `encode_truth` encoded."""
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)
