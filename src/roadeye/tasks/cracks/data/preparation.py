"""The crack task's part of the prepare stage."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from roadeye.core.errors import RoadeyeError
from roadeye.data.formats.coco import CocoImage, Instance, draw_instances
from roadeye.data.formats.images import Size, get_size
from roadeye.data.formats.labelme import draw_shapes, read_labelme
from roadeye.data.formats.masks import ClassMap, read_mask
from roadeye.data.formats.yolo import YoloClasses, read_instances
from roadeye.data.labels import (
    Label,
    are_binary_masks,
    exclude_labels,
    has_colour_labels,
    list_distinct_labels,
)
from roadeye.data.samples import Sample
from roadeye.tasks.cracks.data.labels import (
    BACKGROUND,
    CRACK,
    IGNORED,
    build_truth,
    check_crack_fraction,
    decode_truth,
    encode_truth,
    map_class_values,
)
from roadeye.tasks.cracks.data.preprocessing import preprocess_image, rescale_image
from roadeye.tasks.cracks.params import (
    DEFAULT_SCALE,
    CrackDataParams,
    CrackPrepareParams,
    CrackPreprocessing,
)

FULL_CRACK, IGNORED_TARGET = 254, 255
_MAX_CENTRES_PER_FRAME = 512
_THIN_CRACK_WIDTH_PX = 8


def read_label_names(root: Path, sample: Sample) -> list[str]:
    """Return the class names in the label of `sample`, whose paths are under `root`."""
    path = root / str(sample.label)
    if sample.format == "mask":
        return read_mask(path, palette_by_colour=sample.palette_by_colour).names
    if sample.format == "labelme":
        return [shape.label for shape in read_labelme(path).shapes or []]
    return [instance.class_name for instance in _read_instances(path, sample, (1, 1))]


def choose_default_labels(names_by_file: list[list[str]]) -> list[str]:
    """Return the names that mean crack if `data.labels` is empty: all, if they are one class."""
    found_names = list_distinct_labels(name for names in names_by_file for name in names)
    if len(found_names) > 1 and not are_binary_masks(names_by_file):
        raise RoadeyeError(
            f"The crack labels have several classes: {', '.join(found_names)}. Name the crack's "
            "with --crack-label, or under cracks.data.labels in params.yaml."
        )
    return found_names


def read_label(root: Path, sample: Sample, image_size: Size, data: CrackDataParams) -> Label:
    """Read the label of `sample`, whose image is `image_size` (width, height) pixels."""
    path = root / str(sample.label)
    classes, names, label_size = _read_classes(path, sample, image_size, data)
    truth = build_truth(classes, data)
    check_crack_fraction(truth, path)
    unknown_names = exclude_labels(_list_background_names(names, data), data.other_labels)
    crack_px = int(np.count_nonzero(truth == CRACK))
    return Label(encode_truth(truth), label_size, crack_px, unknown_names)


def _read_classes(
    path: Path, sample: Sample, image_size: Size, data: CrackDataParams
) -> tuple[ClassMap, list[str], Size]:
    """Return the rasterised label, all its class names, and the size that it was drawn at."""
    if sample.format == "mask":
        palette_by_colour = sample.palette_by_colour or has_colour_labels(data)
        classes = read_mask(path, palette_by_colour=palette_by_colour)
        return classes, classes.names, get_size(classes.index)
    if sample.format == "labelme":
        labelme_file = read_labelme(path)
        shapes, size = labelme_file.shapes or [], labelme_file.get_size(image_size)
        unused_labels = _list_background_names([shape.label for shape in shapes], data)
        classes = draw_shapes(shapes, size, data.line_width_px, path, unused_labels)
        return classes, classes.names, size
    size = (isinstance(sample.record, CocoImage) and sample.record.size) or image_size
    instances = _read_instances(path, sample, size)
    class_values = map_class_values([instance.class_name for instance in instances], data)
    # Instances overlap: ignored regions cover cracks, and other classes cover nothing.
    drawn_names = [
        name for value in (CRACK, IGNORED) for name in class_values if class_values[name] == value
    ]
    return draw_instances(instances, drawn_names, size, path), list(class_values), size


def _read_instances(path: Path, sample: Sample, size: Size) -> list[Instance]:
    if isinstance(sample.record, CocoImage):
        return sample.record.instances
    assert isinstance(sample.record, YoloClasses)
    return read_instances(path, sample.record, size)


def _list_background_names(names: list[str], data: CrackDataParams) -> list[str]:
    return [name for name, value in map_class_values(names, data).items() if value == BACKGROUND]


def fit_preprocessing(
    params: CrackPrepareParams, training_truths: Iterable[bytes]
) -> CrackPreprocessing:
    """Resolve a null `params.scale`: 1 if the median crack width is under 8 px, else 0.5."""
    if params.scale is not None:
        return CrackPreprocessing(**params.model_dump())
    masks = (decode_truth(truth) == CRACK for truth in training_truths)
    widths_px = [_estimate_mean_width_px(mask) for mask in masks if mask.any()]
    are_thin = bool(widths_px) and np.median(widths_px) < _THIN_CRACK_WIDTH_PX
    return CrackPreprocessing(
        **params.model_dump(exclude={"scale"}), scale=1.0 if are_thin else DEFAULT_SCALE
    )


def _estimate_mean_width_px(mask: np.ndarray) -> float:
    """Divide the area by the length, which for a thin strip is half its perimeter."""
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    perimeter_px = sum(cv2.arcLength(contour, True) for contour in contours)
    return 2 * np.count_nonzero(mask) / max(1, perimeter_px)


def pack_example(
    grey: np.ndarray, truth: bytes, params: CrackPreprocessing
) -> dict[str, np.ndarray]:
    """Return the shard record of an (H, W) uint8 frame, resized by `params.scale` to (h, w).

    "pixels" is the preprocessed frame. "target" is (h, w) uint8: each pixel's crack fraction times
    `FULL_CRACK`, or `IGNORED_TARGET`. "centres" is (N, 2) int32: up to 512 (x, y) crack pixels.
    """
    classes = decode_truth(truth)
    target = rescale_image((classes == CRACK) * np.uint8(FULL_CRACK), params.scale)
    rows, columns = np.unravel_index(np.flatnonzero(target), target.shape)
    centres = np.column_stack([columns, rows])
    centre_stride = len(centres) // _MAX_CENTRES_PER_FRAME + 1
    is_ignored = rescale_image((classes == IGNORED) * np.uint8(255), params.scale) > 0
    target[is_ignored] = IGNORED_TARGET
    return {
        "pixels": preprocess_image(grey, params),
        "target": target,
        "centres": centres[::centre_stride].astype(np.int32),
    }
