"""Running the network on inputs of any size, by padding and tiling."""

from collections.abc import Iterable, Iterator
from itertools import product, tee

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.engines.base import Engine, run_in_batches

_MAX_STRIDE = 32
_TILE_PX = 2048
_HALO_PX = 512  # Exceeds the receptive radius of a ResNet-34 or ResNet-50 with the decoder.

type _Window = tuple[slice, slice]


def compute_tiled_logits(
    engine: Engine, inputs: Iterable[np.ndarray], tile_px: int = _TILE_PX, halo_px: int = _HALO_PX
) -> Iterator[np.ndarray]:
    """Yield (h, w) logits for each (h, w, C) input.

    An input with a side over `tile_px` is split into tiles that overlap by `halo_px` on each side.
    """
    engine_items, assembly_items = tee(
        (pixels, _plan_tiles(pixels.shape[:2], tile_px, halo_px)) for pixels in inputs
    )
    outputs = run_in_batches(
        engine, (_pad_to_stride(pixels[tile]) for pixels, plan in engine_items for tile, _ in plan)
    )
    for pixels, plan in assembly_items:
        height, width = pixels.shape[:2]
        if len(plan) == 1:
            yield next(outputs)[:height, :width]
            continue
        logits = np.empty((height, width), np.float32)
        for tile, core in plan:
            core_height, core_width = logits[core].shape
            top, left = core[0].start - tile[0].start, core[1].start - tile[1].start
            logits[core] = next(outputs)[top : top + core_height, left : left + core_width]
        yield logits


def _plan_tiles(
    shape: tuple[int, ...], tile_px: int, halo_px: int
) -> list[tuple[_Window, _Window]]:
    """Return (tile, core) windows. The cores partition `shape`; a tile is a core plus its halo."""
    core_px = tile_px if max(shape) <= tile_px else tile_px - 2 * halo_px
    plan = []
    for top, left in product(*(range(0, side, core_px) for side in shape)):
        rows, columns = (
            slice(max(0, start - halo_px), start + core_px + halo_px) for start in (top, left)
        )
        plan.append(((rows, columns), (slice(top, top + core_px), slice(left, left + core_px))))
    return plan


def _pad_to_stride(pixels: np.ndarray) -> np.ndarray:
    bottom, right = (-side % _MAX_STRIDE for side in pixels.shape[:2])
    padded = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REFLECT)
    return padded.reshape(*padded.shape[:2], pixels.shape[2])


def resize_logits(logits: np.ndarray, size: Size) -> np.ndarray:
    """Resize (h, w) logits to `size` (width, height), before thresholding, for smooth edges."""
    return cv2.resize(logits, size, interpolation=cv2.INTER_LINEAR)
