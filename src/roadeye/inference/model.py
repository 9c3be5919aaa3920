"""A bundle opened for prediction: the one path from a frame to its result."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from roadeye.core.parallel import get_core_count, map_in_threads
from roadeye.data.formats.images import ImageLike, Size, convert_to_frame, get_size
from roadeye.data.formats.records import parse_record
from roadeye.engines.base import Engine
from roadeye.engines.openvino_engine import OpenVinoEngine, get_engine_files
from roadeye.inference.bundle import METADATA_FILE, WEIGHTS_FILE, Bundle, read_bundle
from roadeye.inference.margins import Region, clear_margins, compute_visible_region, find_size_ratio
from roadeye.inference.quality import FrameAssessment, assess_frame
from roadeye.tasks.cracks.params import Margins
from roadeye.tasks.registry import get_task

if TYPE_CHECKING:
    from roadeye.tasks.cracks.postprocessing import CrackPrediction
    from roadeye.training.components import Network

_NO_MARGINS = Margins()
_PROBE_SHAPE = (512, 512)
_MAX_FP16_ERROR = 0.02


class Model:
    """The preprocessing, network and thresholds of `bundle`, with the network run by `engine`.

    `load_model` builds one from a directory. Its methods are thread-safe.
    """

    def __init__(
        self,
        bundle: Bundle,
        engine: Engine,
        *,
        directory: Path = Path(),
        device: str = "cpu",
        precision: str | None = None,
        thread_count: int = 1,
    ) -> None:
        self.bundle, self.engine, self.directory, self.device = bundle, engine, directory, device
        self.precision = precision or bundle.precision
        """The precision that `engine` runs in: int8, bf16, fp16 or fp32."""
        self.thread_count = thread_count
        self.task = get_task(bundle.task)
        source = directory / METADATA_FILE
        self.preprocessing = parse_record(
            self.task.preprocessing_type, bundle.preprocessing, source
        )
        self.thresholds = parse_record(self.task.thresholds_type, bundle.thresholds, source)

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the bundle files that the engine reads."""
        return _get_required_files(self.bundle, self.device)

    def predict(self, image: ImageLike) -> Any:
        """Predict on a path, a Pillow image, or an (H, W) grey or (H, W, 3) RGB array.

        A crack model returns an object with `mask`, and a lane model one with `lanes` and `scores`.
        """
        frame = convert_to_frame(image, colour=self.task.colour)
        return self.postprocess_logits(self.predict_logits(frame), get_size(frame))

    def predict_logits(self, frame: np.ndarray) -> np.ndarray:
        """Return the float32 network output for a uint8 frame in the task's colour mode.

        For cracks that is (h, w) logits at the network's scale; for lanes, (192, 77).
        """
        pixels = self.task.preprocess_image(frame, self.preprocessing)
        return next(self.task.compute_logits(self.engine, [pixels]))

    def postprocess_logits(self, logits: np.ndarray, size: Size) -> Any:
        """Apply the bundle's thresholds and margins, for a frame of `size` (width, height)."""
        prediction = self.task.postprocess_logits(logits, size, self.preprocessing, self.thresholds)
        if self.bundle.ignore_px == _NO_MARGINS:
            return prediction
        return clear_margins(cast("CrackPrediction", prediction), self.get_visible_region(size))

    def get_visible_region(self, size: Size) -> Region:
        """Return the (rows, columns) of a frame of `size` that lie inside `ignore_px`.

        The margins scale with a frame that is a uniform resize of the training frames.
        """
        return compute_visible_region(size, self.bundle.ignore_px, self._find_size_ratio(size))

    def assess_frame(
        self, grey: np.ndarray, *, mm_per_px: float | None = None, region: Region | None = None
    ) -> FrameAssessment:
        """Judge whether a crack model can measure the (H, W) uint8 frame, as the camera took it.

        Only `region` is examined, by default all but the margins. If both `mm_per_px` and the
        bundle's scale are known, the frame is judged as if resampled to that scale, at any size.
        """
        size, statistics = get_size(grey), self.bundle.frame_statistics
        road = grey[region or self.get_visible_region(size)]
        if mm_per_px and self.bundle.mm_per_px:
            return assess_frame(road, statistics, zoom=mm_per_px / self.bundle.mm_per_px)
        assessment = assess_frame(road, statistics, size=size)
        if assessment.fault and (ratio := self._find_size_ratio(size)) > 1:
            # The same view at a higher resolution has wider edges, without being blurred.
            return assess_frame(road, statistics, size=size, zoom=1 / ratio)
        return assessment

    def _find_size_ratio(self, size: Size) -> float:
        statistics = self.bundle.frame_statistics
        return find_size_ratio(size, statistics.sizes if statistics else [])

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, on enough threads to keep the engine busy."""
        return map_in_threads(function, items, self.thread_count)


def load_model(
    directory: Path, device: str = "cpu", *, streaming: bool = False, thread_count: int = 0
) -> Model:
    """Open the bundle in `directory`: with OpenVINO on "cpu", and with torch on other devices.

    `streaming` gives each core its own frame, which raises the throughput and the latency.
    `thread_count` sets the number of concurrent frames instead.
    """
    bundle = read_bundle(directory)
    bundle.check_files(directory, _get_required_files(bundle, device))
    thread_count = thread_count or (get_core_count() if streaming else 1)
    engine: Engine
    precision: str
    if device == "cpu":
        precision = bundle.precision
        engine = OpenVinoEngine(directory, bundle.precision, thread_count)
    else:
        engine, precision = _open_torch_engine(bundle, directory, device)
    return Model(
        bundle,
        engine,
        directory=directory,
        device=device,
        precision=precision,
        thread_count=thread_count,
    )


def load_network(bundle: Bundle, directory: Path) -> Network:
    """Build the torch network of `bundle`, on the CPU, with the weights in `directory`."""
    from safetensors.torch import load_file

    task, source = get_task(bundle.task), directory / METADATA_FILE
    network = task.build_network(
        parse_record(task.model_type, bundle.model, source),
        parse_record(task.preprocessing_type, bundle.preprocessing, source),
    )
    network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    return network


def _get_required_files(bundle: Bundle, device: str) -> tuple[str, ...]:
    return get_engine_files(bundle.precision) if device == "cpu" else (WEIGHTS_FILE,)


def _open_torch_engine(bundle: Bundle, directory: Path, device_name: str) -> tuple[Engine, str]:
    """Return the engine and its precision: fp16 if that reproduces fp32 on a probe, else fp32."""
    import torch

    from roadeye.engines.devices import select_device
    from roadeye.engines.torch_engine import CudaGraphEngine, TorchEngine

    device = select_device(device_name)
    network = load_network(bundle, directory)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    engine, precision = TorchEngine(network), "fp32"
    half_engine = TorchEngine(network, torch.float16)
    if device.type != "cpu" and check_agreement(bundle, half_engine, engine):
        engine, precision = half_engine, "fp16"
    return CudaGraphEngine(engine) if device.type == "cuda" else engine, precision


def check_agreement(bundle: Bundle, engine: Engine, reference: Engine) -> bool:
    """Return whether `engine` reproduces `reference` on a fixed noise image.

    Its outputs must be finite, and 99% of them within 2% of the reference's mean magnitude.
    """
    noise = np.random.default_rng(0).integers(64, 192, _PROBE_SHAPE, np.uint8)
    probe = convert_to_frame(noise, colour=get_task(bundle.task).colour)
    actual, expected = (Model(bundle, each).predict_logits(probe) for each in (engine, reference))
    if not np.isfinite(actual).all():
        return False
    error = np.quantile(np.abs(actual - expected), 0.99)
    return bool(error <= _MAX_FP16_ERROR * np.abs(expected).mean())
