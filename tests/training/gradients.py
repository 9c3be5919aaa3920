"""One step's gradients for both tasks. Run as a module, it saves those of two ranks."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

from roadeye.tasks.lanes.data.targets import draw_segmentation_mask, encode_lanes
from roadeye.training.distributed import get_rank
from roadeye.training.launch import launch_processes
from roadeye.training.params import TrainParams
from roadeye.training.trainer import Trainer
from tests.networks import CHANNEL_COUNTS, build_components

PARAMS = TrainParams(epochs=1, steps_per_epoch=1, batch_size=4, device="cpu", precision="fp32")
MODELS = {"cracks": {"encoder": "efficientnet_lite0"}, "lanes": {"sample_points": 4}}
_SECOND_RANK_INDICES = np.random.default_rng([PARAMS.seed, 0, 0]).permutation(4)[2:]


class RandomDataset:
    """Four random examples. Those of the second rank have no crack and no lane."""

    def __init__(self, task):
        self.task, self.loaded_positives = task, []

    def __len__(self):
        return 4

    def load_example(self, index, rng):
        is_positive = index not in _SECOND_RANK_INDICES
        self.loaded_positives.append(is_positive)
        shape = (64, 64, CHANNEL_COUNTS[self.task])
        pixels = rng.integers(60 * index + 60, size=shape, dtype=np.uint8)
        if self.task == "cracks":
            fractions = [[[0.2 * is_positive]], [[0.3 + index / 5]]]
            target, weight = np.float32(rng.random((2, 64, 64)) < fractions)
            return {"pixels": pixels, "target": target, "weight": weight}
        lanes = [np.array([[rng.random(), 0], [0.5, 0.9]]) for _ in range(2 * is_positive)]
        segments = draw_segmentation_mask(lanes, (16, 16))
        return {"pixels": pixels, "targets": encode_lanes(lanes, 2), "segments": segments}


def run_one_step(task):
    components = build_components(task, RandomDataset(task), **MODELS[task])
    # In float64, rounding cannot flip a ReLU and hide a real difference.
    objective = components.objective.double()
    torch.Tensor.float, original_float = torch.Tensor.double, torch.Tensor.float
    objective.register_forward_pre_hook(_convert_batch_to_double, with_kwargs=True)
    try:
        row = Trainer(components, PARAMS).train_epoch(0)
    finally:
        torch.Tensor.float = original_float
    return {
        "gradients": {name: weight.grad for name, weight in objective.named_parameters()},
        "statistics": {k: v for k, v in objective.named_buffers() if "running" in k},
        "loss": row["loss"],
        "loaded_positives": components.dataset.loaded_positives,
    }


def _convert_batch_to_double(_, arguments, batch):
    return arguments, {k: v.double() if v.is_floating_point() else v for k, v in batch.items()}


def save_step_results(directory):
    torch.save({task: run_one_step(task) for task in MODELS}, directory / f"{get_rank()}.pt")


if __name__ == "__main__":
    params = PARAMS.model_copy(update={"processes": 2})
    launch_processes(partial(save_step_results, Path(sys.argv[1])), params, 0)
