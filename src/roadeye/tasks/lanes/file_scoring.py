"""Scoring predicted lane files against labels, whichever tool wrote them."""

from pathlib import Path

import numpy as np

from roadeye.core.console import print_warning
from roadeye.core.errors import FileError
from roadeye.core.metrics import Counts, Metrics, sum_counts
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.culane import LINES_SUFFIX, read_lines
from roadeye.data.formats.directories import is_image, list_files, normalise_relative_path
from roadeye.data.formats.images import Size, check_size, get_size, read_image
from roadeye.data.formats.text import read_text
from roadeye.data.formats.tusimple import TusimpleFrame, parse_tusimple, sample_lanes
from roadeye.data.layouts.image_index import ImageIndex
from roadeye.tasks.lanes.data.labels import check_lanes_fit_frame
from roadeye.tasks.lanes.metrics.culane import (
    CULANE_SIZE,
    compute_culane_metrics,
    count_culane_matches,
)
from roadeye.tasks.lanes.metrics.tusimple import compute_tusimple_metrics, count_tusimple_errors

# Over a data set, the lowest lane point is near the frame's bottom row.
_MIN_LOWEST_ROW_FRACTION, _MAX_LOWEST_ROW_FRACTION = 0.75, 1.05
_MAX_OUTSIDE_FRACTION = 0.25

type _Lanes = list[np.ndarray]


def score_tusimple(truth_file: Path, predicted_file: Path) -> Metrics:
    """Return TuSimple's metrics over the frames of `truth_file`, which must all be predicted."""
    truths = _read_frames_by_image(truth_file, require_rows=True)
    predictions = _read_frames_by_image(predicted_file, require_rows=False)
    counts = []
    for image, truth in truths.items():
        if image not in predictions:
            raise FileError(predicted_file, f"no line for {image}", "Predict every labelled frame")
        rows, prediction = np.array(truth.h_samples), predictions[image]
        if prediction.h_samples and prediction.h_samples != truth.h_samples:
            predicted_xs = sample_lanes(prediction.get_polylines(), rows, np.iinfo(np.int32).max)
        elif all(len(lane) == len(rows) for lane in prediction.lanes):
            predicted_xs = np.reshape(prediction.lanes, (-1, len(rows)))
        else:
            fault = f"a lane of {image} does not have the truth's {len(rows)} rows"
            raise FileError(predicted_file, fault, "Write -2 where a lane is absent")
        labelled_xs = np.reshape(truth.lanes, (-1, len(rows)))
        counts.append(count_tusimple_errors(predicted_xs, labelled_xs, rows, prediction.run_time))
    return compute_tusimple_metrics(sum_counts(counts)) | {"frames": len(counts)}


def _read_frames_by_image(path: Path, *, require_rows: bool) -> dict[str, TusimpleFrame]:
    frames: dict[str, TusimpleFrame] = {}
    for frame in parse_tusimple(read_text(path), path, require_rows=require_rows):
        if frames.setdefault(normalise_relative_path(frame.raw_file), frame) != frame:
            raise FileError(path, f"two different lines for {frame.raw_file}", "Keep one")
    if not frames:
        raise FileError(path, "no frames", "Give a file with one JSON object per line")
    return frames


