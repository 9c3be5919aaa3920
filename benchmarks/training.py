"""Training steps beside a plain fp32 loop on the same network and examples."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import inputs
from benchmarks.timing import measure_median_seconds, print_ratio
from roadeye.stages.training_setup import build_training_components
from roadeye.tasks.registry import get_task
from roadeye.training.data_loading import BatchLoader
from roadeye.training.trainer import Trainer
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace

_STEP_COUNT = 10


def _measure_epoch_seconds(root: Path, task_name: str, use_plain_loop: bool) -> float:
    params = read_config(root / "params.yaml").get_task_params(task_name)
    prepared_directory = Workspace(root).get_prepared_directory(task_name)
    components = build_training_components(get_task(task_name), params, prepared_directory, root)
    if not use_plain_loop:
        train_params = params.train.model_copy(update={"steps_per_epoch": _STEP_COUNT})
        trainer = Trainer(components, train_params)
        return measure_median_seconds(lambda: trainer.train_epoch(0), 3, 1)
    components.network.normalise.register_forward_hook(lambda _, __, x: x.contiguous())
    optimizer = torch.optim.AdamW(components.objective.parameters())
    loader = BatchLoader(components.dataset, params.train.batch_size, seed=0)

    def train_plain_epoch() -> None:
        for batch in loader.iterate_batches(range(_STEP_COUNT)):
            optimizer.zero_grad()
            sum(components.objective(**batch).values()).backward()
            optimizer.step()

    return measure_median_seconds(train_plain_epoch, 3, 1)


def time_epochs() -> None:
    """Time ten training steps of each task."""
    context = multiprocessing.get_context("spawn")
    for name, root in (
        ("cracks", inputs.get_quick_crack_workspace()),
        ("lanes", inputs.get_full_lane_workspace()),
    ):
        # One process per loop, because the trainer changes its process's allocator settings.
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            seconds, plain_seconds = pool.map(
                _measure_epoch_seconds, [root] * 2, [name] * 2, [False, True]
            )
        title = f"{_STEP_COUNT} training steps, {name}"
        print_ratio(title, seconds, "plain fp32, contiguous", plain_seconds)
