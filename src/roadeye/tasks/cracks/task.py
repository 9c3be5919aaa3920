"""The sealed-crack task. Imports are local to the methods, to reduce the start-up time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from roadeye.core.metrics import Counts, Metrics
from roadeye.data.formats.images import Size
from roadeye.engines.base import Engine
from roadeye.tasks.base import Calibration, Task
from roadeye.tasks.cracks.data.preprocessing import preprocess_image
from roadeye.tasks.cracks.params import (
    MIN_MATCH_FRACTION,
    CrackModelParams,
    CrackParams,
    CrackPreprocessing,
    CrackThresholds,
)
from roadeye.tasks.cracks.postprocessing import CrackPrediction, filter_components, threshold_logits
from roadeye.tasks.cracks.tiling import compute_tiled_logits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from torch import nn

    from roadeye.data.labels import Label
    from roadeye.data.samples import Sample
    from roadeye.data.shards import Shard
    from roadeye.training.components import Network, TrainingDataset


class CrackTask(
    Task[CrackParams, CrackModelParams, CrackPreprocessing, CrackThresholds, CrackPrediction]
):
    """Binary segmentation of grey frames. A truth is a PNG of class indices."""

    name = "cracks"
    title = "Sealed cracks"
    default_label = "sealed crack"
    colour = False
    label_formats = ("mask", "labelme", "coco", "yolo")
    headline_metrics = ("f1", "iou", "miou", "false_cracks", "missed_cracks", "length_error")
    metrics_description = (
        "Pixels are pooled over whole frames, with no tolerance. A predicted crack is false if "
        f"under {MIN_MATCH_FRACTION:.0%} of it lies on labelled crack; a labelled crack is missed "
        f"if under {MIN_MATCH_FRACTION:.0%} of it is predicted. Length error compares the total "
        "centre-line lengths; frame length error adds up each frame's absolute difference."
    )
    model_type = CrackModelParams
    preprocessing_type = CrackPreprocessing
    thresholds_type = CrackThresholds

    @override
    def read_label_names(self, root: Path, sample: Sample) -> list[str]:
        from roadeye.tasks.cracks.data.preparation import read_label_names

        return read_label_names(root, sample)

    @override
    def choose_default_labels(self, names_by_file: list[list[str]]) -> list[str]:
        from roadeye.tasks.cracks.data.preparation import choose_default_labels

        return choose_default_labels(names_by_file)

    @override
    def read_label(
        self, root: Path, sample: Sample, image_size: Size, params: CrackParams
    ) -> Label:
        from roadeye.tasks.cracks.data.preparation import read_label

        return read_label(root, sample, image_size, params.data)

    @override
    def fit_preprocessing(self, params: CrackParams, truths: Iterable[bytes]) -> CrackPreprocessing:
        from roadeye.tasks.cracks.data.preparation import fit_preprocessing

        return fit_preprocessing(params.prepare, truths)

    @override
    def pack_example(
        self, image: np.ndarray, truth: bytes, preprocessing: CrackPreprocessing
    ) -> dict[str, np.ndarray]:
        from roadeye.tasks.cracks.data.preparation import pack_example

        return pack_example(image, truth, preprocessing)

    @override
    def build_network(self, model: CrackModelParams, preprocessing: CrackPreprocessing) -> Network:
        from roadeye.tasks.cracks.models.factory import build_segmenter

        return build_segmenter(model, len(preprocessing.channels))

    @override
    def build_dataset(
        self, shard: Shard, preprocessing: CrackPreprocessing, params: CrackParams
    ) -> TrainingDataset:
        from roadeye.tasks.cracks.data.crops import CrackCropDataset

        return CrackCropDataset(shard, preprocessing, params.train)

    @override
    def build_objective(self, network: Network, params: CrackParams) -> nn.Module:
        from roadeye.tasks.cracks.models.objective import CrackObjective

        return CrackObjective(network, params.train)

    @override
    def score_network(
        self, engine: Engine, shard: Shard, preprocessing: CrackPreprocessing
    ) -> Metrics:
        from roadeye.tasks.cracks.validation import compute_validation_metrics

        return compute_validation_metrics(engine, shard)

    @override
    def calibrate_thresholds(
        self, engine: Engine, shard: Shard, preprocessing: CrackPreprocessing, params: CrackParams
    ) -> Calibration[CrackThresholds]:
        from roadeye.tasks.cracks.calibration import calibrate_thresholds

        return calibrate_thresholds(engine, shard, params.calibrate)

    @override
    def preprocess_image(self, image: np.ndarray, preprocessing: CrackPreprocessing) -> np.ndarray:
        return preprocess_image(image, preprocessing)

    @override
    def compute_logits(self, engine: Engine, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return compute_tiled_logits(engine, inputs)

    @override
    def postprocess_logits(
        self,
        logits: np.ndarray,
        size: Size,
        preprocessing: CrackPreprocessing,
        thresholds: CrackThresholds,
    ) -> CrackPrediction:
        return filter_components(threshold_logits(logits, thresholds.threshold, size), thresholds)

    @override
    def count_errors(self, prediction: CrackPrediction, truth: bytes) -> Counts:
        from roadeye.tasks.cracks.metrics import count_errors

        return count_errors(prediction, truth)

    @override
    def compute_metrics(self, sums: Counts) -> Metrics:
        from roadeye.tasks.cracks.metrics import compute_metrics

        return compute_metrics(sums)

    @override
    def compute_frame_score(self, counts: Counts) -> float | None:
        from roadeye.tasks.cracks.metrics import compute_frame_score

        return compute_frame_score(counts)

    @override
    def draw_errors(self, rgb: np.ndarray, prediction: CrackPrediction, truth: bytes) -> np.ndarray:
        from roadeye.tasks.cracks.visualization import draw_errors

        return draw_errors(rgb, prediction, truth)

    @override
    def plot_calibration(self, axes: Axes, calibration: Calibration[CrackThresholds]) -> None:
        from roadeye.tasks.cracks.visualization import plot_calibration

        plot_calibration(axes, calibration)