def score_culane(truth_directory: Path, predicted_directory: Path, size: Size | None) -> Metrics:
    """Return CULane's metrics for frames of (width, height) `size` in pixels.

    If `size` is None, it is that of the images beside the truth, or else CULane's own. As in the
    official evaluator, a missing file is a frame with no lanes; such files are counted and named.
    """
    truths, predictions = _read_lane_files(truth_directory), _read_lane_files(predicted_directory)
    if truths.keys().isdisjoint(predictions):
        fault = f"no file has the same relative path as one in {truth_directory}"
        raise FileError(predicted_directory, fault, "Give the directory with the same layout")
    frame_size = _resolve_frame_size(truth_directory, truths, size)
    for name, lanes in truths.items():
        check_lanes_fit_frame(lanes, frame_size, truth_directory / name)
    _warn_if_scales_differ(truths, predictions, predicted_directory)
    missing_predictions = sorted(truths.keys() - predictions.keys())
    missing_truths = sorted(predictions.keys() - truths.keys())
    _warn_of_missing_files(predicted_directory, missing_predictions, "labelled lanes are missed")
    _warn_of_missing_files(truth_directory, missing_truths, "predicted lanes are false")

    def count_matches(name: str) -> Counts:
        return count_culane_matches(truths.get(name, []), predictions.get(name, []), frame_size)

    names = sorted(truths | predictions)
    return compute_culane_metrics(sum_counts(map_in_threads(count_matches, names))) | {
        "frames": len(names),
        "missing_predictions": len(missing_predictions),
        "missing_truths": len(missing_truths),
        "size": "{}x{}".format(*frame_size),
    }


def _read_lane_files(directory: Path) -> dict[str, _Lanes]:
    names = [name for name in list_files(directory) if name.endswith(LINES_SUFFIX)]
    if not names:
        raise FileError(directory, f"no {LINES_SUFFIX} files", "Check the path")
    return {name: read_lines(directory / name) for name in names}


def _resolve_frame_size(directory: Path, truths: dict[str, _Lanes], size: Size | None) -> Size:
    """Return the frame size. Only an image is proof of it; lane coordinates are evidence."""
    if size:
        check_size(size, "--size")
    index = ImageIndex(filter(is_image, list_files(directory)))
    images = (image for name in truths for image in index.find_by_stem(name[: -len(LINES_SUFFIX)]))
    if image := next(images, None):
        image_size = get_size(read_image(directory / image, colour=False))
        if size and size != image_size:
            fault = "is {}x{}, but --size is {}x{}".format(*image_size, *size)
            raise FileError(directory / image, fault, "Correct --size, or omit it")
        return image_size

    width, height = frame_size = size or CULANE_SIZE
    points = _concatenate_points(truths)
    if not len(points):
        return frame_size
    highest_x, lowest_row = points.max(axis=0)
    is_too_small = (
        lowest_row > _MAX_LOWEST_ROW_FRACTION * height
        or np.mean(points[:, 0] > width) > _MAX_OUTSIDE_FRACTION
    )
    fault = f"the lanes reach x={highest_x:.0f} and y={lowest_row:.0f} in a {width}x{height} frame"
    remedy = "Give the frames' size with --size WxH"
    if is_too_small:
        raise FileError(directory, fault, remedy)
    if lowest_row < _MIN_LOWEST_ROW_FRACTION * height and not size:
        print_warning(f"{directory}: {fault}, which is the default. {remedy}.")
    return frame_size


def _concatenate_points(lanes_by_file: dict[str, _Lanes]) -> np.ndarray:
    lanes = [lane for file_lanes in lanes_by_file.values() for lane in file_lanes]
    return np.concatenate([np.empty((0, 2)), *lanes])


def _warn_if_scales_differ(
    truths: dict[str, _Lanes], predictions: dict[str, _Lanes], predicted_directory: Path
) -> None:
    labelled_row, predicted_row = (
        _concatenate_points(lanes)[:, 1].max(initial=0) for lanes in (truths, predictions)
    )
    lower_row, higher_row = sorted([labelled_row, predicted_row])
    if 0 < lower_row < _MIN_LOWEST_ROW_FRACTION * higher_row:
        print_warning(
            f"{predicted_directory}: the lanes end at y={predicted_row:.0f}, but the labelled ones "
            f"at y={labelled_row:.0f}. Check that both are in pixels of the same frame size."
        )


def _warn_of_missing_files(directory: Path, names: list[str], consequence: str) -> None:
    if names:
        print_warning(
            f"{directory}: {len(names)} files are missing, so those frames' {consequence}. "
            f"The first is {names[0]}."
        )
