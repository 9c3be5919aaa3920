"""The training loop that both tasks use."""

import ctypes
import math
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from roadeye.core.console import print_message, track_progress
from roadeye.core.errors import RoadeyeError
from roadeye.core.parallel import get_core_count
from roadeye.engines.devices import select_device, should_use_bf16
from roadeye.engines.torch_engine import TorchEngine
from roadeye.training.checkpoints import Checkpoint
from roadeye.training.components import TrainingComponents
from roadeye.training.cuda_graph import GraphedStep
from roadeye.training.data_loading import Batch, BatchLoader
from roadeye.training.distributed import (
    all_reduce_sum,
    broadcast_result,
    get_rank,
    get_world_size,
    wrap_distributed,
)
from roadeye.training.optimizers import build_optimizers, set_learning_rate
from roadeye.training.params import TrainParams

type EpochMetrics = dict[str, float]
"""One row of the training history."""

_MAX_LOADER_WORKERS = 8
_DIVERGENCE_CHECK_STEPS = 25  # Each check makes the host wait for a GPU.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


class DivergedError(RoadeyeError):
    """The loss is NaN or infinite."""


@dataclass
class TrainingResult:
    weights: dict[str, Tensor] = field(default_factory=dict)
    """The network's state, on the CPU, after the epoch with the best validation score."""
    history: list[EpochMetrics] = field(default_factory=list)


def train_network(
    components: TrainingComponents,
    params: TrainParams,
    on_epoch: Callable[[EpochMetrics], None],
    checkpoint: Checkpoint | None = None,
) -> TrainingResult:
    """Train, and call `on_epoch` for every epoch, including those restored from `checkpoint`.

    In distributed training every rank calls this, and only rank 0 passes a checkpoint.
    """
    trainer, result = Trainer(components, params), TrainingResult()
    if state := broadcast_result(lambda: checkpoint.load_state() if checkpoint else None):
        trainer.load_state(state)
        result = TrainingResult(state["best"], state["history"])
        if checkpoint:
            print_message(f"Resuming after epoch {len(result.history)}.")
        for row in result.history:
            on_epoch(row)
    for epoch in range(len(result.history), params.epochs):
        start_time = time.perf_counter()
        row = trainer.train_epoch(epoch) | broadcast_result(trainer.validate_network)
        row["seconds"] = time.perf_counter() - start_time
        if all(row["val_score"] >= previous["val_score"] for previous in result.history):
            result.weights = {
                name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, tensor in components.network.state_dict().items()
            }
        result.history.append(row)
        if checkpoint:
            checkpoint.save_state(
                trainer.get_state() | {"best": result.weights, "history": result.history}
            )
        on_epoch(row)
    return result


