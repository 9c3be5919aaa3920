"""`python -m benchmarks.gpu`: training and prediction on CUDA, without DVC, MLflow or OpenVINO."""

import itertools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset

from benchmarks import inputs
from benchmarks.timing import measure_median_seconds, print_ratio
from roadeye.core.parallel import get_core_count, get_process_context
from roadeye.data.formats.frames import FrameSource
from roadeye.data.ledger import Ledger
from roadeye.data.shards import Shard
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.bundle import WEIGHTS_FILE, Bundle, assemble_bundle
from roadeye.inference.model import Model, load_model, load_network
from roadeye.inference.runner import OutputOptions, predict_frames
from roadeye.stages.prepare import prepare_dataset
from roadeye.stages.records import read_preprocessing
from roadeye.stages.training_setup import build_training_components
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.tasks.registry import get_task
from roadeye.training.components import Network, TrainingComponents, TrainingDataset
from roadeye.training.trainer import Trainer
from roadeye.workspace.config import WorkspaceConfig

_STEPS_PER_EPOCH, _EPOCHS = 100, 10
_FRAME_COUNT, _BASELINE_FRAME_COUNT = 6000, 600


class _EndlessDataset(Dataset):
    def __init__(self, dataset: TrainingDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self.dataset.load_example(index % len(self.dataset), np.random.default_rng(index))


def _build_eager_epoch(components: TrainingComponents, batch_size: int) -> Callable[[], None]:
    """Eager torch with the usual tuning: bf16, channels last, fused AdamW and loader processes."""
    objective = components.objective.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(objective.parameters(), fused=True)
    loader = DataLoader(
        _EndlessDataset(components.dataset),
        batch_size,
        num_workers=max(1, get_core_count() // 2),
        multiprocessing_context=get_process_context("torch"),
        pin_memory=True,
    )
    batches = iter(loader)

    def train_epoch() -> None:
        for batch in itertools.islice(batches, _STEPS_PER_EPOCH):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                losses = objective(**{k: v.cuda(non_blocking=True) for k, v in batch.items()})
            sum(losses.values()).backward()
            optimizer.step()
        torch.cuda.synchronize()

    return train_epoch


def _time_training(task: Task, params: TaskParams, prepared_directory: Path) -> Network:
    """Print the time of a step beside tuned eager torch, and return the trained network."""
    components, baseline_components = (
        build_training_components(task, params, prepared_directory, prepared_directory)
        for _ in range(2)
    )
    trainer, epochs = Trainer(components, params.train), itertools.count()
    seconds = measure_median_seconds(lambda: trainer.train_epoch(next(epochs)), _EPOCHS - 1, 1)
    baseline = _build_eager_epoch(baseline_components, params.train.batch_size)
    print_ratio(
        f"a training step, {task.name}",
        seconds / _STEPS_PER_EPOCH,
        "tuned eager torch",
        measure_median_seconds(baseline, 3, 1) / _STEPS_PER_EPOCH,
    )
    return components.network


def _write_bundle(task: Task, params: TaskParams, network: Network, directory: Path) -> Path:
    """Calibrate `network` on the prepared data in `directory`, and return its bundle's path."""
    preprocessing = read_preprocessing(directory, task)
    shard = Shard(directory / "val")
    calibration = task.calibrate_thresholds(TorchEngine(network), shard, preprocessing, params)
    bundle = Bundle(
        task=task.name,
        model=params.model.model_dump(),
        preprocessing=preprocessing.model_dump(),
        precision="fp32",
        thresholds=calibration.thresholds.model_dump(),
        label=task.default_label,
    )
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(weights, directory / WEIGHTS_FILE)
    assemble_bundle(directory / "bundle", bundle, [directory / WEIGHTS_FILE], {})
    return directory / "bundle"


def _time_frames(model: Model, frames_directory: Path, frame_count: int) -> float:
    """Return the seconds per frame of `predict` on `frame_count` links to the frames."""
    files = sorted(frames_directory.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as output:
        for index in range(frame_count):
            Path(source, f"{index}.jpg").symlink_to(files[index % len(files)])

        def run_predict() -> None:
            predict_frames(model, FrameSource(Path(source)), Path(output), OutputOptions())

        return measure_median_seconds(run_predict, 1, 0) / frame_count


def _time_prediction(bundle_directory: Path, frames_directory: Path) -> None:
    model = load_model(bundle_directory, "cuda", streaming=True)
    seconds = _time_frames(model, frames_directory, _FRAME_COUNT)
    network = load_network(model.bundle, bundle_directory).cuda()
    # With the default `device`, `predict_frames` uses threads instead of processes.
    eager = Model(model.bundle, TorchEngine(network, torch.float16), thread_count=get_core_count())
    print_ratio(
        f"predict, {model.task.name}, {model.precision}, {1 / seconds:.0f} fps",
        seconds,
        "eager fp16 torch, a thread per core",
        _time_frames(eager, frames_directory, _BASELINE_FRAME_COUNT),
    )


def run_benchmarks(task_names: list[str]) -> None:
    """Train each task's `quick` recipe from random weights, then predict with the result."""
    print(f"{torch.cuda.get_device_name()}, {get_core_count()} cores; synthetic frames.")
    overrides = {
        "model": {"pretrained": None},
        "train": {"epochs": _EPOCHS, "steps_per_epoch": _STEPS_PER_EPOCH},
    }
    config = WorkspaceConfig().apply_overrides({"cracks": overrides, "lanes": overrides}, __name__)
    for name in task_names:
        task, params = get_task(name), config.get_task_params(name)
        frames = inputs.get_crack_frames(89) if name == "cracks" else inputs.get_lane_frames()
        with tempfile.TemporaryDirectory() as scratch:
            prepared = Path(scratch, "prepared")
            prepare_dataset(task, params, frames, Ledger(Path(scratch, "ledger.jsonl")), prepared)
            network = _time_training(task, params, prepared)
            _time_prediction(_write_bundle(task, params, network, prepared), frames)


if __name__ == "__main__":
    run_benchmarks(sys.argv[1:] or ["cracks", "lanes"])
