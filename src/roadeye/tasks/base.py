"""The interface through which stages, experiments and prediction use a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from roadeye.core.metrics import Counts, Metrics
from roadeye.data.formats.images import Size
from roadeye.data.formats.labelme import Shape
from roadeye.engines.base import Engine
from roadeye.tasks.params import Preprocessing, TaskParams, Thresholds
from roadeye.training.params import EncoderParams

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from torch import nn

    from roadeye.data.labels import Label
    from roadeye.data.samples import Format, Sample
    from roadeye.data.shards import Shard
    from roadeye.training.components import Network, TrainingDataset


class Prediction(Protocol):
    """One frame's result, in source pixels."""

    @property
    def result(self) -> np.ndarray | list[np.ndarray]:
        """The mask, or the lanes, as plain arrays."""

    def encode_file(self, stem: str) -> tuple[str, bytes]:
        """Return the path relative to the output directory, and the file content."""

    def convert_to_shapes(self, label: str) -> list[Shape]:
        """Return the result as labelme shapes named `label`."""

    def overlay(self, rgb: np.ndarray) -> np.ndarray:
        """Return a copy of the (H, W, 3) uint8 frame with the result drawn on it."""


@dataclass(frozen=True)
class Calibration[ThresholdsT: Thresholds = Thresholds]:
    """The result of `Task.calibrate_thresholds`."""

    thresholds: ThresholdsT
    plot_data: dict[str, Any]
    """JSON-serialisable input of `Task.plot_calibration`."""


class Task[
    ParamsT: TaskParams = TaskParams,
    ModelT: EncoderParams = EncoderParams,
    PreprocessingT: Preprocessing = Preprocessing,
    ThresholdsT: Thresholds = Thresholds,
    PredictionT: Prediction = Prediction,
](ABC):
    """A stateless description of one model type.

    An image is (H, W, 3) RGB if `colour`, else (H, W) grey, in uint8. A `truth` is the task's own
    encoding of one frame's label. Implementations import torch only in the `build_*` methods.
    """

    name: str
    title: str
    default_label: str
    """The class name for labelme output if the training labels have none."""
    colour: bool
    label_formats: tuple[Format, ...]
    headline_metrics: tuple[str, ...]
    metrics_description: str
    model_type: type[ModelT]
    preprocessing_type: type[PreprocessingT]
    thresholds_type: type[ThresholdsT]

    @abstractmethod
    def read_label_names(self, root: Path, sample: Sample) -> list[str]:
        """Return the class names in the label file of `sample`, whose paths are under `root`."""

    @abstractmethod
    def choose_default_labels(self, names_by_file: list[list[str]]) -> list[str]:
        """Return the class names to learn when `data.labels` is empty."""

    @abstractmethod
    def read_label(self, root: Path, sample: Sample, image_size: Size, params: ParamsT) -> Label:
        """Read the label of `sample`, whose image is `image_size` (width, height) pixels."""

    @abstractmethod
    def fit_preprocessing(self, params: ParamsT, truths: Iterable[bytes]) -> PreprocessingT:
        """Resolve the null values of `params.prepare` from the training labels."""

    @abstractmethod
    def pack_example(
        self, image: np.ndarray, truth: bytes, preprocessing: PreprocessingT
    ) -> dict[str, np.ndarray]:
        """Return one frame's shard record. Its "pixels" are `preprocess_image`'s output."""

    @abstractmethod
    def build_network(self, model: ModelT, preprocessing: PreprocessingT) -> Network:
        """Build the network with random weights."""

    @abstractmethod
    def build_dataset(
        self, shard: Shard, preprocessing: PreprocessingT, params: ParamsT
    ) -> TrainingDataset:
        """Build the training examples of `shard`."""

    @abstractmethod
    def build_objective(self, network: Network, params: ParamsT) -> nn.Module:
        """Build the module that maps a batch to named scalar losses."""

    @abstractmethod
    def score_network(self, engine: Engine, shard: Shard, preprocessing: PreprocessingT) -> Metrics:
        """Return the validation metrics before calibration. A higher "score" is better."""

    @abstractmethod
    def calibrate_thresholds(
        self, engine: Engine, shard: Shard, preprocessing: PreprocessingT, params: ParamsT
    ) -> Calibration[ThresholdsT]:
        """Choose the thresholds that `params.calibrate` leaves null, on the frames of `shard`."""

    @abstractmethod
    def preprocess_image(self, image: np.ndarray, preprocessing: PreprocessingT) -> np.ndarray:
        """Return the (h, w, C) uint8 network input for a source image."""

    @abstractmethod
    def compute_logits(self, engine: Engine, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the float32 network output for each (h, w, C) input, in order."""

    @abstractmethod
    def postprocess_logits(
        self, logits: np.ndarray, size: Size, preprocessing: PreprocessingT, thresholds: ThresholdsT
    ) -> PredictionT:
        """Convert one network output to the result for a source image of `size` pixels."""

    @abstractmethod
    def count_errors(self, prediction: PredictionT, truth: bytes) -> Counts:
        """Return one frame's counts, which add up over frames."""

    @abstractmethod
    def compute_metrics(self, sums: Counts) -> Metrics:
        """Reduce summed counts to metrics. "score" ranks models."""

    @abstractmethod
    def compute_frame_score(self, counts: Counts) -> float | None:
        """Return one frame's score in [0, 1], or None if label and prediction are both empty."""

    @abstractmethod
    def draw_errors(self, rgb: np.ndarray, prediction: PredictionT, truth: bytes) -> np.ndarray:
        """Return a copy of the (H, W, 3) frame with hits, misses and false positives coloured."""

    @abstractmethod
    def plot_calibration(self, axes: Axes, calibration: Calibration[ThresholdsT]) -> None:
        """Plot the candidates and the chosen thresholds on `axes`."""
