"""Distributed training with the gradients of a single process on the whole batch.

DDP averages gradients, which suffices for a loss that is a mean over examples. Batch normalisation,
pooled losses and dropout also depend on the other ranks. With one process, these are no-ops.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, distributed, nn


def get_rank() -> int:
    """Return this process's rank, or 0 outside a process group."""
    return distributed.get_rank() if _is_distributed() else 0


def get_world_size() -> int:
    """Return the number of ranks, or 1 outside a process group."""
    return distributed.get_world_size() if _is_distributed() else 1


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def broadcast_result[Value](compute: Callable[[], Value]) -> Value:
    """Call `compute` on rank 0 only, and return its result on every rank."""
    objects: list[Any] = [compute() if get_rank() == 0 else None]
    if get_world_size() > 1:
        distributed.broadcast_object_list(objects)
    return objects[0]


def all_reduce_sum(local: Tensor) -> Tensor:
    """Return the differentiable sum of `local` over all ranks."""
    return _AllReduceSum.apply(local) if get_world_size() > 1 else local


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradient)


def wrap_distributed(objective: nn.Module) -> nn.Module:
    """Return the module to call instead of `objective`, with an equal part of a batch per rank."""
    world_size, rank = get_world_size(), get_rank()
    if world_size == 1:
        return objective
    for layer in objective.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.forward = partial(_run_sync_batch_norm, layer)  # type: ignore[method-assign]
        elif isinstance(layer, nn.Dropout | nn.Dropout2d):
            # All ranks have one seed, so each samples the whole batch's mask and keeps its part.
            layer.register_forward_pre_hook(lambda _, inputs: torch.cat(inputs * world_size))
            layer.register_forward_hook(lambda _, __, output: output.chunk(world_size)[rank])
    return nn.parallel.DistributedDataParallel(objective)


def _run_sync_batch_norm(layer: Any, x: Tensor) -> Tensor:
    """Normalise with the statistics of all ranks. `nn.SyncBatchNorm` does not run on a CPU."""
    if not layer.training:
        return type(layer).forward(layer, x)
    upcast = x.to(layer.weight.dtype)
    local_variance, local_mean = (
        statistic.double() for statistic in torch.var_mean(upcast, (0, 2, 3), correction=0)
    )
    local_moments = torch.stack([local_mean, local_variance + local_mean**2])
    mean, mean_square = all_reduce_sum(local_moments) / get_world_size()
    mean, variance = mean.to(upcast.dtype), (mean_square - mean**2).to(upcast.dtype)
    with torch.no_grad():
        value_count = x[:, 0].numel() * get_world_size()
        layer.running_mean.lerp_(mean, layer.momentum)
        layer.running_var.lerp_(variance * value_count / (value_count - 1), layer.momentum)
    scale = layer.weight * (variance + layer.eps).rsqrt()
    shift = layer.bias - mean * scale
    output = torch.addcmul(shift[:, None, None], upcast, scale[:, None, None]).to(x.dtype)
    return layer.act(layer.drop(output)) if isinstance(layer, BatchNormAct2d) else output
