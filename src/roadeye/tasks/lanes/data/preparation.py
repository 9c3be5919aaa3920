"""The lane task's part of the prepare stage."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.data.formats.culane import read_lines
from roadeye.data.formats.images import Size
from roadeye.data.formats.labelme import LINE_TYPES, Shape, read_labelme
from roadeye.data.formats.tusimple import TusimpleFrame
from roadeye.data.labels import (
    RESERVED_LABELS,
    Label,
    exclude_labels,
    list_distinct_labels,
    normalise_label,
    normalise_labels,
)
from roadeye.data.params import DataParams
from roadeye.data.samples import Sample
from roadeye.tasks.lanes.data.labels import LaneTruth, check_lanes_fit_frame, normalise_polylines
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.params import LanePrepareParams

_CUT_MARGIN_FRACTION = 0.02


def read_label_names(root: Path, sample: Sample) -> list[str]:
    """Return the labels of the line shapes of `sample`. Only labelme files have names."""
    if sample.format != "labelme":
        return []
    shapes = read_labelme(root / str(sample.label)).shapes or []
    return [shape.label for shape in shapes if shape.kind in LINE_TYPES]


def choose_default_labels(names_by_file: list[list[str]]) -> list[str]:
    """Return the names that mean lane if `data.labels` is empty: all, such as L1 and R1."""
    return list_distinct_labels(name for names in names_by_file for name in names)


def read_label(root: Path, sample: Sample, image_size: Size, data: DataParams) -> Label:
    """Read the label of `sample`, whose image is `image_size` (width, height) pixels."""
    path, label_size, unknown_names = root / str(sample.label), image_size, list[str]()
    if isinstance(sample.record, TusimpleFrame):
        truth = LaneTruth.from_tusimple(sample.record, image_size)
    elif sample.format == "culane":
        truth = LaneTruth.from_polylines(read_lines(path), image_size)
    else:
        labelme_file = read_labelme(path)
        shapes = _select_lane_shapes(labelme_file.shapes or [], data, path)
        truth = LaneTruth.from_polylines(_join_grouped_shapes(shapes), image_size)
        label_size = labelme_file.get_size(image_size)
        if data.labels:
            unknown_names = exclude_labels((shape.label for shape in shapes), data.labels)
    check_lanes_fit_frame(truth.lanes, image_size, path)
    lane_count = sum(len(lane) > 1 for lane in truth.lanes)
    return Label(truth.encode(), label_size, lane_count, unknown_names)


def _select_lane_shapes(shapes: list[Shape], data: DataParams, path: Path) -> list[Shape]:
    """Return the line shapes of lanes. Any other shape is an error if it has a lane's label."""
    skipped_keys = normalise_labels(data.other_labels + data.ignore_labels) | RESERVED_LABELS
    shapes = [shape for shape in shapes if normalise_label(shape.label) not in skipped_keys]
    lane_keys = normalise_labels(data.labels)
    for shape in shapes:
        may_be_lane = not lane_keys or normalise_label(shape.label) in lane_keys
        if may_be_lane and shape.kind not in LINE_TYPES:
            remedy = "Draw lanes as line strips, and list other labels in lanes.data.other_labels"
            raise FileError(path, f"{shape.label!r} is a {shape.kind}", remedy)
    return [shape for shape in shapes if shape.kind in LINE_TYPES and len(shape.points) > 1]


def _join_grouped_shapes(shapes: list[Shape]) -> list[np.ndarray]:
    """Return one (N, 2) polyline per lane, joining the parts that share a label and `group_id`."""
    groups: dict[object, list[np.ndarray]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        key = index if shape.group_id is None else (normalise_label(shape.label), shape.group_id)
        groups[key].append(np.array(shape.points))
    lanes = []
    for polylines in groups.values():
        parts = sorted(normalise_polylines(polylines), key=lambda part: -part[0, 1])
        # Parts side by side are separate lanes, grouped by some other property.
        are_parallel = any(_share_most_rows(*pair) for pair in pairwise(parts))
        lanes += polylines if are_parallel else [np.concatenate(parts)]
    return lanes


def _share_most_rows(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two bottom-first polylines share over half the rows of the shorter."""
    bottoms, tops = np.array([first[0, 1], second[0, 1]]), np.array([first[-1, 1], second[-1, 1]])
    return bool(bottoms.min() - tops.max() > (bottoms - tops).min() / 2)


def fit_preprocessing(params: LanePrepareParams, training_truths: Iterable[bytes]) -> LaneView:
    """Resolve null `horizon_cut`, `bonnet_cut` and `max_lanes` from the training labels."""
    top_fraction, bottom_fraction, max_lane_count = 1.0, 0.0, 1
    for truth in map(LaneTruth.decode, training_truths):
        max_lane_count = max(max_lane_count, len(truth.lanes))
        for lane in truth.lanes:
            row_fractions = lane[:, 1] / truth.size[1]
            top_fraction = min(top_fraction, float(row_fractions.min()))
            bottom_fraction = max(bottom_fraction, float(row_fractions.max()))
    if top_fraction >= bottom_fraction:  # No lanes, which the validate stage reports.
        top_fraction, bottom_fraction = 0, 1
    fitted_values: dict[str, Any] = {
        "horizon_cut": round(max(0.0, top_fraction - _CUT_MARGIN_FRACTION), 3),
        "bonnet_cut": round(max(0.0, 1 - bottom_fraction - _CUT_MARGIN_FRACTION), 3),
        "max_lanes": max_lane_count,
    }
    view = LaneView(**fitted_values | params.model_dump(exclude_none=True))
    if view.horizon_cut + view.bonnet_cut >= 1:
        raise RoadeyeError(
            f"lanes.prepare: horizon_cut={view.horizon_cut} and bonnet_cut={view.bonnet_cut} "
            "leave no rows. Lower them until their sum is under 1."
        )
    return view
