"""The lane training dataset: augmented frames with their targets."""

from functools import partial

import numpy as np

from roadeye.data.formats.images import get_size
from roadeye.data.shards import Shard
from roadeye.tasks.lanes.data.augmentation import (
    jitter_colour,
    jitter_lighting,
    paste_occlusions,
    sample_similarity_transform,
    sample_vehicle_transform,
    warp_example,
)
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.data.targets import draw_segmentation_mask, encode_lanes
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.params import LaneTrainParams


class LaneDataset:
    """A `TrainingDataset` with one example per frame of `shard`."""

    def __init__(self, shard: Shard, view: LaneView, params: LaneTrainParams) -> None:
        self._shard, self._view, self._params = shard, view, params
        self._max_lane_count = max(1, *(frame.positives for frame in shard.frames))

    def __len__(self) -> int:
        return len(self._shard)

    def load_example(self, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return (H, W, 3) uint8 "pixels", (T, 77) "targets" and the class mask "segments"."""
        pixels = self._shard.read_array(index, "pixels")
        truth = LaneTruth.decode(self._shard.read_truth(index))
        lanes = [
            self._view.convert_from_source(lane, truth.size)
            for lane in truth.lanes
            if len(lane) > 1
        ]
        if self._params.augment:
            pixels, lanes = self._augment_example(pixels, lanes, rng)
        stride = self._params.segmentation_stride
        mask_size = (self._view.width_px // stride, self._view.height_px // stride)
        return {
            "pixels": pixels,
            "targets": encode_lanes(lanes, self._max_lane_count),
            "segments": draw_segmentation_mask(lanes, mask_size),
        }

    def _augment_example(
        self, rgb: np.ndarray, lanes: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        rgb = jitter_colour(rgb, rng)
        if self._params.augmentation == "road":
            rgb = jitter_lighting(rgb, rng)
            rgb = paste_occlusions(rgb, partial(self._sample_frame, rng), rng)
            matrix = sample_vehicle_transform(get_size(rgb), rng)
        else:
            matrix = sample_similarity_transform(get_size(rgb), rng)
        return warp_example(rgb, lanes, matrix, flip=rng.random() < 0.5)

    def _sample_frame(self, rng: np.random.Generator) -> np.ndarray:
        return self._shard.read_array(int(rng.integers(len(self))), "pixels")
