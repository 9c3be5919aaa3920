"""The lane task. Imports are local to the methods, to reduce the start-up time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from roadeye.core.metrics import Counts, Metrics
from roadeye.data.formats.images import Size
from roadeye.engines.base import Engine, run_in_batches
from roadeye.tasks.base import Calibration, Task
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.decoding import decode_lanes
from roadeye.tasks.lanes.params import LaneModelParams, LaneParams, LaneThresholds
from roadeye.tasks.lanes.postprocessing import LanePrediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from torch import nn

    from roadeye.data.labels import Label
    from roadeye.data.samples import Sample
    from roadeye.data.shards import Shard
    from roadeye.training.components import Network, TrainingDataset


class LaneTask(Task[LaneParams, LaneModelParams, LaneView, LaneThresholds, LanePrediction]):
    """Lane detection in RGB frames. A truth is an encoded `LaneTruth`."""

    name = "lanes"
    title = "Lanes"
    default_label = "lane"
    colour = True
    label_formats = ("tusimple", "culane", "labelme")
    headline_metrics = ("score", "accuracy", "fp", "fn", "f1_50", "mf1")
    metrics_description = (
        "Accuracy, FP and FN are TuSimple's, without its run-time rule. The F1 figures are "
        "CULane's, at the IoU in their names; mF1 is their mean from 0.5 to 0.95. "
        "The score is accuracy - (FP + FN) / 4."
    )
    model_type = LaneModelParams
    preprocessing_type = LaneView
    thresholds_type = LaneThresholds

    @override
    def read_label_names(self, root: Path, sample: Sample) -> list[str]:
        from roadeye.tasks.lanes.data.preparation import read_label_names

        return read_label_names(root, sample)

    @override
    def choose_default_labels(self, names_by_file: list[list[str]]) -> list[str]:
        from roadeye.tasks.lanes.data.preparation import choose_default_labels

        return choose_default_labels(names_by_file)

    @override
    def read_label(self, root: Path, sample: Sample, image_size: Size, params: LaneParams) -> Label:
        from roadeye.tasks.lanes.data.preparation import read_label

        return read_label(root, sample, image_size, params.data)

    @override
    def fit_preprocessing(self, params: LaneParams, truths: Iterable[bytes]) -> LaneView:
        from roadeye.tasks.lanes.data.preparation import fit_preprocessing

        return fit_preprocessing(params.prepare, truths)

    @override
    def pack_example(
        self, image: np.ndarray, truth: bytes, preprocessing: LaneView
    ) -> dict[str, np.ndarray]:
        return {"pixels": preprocessing.preprocess_image(image)}

    @override
    def build_network(self, model: LaneModelParams, preprocessing: LaneView) -> Network:
        from roadeye.tasks.lanes.models.clrnet import Clrnet

        return Clrnet(model)

    @override
    def build_dataset(
        self, shard: Shard, preprocessing: LaneView, params: LaneParams
    ) -> TrainingDataset:
        from roadeye.tasks.lanes.data.dataset import LaneDataset

        return LaneDataset(shard, preprocessing, params.train)

    @override
    def build_objective(self, network: Network, params: LaneParams) -> nn.Module:
        from roadeye.tasks.lanes.models.objective import LaneObjective

        return LaneObjective(network, params.train)

    @override
    def score_network(self, engine: Engine, shard: Shard, preprocessing: LaneView) -> Metrics:
        from roadeye.tasks.lanes.validation import compute_validation_metrics

        return compute_validation_metrics(engine, shard, preprocessing)

    @override
    def calibrate_thresholds(
        self, engine: Engine, shard: Shard, preprocessing: LaneView, params: LaneParams
    ) -> Calibration[LaneThresholds]:
        from roadeye.tasks.lanes.calibration import calibrate_thresholds

        return calibrate_thresholds(engine, shard, preprocessing, params.calibrate)

    @override
    def preprocess_image(self, image: np.ndarray, preprocessing: LaneView) -> np.ndarray:
        return preprocessing.preprocess_image(image)

    @override
    def compute_logits(self, engine: Engine, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return run_in_batches(engine, inputs)

    @override
    def postprocess_logits(
        self, logits: np.ndarray, size: Size, preprocessing: LaneView, thresholds: LaneThresholds
    ) -> LanePrediction:
        return LanePrediction(*decode_lanes(logits, preprocessing, size, thresholds))

    @override
    def count_errors(self, prediction: LanePrediction, truth: bytes) -> Counts:
        from roadeye.tasks.lanes.metrics.combined import count_errors

        return count_errors(prediction, truth)

    @override
    def compute_metrics(self, sums: Counts) -> Metrics:
        from roadeye.tasks.lanes.metrics.combined import compute_metrics

        return compute_metrics(sums)

    @override
    def compute_frame_score(self, counts: Counts) -> float | None:
        from roadeye.tasks.lanes.metrics.combined import compute_frame_score

        return compute_frame_score(counts)

    @override
    def draw_errors(self, rgb: np.ndarray, prediction: LanePrediction, truth: bytes) -> np.ndarray:
        from roadeye.tasks.lanes.visualization import draw_errors

        return draw_errors(rgb, prediction, truth)

    @override
    def plot_calibration(self, axes: Axes, calibration: Calibration[LaneThresholds]) -> None:
        from roadeye.tasks.lanes.visualization import plot_calibration

        plot_calibration(axes, calibration)
