"""The crack training dataset: random augmented crops, with cracks oversampled."""

import math

import cv2
import numpy as np

from roadeye.data.shards import Shard
from roadeye.tasks.cracks.data.augmentation import (
    Crop,
    jitter_exposure_and_gamma,
    paste_cracks,
    sample_linear_transform,
)
from roadeye.tasks.cracks.data.preparation import FULL_CRACK, IGNORED_TARGET
from roadeye.tasks.cracks.params import CrackPreprocessing, CrackTrainParams

_MAX_CENTRE_OFFSET = 0.4  # From the sampled crack pixel, as a fraction of `crop_px`.
_INTERPOLATION_MARGIN_PX = 2


class CrackCropDataset:
    """A `TrainingDataset` whose length is the area of `shard` divided by the area of a crop."""

    def __init__(
        self, shard: Shard, preprocessing: CrackPreprocessing, params: CrackTrainParams
    ) -> None:
        self._shard, self._channels, self._params = shard, preprocessing.channels, params
        # Sample frames in proportion to `positives ** 0.25`, to limit oversampling of frames with
        # a large crack area.
        weights = np.array([frame.positives for frame in shard.frames]) ** 0.25
        self._frame_probabilities = weights / weights.sum()
        area_px = sum(shard.read_array(index, "target").size for index in range(len(shard)))
        self._crop_count = math.ceil(area_px / params.crop_px**2)

    def __len__(self) -> int:
        return self._crop_count

    def load_example(self, index: int, rng: np.random.Generator) -> Crop:
        """Return a random crop of side `crop_px`. It depends on `rng` only, not on `index`."""
        crop = self._sample_crop(rng)
        if self._params.augment and rng.random() < self._params.paste_share:
            crop = paste_cracks(self._sample_crop(rng), crop)
        return crop

    def _sample_crop(self, rng: np.random.Generator) -> Crop:
        frame_index, centre = self._sample_position(rng)
        side_px = self._params.crop_px
        linear = sample_linear_transform(rng) if self._params.augment else np.eye(2)
        frame_target = self._shard.read_array(frame_index, "target")
        window, matrix = _locate_crop(frame_target.shape, centre, linear, side_px)

        def warp_window(image: np.ndarray) -> np.ndarray:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            size = (side_px, side_px)
            return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

        frame_pixels = self._shard.read_array(frame_index, "pixels")
        pixels = warp_window(frame_pixels[window]).reshape(side_px, side_px, -1)
        if self._params.augment:
            pixels = jitter_exposure_and_gamma(pixels, self._channels, rng)
        is_scored = frame_target[window] != IGNORED_TARGET
        return {
            "pixels": pixels,
            "target": warp_window(frame_target[window] * is_scored) / np.float32(FULL_CRACK),
            # The weight is 0 wherever the interpolation reads an ignored pixel.
            "weight": (warp_window(is_scored * np.uint8(255)) == 255).astype(np.float32),
        }

    def _sample_position(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return a frame index and an (x, y), near a crack with probability `crack_share`."""
        if rng.random() < self._params.crack_share:
            frame_index = int(rng.choice(len(self._shard), p=self._frame_probabilities))
            if len(crack_points := self._shard.read_array(frame_index, "centres")):
                crack_point = rng.choice(crack_points)
                offset = rng.uniform(-_MAX_CENTRE_OFFSET, _MAX_CENTRE_OFFSET, 2)
                return frame_index, crack_point + offset * self._params.crop_px
        frame_index = int(rng.integers(len(self._shard)))
        frame_size = self._shard.read_array(frame_index, "target").shape[::-1]
        return frame_index, rng.random(2) * frame_size


def _locate_crop(
    frame_shape: tuple[int, ...], centre: np.ndarray, linear: np.ndarray, side_px: int
) -> tuple[tuple[slice, slice], np.ndarray]:
    """Return the frame window that a crop reads, and the (2, 3) map from crop to window pixels.

    `centre` is first clamped so that the untransformed crop lies inside the frame.
    """
    frame_size = np.array(frame_shape[::-1])
    min_centre = np.minimum(side_px, frame_size) / 2
    max_centre = np.maximum(frame_size - side_px / 2, frame_size / 2)
    centre = np.clip(centre, min_centre, max_centre)
    half_extent = np.abs(linear).sum(1) * side_px / 2
    left, top = np.maximum(0, centre - half_extent - _INTERPOLATION_MARGIN_PX).astype(int)
    right, bottom = (centre + half_extent + _INTERPOLATION_MARGIN_PX).astype(int)
    translation = (centre - (left, top) - linear @ (side_px / 2, side_px / 2)).round()
    return (slice(top, bottom), slice(left, right)), np.column_stack([linear, translation])
