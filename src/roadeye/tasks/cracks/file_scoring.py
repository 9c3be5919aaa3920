"""Scoring a directory of predicted masks against one of labels, whichever tool wrote them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadeye.core.console import print_warning
from roadeye.core.errors import FileError, RoadeyeError, format_bullet_list
from roadeye.core.metrics import Counts, Metrics, sum_counts
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.directories import is_image, list_files, remove_suffix
from roadeye.data.formats.images import get_size
from roadeye.data.formats.masks import ClassMap, has_unreliable_palette_indices, read_mask
from roadeye.data.labels import (
    are_binary_masks,
    assign_label_roles,
    exclude_labels,
    has_colour_labels,
    list_distinct_labels,
)
from roadeye.data.layouts.image_index import ImageIndex
from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.data.labels import CRACK, IGNORED, build_truth, check_crack_fraction
from roadeye.tasks.cracks.data.preparation import choose_default_labels
from roadeye.tasks.cracks.metrics import LabelledFrame, compute_crack_metrics
from roadeye.tasks.cracks.params import CrackDataParams


@dataclass(frozen=True)
class _MaskSet:
    """Mask files whose palettes are interpreted together, as `prepare` does for a data set."""

    paths: list[Path]
    palette_by_colour: bool

    def read_classes(self, path: Path) -> ClassMap:
        return read_mask(path, palette_by_colour=self.palette_by_colour)

    def read_names_by_file(self) -> list[list[str]]:
        return [classes.names for classes in map_in_threads(self.read_classes, self.paths)]


def score_masks(truth_directory: Path, predicted_directory: Path, data: CrackDataParams) -> Metrics:
    """Return the crack metrics over all truth masks, whose classes `data` gives their roles."""
    truths, predictions = (
        _MaskSet(paths, has_colour_labels(data) or has_unreliable_palette_indices(paths))
        for paths in _pair_masks(truth_directory, predicted_directory)
    )
    truth_data = assign_label_roles(
        truths.read_names_by_file(), data, choose_default_labels, truth_directory
    )
    predicted_data = _assign_predicted_roles(
        predictions.read_names_by_file(), truth_data, predicted_directory
    )

    def count_errors(paths: tuple[Path, Path]) -> Counts:
        truth_path, predicted_path = paths
        truth = build_truth(truths.read_classes(truth_path), truth_data)
        check_crack_fraction(truth, truth_path)
        mask = build_truth(predictions.read_classes(predicted_path), predicted_data) == CRACK
        if truth.shape != mask.shape:
            fault = "is {}x{}, but its truth is {}x{}".format(*get_size(mask), *get_size(truth))
            raise FileError(predicted_path, fault, "Write masks at the source size")
        counts = LabelledFrame(truth).count_errors(find_components(mask))
        return {**counts, "ignored_px": int(np.count_nonzero(truth == IGNORED))}

    pairs = zip(truths.paths, predictions.paths, strict=True)
    sums = sum_counts(map_in_threads(count_errors, pairs))
    return compute_crack_metrics(sums) | {
        "frames": len(truths.paths),
        "ignored_px": sums["ignored_px"],
    }


def _assign_predicted_roles(
    names_by_file: list[list[str]], truth_data: CrackDataParams, directory: Path
) -> CrackDataParams:
    """Predictions either have one class of their own, or use the truth's class names."""
    names = list_distinct_labels(name for file_names in names_by_file for name in file_names)
    if are_binary_masks(names_by_file):
        return CrackDataParams(labels=names)
    truth_names = truth_data.labels + truth_data.other_labels + truth_data.ignore_labels
    has_crack_label = exclude_labels(names, truth_data.labels) != names
    if has_crack_label or not exclude_labels(names, truth_names):
        return truth_data
    if len(names) == 1:
        return CrackDataParams(labels=names)
    fault = f"its classes ({', '.join(names)}) include no crack label of the truth"
    raise FileError(directory, fault, "Write 0/255 masks, or use the truth's values")


def _pair_masks(truth_directory: Path, predicted_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the truth masks and, in the same order, their predictions."""
    truth_names, predicted_names = _list_masks(truth_directory), _list_masks(predicted_directory)
    index = ImageIndex(predicted_names)
    truth_by_prediction: dict[str, str] = {}
    unmatched_names = []
    for truth_name in truth_names:
        matches = index.find_by_stem(remove_suffix(truth_name))
        if not matches:
            unmatched_names.append(truth_name)
        elif len(matches) > 1:
            fault = f"{' and '.join(matches)} both match {truth_name}"
            raise FileError(predicted_directory, fault, "Remove one")
        elif (other_name := truth_by_prediction.setdefault(matches[0], truth_name)) != truth_name:
            fault = f"{other_name} and {truth_name} both match the prediction {matches[0]}"
            raise FileError(truth_directory, fault, "Remove one, or predict both")
    if unmatched_names:
        missing_list = format_bullet_list(truth_directory / name for name in unmatched_names)
        raise RoadeyeError(
            f"{predicted_directory} has no mask of the same name for:\n{missing_list}\n"
            "Predict these frames too, or score against a directory without them."
        )
    if unscored_count := len(predicted_names) - len(truth_by_prediction):
        print_warning(f"{unscored_count} predicted masks have no truth, and are not scored.")
    return (
        [truth_directory / name for name in truth_by_prediction.values()],
        [predicted_directory / name for name in truth_by_prediction],
    )


def _list_masks(directory: Path) -> list[str]:
    if not (names := list(filter(is_image, list_files(directory)))):
        raise FileError(directory, "no masks found", "Give a directory of mask images")
    return names