class Trainer:
    """Moves `components` to the device that `params` names, and trains them epoch by epoch."""

    def __init__(self, components: TrainingComponents, params: TrainParams) -> None:
        _disable_heap_trimming()
        self._components, self._params = components, params
        self._device = select_device(params.device)
        self._uses_bf16 = should_use_bf16(self._device, params.precision)
        self._steps_per_epoch = get_steps_per_epoch(components, params)
        components.objective.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._objective = wrap_distributed(components.objective)
        self._optimizers = build_optimizers(components, params)
        # On a CPU, loader processes would compete with the training threads.
        spare_cores = 0 if self._device.type == "cpu" else get_core_count() - 1
        self._loader = BatchLoader(
            components.dataset,
            params.batch_size,
            params.seed,
            min(spare_cores, _MAX_LOADER_WORKERS),
            pin_memory=self._device.type == "cuda",
        )
        self._loss_names: list[str] = []
        self._graphed_steps: dict[bool, GraphedStep] = {}

    def train_epoch(self, epoch: int) -> EpochMetrics:
        """Run the steps of the zero-based `epoch`, and return their mean losses."""
        params = self._params
        steps = range(epoch * self._steps_per_epoch, (epoch + 1) * self._steps_per_epoch)
        total_steps = params.epochs * self._steps_per_epoch
        # The running statistics need at least one update before they are frozen.
        freeze_step = max(1, round(total_steps * (1 - params.fixed_statistics_share)))
        torch.manual_seed(params.seed * 1_000_003 + epoch)  # For dropout.
        batches = self._loader.iterate_batches(steps)
        title = f"Epoch {epoch + 1}/{params.epochs}"
        losses: list[Tensor] = []
        for step in steps if get_rank() else track_progress(steps, title, len(steps)):
            if step in (steps.start, freeze_step):
                run_step = self._prepare_step(freeze_batch_norm=step >= freeze_step)
            learning_rate = compute_learning_rate(params, step, total_steps)
            set_learning_rate(self._optimizers, learning_rate)
            losses.append(run_step(next(batches)).clone())
            if len(losses) % _DIVERGENCE_CHECK_STEPS == 0 or step == steps[-1]:
                _check_losses(losses[-_DIVERGENCE_CHECK_STEPS:], step)
        means = torch.stack(losses).mean(0).tolist()
        row = {"epoch": epoch + 1, "step": steps.stop, "learning_rate": learning_rate}
        parts = {f"loss_{name}": mean for name, mean in zip(self._loss_names, means, strict=True)}
        return row | {"loss": sum(means)} | parts

    def validate_network(self) -> EpochMetrics:
        """Return the validation metrics of the current weights, with the prefix "val_"."""
        engine = TorchEngine(self._components.network, torch.bfloat16 if self._uses_bf16 else None)
        return {f"val_{name}": value for name, value in self._components.validate(engine).items()}

    def get_state(self) -> dict[str, Any]:
        """Return the weights and the optimizer state, for a checkpoint."""
        return {
            "objective": self._components.objective.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, which may come from another device."""
        self._components.objective.load_state_dict(state["objective"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})

    def _prepare_step(self, *, freeze_batch_norm: bool) -> Callable[[Batch], Tensor]:
        """Set every layer's training mode, and return the step function for that mode."""
        for layer in self._components.objective.train().modules():
            is_batch_norm = isinstance(layer, nn.BatchNorm2d)
            if is_batch_norm and (freeze_batch_norm or not layer.weight.requires_grad):
                layer.eval()
        if self._device.type != "cuda" or get_world_size() > 1:
            return self._run_step
        if freeze_batch_norm not in self._graphed_steps:
            graphed_step = GraphedStep(self._run_step, self._list_state, self._device)
            self._graphed_steps = {freeze_batch_norm: graphed_step}
        return self._graphed_steps[freeze_batch_norm]

    def _list_state(self) -> list[Tensor]:
        """Return the parameters, buffers and optimizer state: everything that a step updates."""
        objective = self._components.objective
        states = (state for optimizer in self._optimizers for state in optimizer.state.values())
        optimizer_tensors = (tensor for state in states for tensor in state.values())
        return [*objective.parameters(), *objective.buffers(), *optimizer_tensors]

    def _run_step(self, batch: Batch) -> Tensor:
        """Update the weights, and return the losses. Nothing here may wait for the device."""
        inputs = {name: value.to(self._device, non_blocking=True) for name, value in batch.items()}
        with torch.autocast(self._device.type, torch.bfloat16, self._uses_bf16, False):
            named_losses = self._objective(**inputs)
        self._loss_names = list(named_losses)
        losses = torch.stack(list(named_losses.values()))
        self._components.objective.zero_grad()
        losses.sum().backward()
        for optimizer in self._optimizers:
            optimizer.step()
        return all_reduce_sum(losses.detach()) / get_world_size()


def get_steps_per_epoch(components: TrainingComponents, params: TrainParams) -> int:
    """Return `params.steps_per_epoch`, or the steps in one pass over the data if it is null."""
    return params.steps_per_epoch or math.ceil(len(components.dataset) / params.batch_size)


def compute_learning_rate(params: TrainParams, step: int, total_steps: int) -> float:
    """Return the learning rate at the zero-based `step`: a linear warm-up times the decay."""
    progress = step / total_steps
    if params.schedule == "cosine":
        decay = (1 + math.cos(math.pi * progress)) / 2
    else:
        decay = (1 - progress) ** 0.9
    warmup = min(1.0, (step + 1) / max(1.0, params.warmup_share * total_steps))
    return params.learning_rate * warmup * decay


def _check_losses(losses: list[Tensor], last_step: int) -> None:
    """Raise `DivergedError` for the first non-finite loss of the steps that end at `last_step`."""
    is_finite = torch.stack(losses).isfinite().all(1).tolist()
    if not all(is_finite):
        step_number = last_step + 2 - len(losses) + is_finite.index(False)
        raise DivergedError(
            f"The loss is not finite at step {step_number}. Lower train.learning_rate."
        )


def _disable_heap_trimming() -> None:
    """Stop glibc from returning each freed tensor to the system, which costs page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
