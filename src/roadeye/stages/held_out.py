"""Scoring a model on held-out frames, from their source files, through `Model.predict`."""

import statistics
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadeye.core.console import track_progress
from roadeye.core.errors import FileError
from roadeye.core.files import compute_hash
from roadeye.core.metrics import Counts
from roadeye.data.formats.images import decode_image, shrink_image
from roadeye.data.identity import compute_pixel_hash
from roadeye.data.samples import read_sample_image
from roadeye.data.shards import Shard
from roadeye.inference.model import Model

_MAX_IMAGE_SIDE_PX = 640


@dataclass(frozen=True)
class HeldOutSplit:
    """The frames of `shard`, whose image files are under `raw_directory`."""

    raw_directory: Path
    shard: Shard

    def read_image(self, index: int, *, colour: bool) -> np.ndarray:
        """Decode the source file of frame `index`, whose pixels must be as in `prepare`."""
        frame = self.shard.frames[index]
        content = read_sample_image(self.raw_directory, frame.image)
        if compute_hash(content) != frame.image_hash:
            grey = decode_image(content, frame.image, colour=False)
            if compute_pixel_hash(grey) != frame.pixel_hash:
                path = self.raw_directory / frame.image
                raise FileError(path, "changed since `prepare`", "Run `dvc repro`")
        return decode_image(content, frame.image, colour=colour)

    def count_errors(self, model: Model, indices: Sequence[int] | None = None) -> list[Counts]:
        """Return the task's counts for each frame in `indices`, or for every frame."""

        def count_frame_errors(index: int) -> Counts:
            prediction = model.predict(self.read_image(index, colour=model.task.colour))
            return model.task.count_errors(prediction, self.shard.read_truth(index))

        indices = range(len(self.shard)) if indices is None else indices
        counts = model.map_items(count_frame_errors, indices)
        return list(track_progress(counts, "Scoring", len(indices)))

    def draw_errors(self, model: Model, index: int) -> np.ndarray:
        """Return frame `index` as RGB, at most 640 px on a side, with the model's errors drawn."""
        prediction = model.predict(self.read_image(index, colour=model.task.colour))
        rgb, truth = self.read_image(index, colour=True), self.shard.read_truth(index)
        return shrink_image(model.task.draw_errors(rgb, prediction, truth), _MAX_IMAGE_SIDE_PX)


def measure_latency_ms(call: Callable[[], object], repeats: int = 5) -> float:
    """Return the median duration of `repeats` calls, after one warm-up call."""
    seconds = timeit.repeat(call, number=1, repeat=repeats + 1)
    return round(1000 * statistics.median(seconds[1:]), 1)
