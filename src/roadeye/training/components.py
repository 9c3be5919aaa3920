"""The objects that a task gives to the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import nn

from roadeye.engines.base import Engine


class Network(nn.Module):
    """Maps (B, H, W, C) uint8 to the task's output. A timm encoder is the attribute `encoder`."""

    has_dynamic_size: bool = False
    """Whether H and W may be any multiples of 32, instead of one fixed size."""
    output_layers: tuple[str, ...] = ()
    """Names of the submodules that produce the output. Muon does not update them."""
    float_patterns: tuple[str, ...] = ()
    """Regular expressions for the ONNX nodes, named "module.path/Op_N", that stay out of int8."""


class TrainingDataset(Protocol):
    """Picklable, because data loader processes each get a copy."""

    def __len__(self) -> int:
        """Return the number of examples in one pass over the training data."""

    def load_example(self, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return one augmented example, with fixed shapes, as a pure function of the arguments."""


@dataclass(frozen=True)
class TrainingComponents:
    network: Network
    objective: nn.Module
    """Contains `network`. Takes a batch as keyword arguments, and returns named scalar losses."""
    dataset: TrainingDataset
    validate: Callable[[Engine], dict[str, float]]
    """Returns validation metrics. Training keeps the weights with the highest "score"."""
