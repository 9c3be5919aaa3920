"""The demo's two data sets, as labelme and TuSimple files."""

from pathlib import Path

import numpy as np

from roadeye.core.files import write_file_atomically
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import Size, encode_image
from roadeye.data.formats.labelme import convert_mask_to_shape, format_labelme
from roadeye.data.formats.tusimple import format_tusimple_line
from roadeye.demo.cameras import (
    DOWNWARD_SIZE,
    FORWARD_SIZE,
    MM_PER_PX,
    render_downward_frame,
    render_forward_frame,
)
from roadeye.demo.road import Road
from roadeye.tasks.cracks.components import find_components

_FRAME_SPACING_M = 12.0  # Large enough that no crack appears in two frames.
_ADJACENT_LANE_PROBABILITY = 0.7


def list_crack_files(frame_count: int) -> list[str]:
    """Return the relative paths that `write_crack_set` writes: each image, then its label."""
    return [f"{index:04d}{suffix}" for index in range(frame_count) for suffix in (".jpg", ".json")]


def list_lane_files(frame_count: int) -> list[str]:
    """Return the relative paths that `write_lane_set` writes: the images, then the label file."""
    return [f"clips/{index:04d}/20.jpg" for index in range(frame_count)] + ["label_data.json"]


def write_crack_set(
    directory: Path, frame_count: int, seed: int, size: Size = DOWNWARD_SIZE
) -> None:
    """Write downward frames with labelme files. Every `size` covers the same ground width."""
    mm_per_px = MM_PER_PX * DOWNWARD_SIZE[0] / size[0]
    names = list_crack_files(frame_count)

    def write_frame(index: int) -> None:
        rng = np.random.default_rng([seed, 0, index])
        near_m = index * _FRAME_SPACING_M
        grey, mask = render_downward_frame(Road(seed), near_m, rng, size, mm_per_px)
        shapes = [
            convert_mask_to_shape("sealed crack", crack.mask, crack.left, crack.top)
            for crack in find_components(mask)
        ]
        image_name, label_name = names[2 * index : 2 * index + 2]
        write_file_atomically(directory / image_name, encode_image(grey, ".jpg"))
        write_file_atomically(
            directory / label_name, format_labelme(shapes, image_name, size, unreviewed=False)
        )

    list(map_in_threads(write_frame, range(frame_count)))


def write_lane_set(directory: Path, frame_count: int, seed: int) -> None:
    """Write forward frames with two to four lane markings, and one TuSimple label file."""
    *image_names, label_name = list_lane_files(frame_count)

    def write_frame(index: int) -> str:
        rng = np.random.default_rng([seed, 1, index])
        left_lane_count = int(rng.random() < _ADJACENT_LANE_PROBABILITY)
        right_lane_count = int(rng.random() < _ADJACENT_LANE_PROBABILITY)
        road = Road(seed, left_lane_count, right_lane_count)
        rgb, lanes = render_forward_frame(road, rng.uniform(0, 1e5), rng)
        write_file_atomically(directory / image_names[index], encode_image(rgb, ".jpg"))
        return format_tusimple_line(image_names[index], lanes, FORWARD_SIZE)

    label_lines = map_in_threads(write_frame, range(frame_count))
    write_file_atomically(directory / label_name, "".join(label_lines))
