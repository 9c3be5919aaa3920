"""Batches as a pure function of the seed and the step, so that a resumed run repeats them."""

from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from roadeye.core.parallel import exit_with_parent, get_process_context
from roadeye.training.components import TrainingDataset
from roadeye.training.distributed import get_rank, get_world_size

type Batch = dict[str, torch.Tensor]


class BatchLoader:
    """Loads this rank's part of each batch, in `worker_count` processes or else in the caller."""

    def __init__(
        self,
        dataset: TrainingDataset,
        batch_size: int,
        seed: int,
        worker_count: int = 0,
        *,
        pin_memory: bool = False,
    ) -> None:
        self._steps: list[int] = []
        self._loader = DataLoader(
            _BatchDataset(dataset, batch_size, seed),
            batch_size=None,
            sampler=self._steps,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            multiprocessing_context=get_process_context(__name__) if worker_count else None,
            worker_init_fn=_start_worker,
            pin_memory=pin_memory,
            generator=torch.Generator(),  # Leaves the global generator, for dropout, untouched.
        )

    def iterate_batches(self, steps: range) -> Iterator[Batch]:
        """Return an iterator over the batches of `steps`. It invalidates the previous iterator."""
        self._steps[:] = steps
        return iter(self._loader)


class _BatchDataset(Dataset[dict[str, np.ndarray]]):
    """Maps a step number to this rank's examples, taken from shuffled passes over `dataset`."""

    def __init__(self, dataset: TrainingDataset, batch_size: int, seed: int) -> None:
        self._dataset, self._batch_size, self._seed = dataset, batch_size, seed
        rank_batch_size = batch_size // get_world_size()
        self._offsets = range(get_rank() * rank_batch_size, (get_rank() + 1) * rank_batch_size)

    def __getitem__(self, step: int) -> dict[str, np.ndarray]:
        examples = [self._load_example(step * self._batch_size + i) for i in self._offsets]
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def _load_example(self, position: int) -> dict[str, np.ndarray]:
        pass_index, offset = divmod(position, len(self._dataset))
        index = int(_shuffle_indices(len(self._dataset), self._seed, pass_index)[offset])
        return self._dataset.load_example(index, np.random.default_rng([self._seed, 1, position]))


@lru_cache(maxsize=2)
def _shuffle_indices(count: int, seed: int, pass_index: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, pass_index]).permutation(count)


def _start_worker(_worker_index: int) -> None:
    exit_with_parent()  # DataLoader's own watchdog sees only the fork server.
    cv2.setNumThreads(1)
