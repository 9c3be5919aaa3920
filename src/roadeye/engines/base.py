"""The engine interface, and batching of inputs for it."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from typing import Protocol

import numpy as np

_MAX_BATCH_PIXELS = 2**21


class Engine(Protocol):
    def __call__(self, pixels: np.ndarray, /) -> np.ndarray:
        """Map a (B, H, W, C) uint8 batch to the network's (B, ...) float32 output. Thread-safe."""


def run_in_batches(engine: Engine, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the output for each (H, W, C) input, batching consecutive inputs of equal shape."""
    for (height, width, _), group in groupby(inputs, key=np.shape):
        batch_size = max(1, _MAX_BATCH_PIXELS // (height * width))
        for batch in batched(group, batch_size, strict=False):
            yield from engine(np.stack(batch) if len(batch) > 1 else batch[0][None])
