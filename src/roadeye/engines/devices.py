"""Selecting the torch device and its precision."""

import re

import torch

from roadeye.core.errors import RoadeyeError

_MIN_BF16_CAPABILITY = (8, 0)


def select_device(name: str) -> torch.device:
    """Resolve `name`: auto, cpu, cuda, cuda:N or mps. `auto` takes the first that is usable."""
    if name == "auto":
        name = next(kind for kind in ("cuda", "mps", "cpu") if not _find_device_problem(kind))
    if problem := _find_device_problem(name):
        raise RoadeyeError(f"The device {name!r} is not available: {problem}. Use cpu.")
    return torch.device(name)


def _find_device_problem(name: str) -> str | None:
    if name == "cpu":
        return None
    if name == "mps":
        return None if torch.mps.is_available() else "torch finds no Apple GPU"
    if not (match := re.fullmatch(r"cuda(?::(0|[1-9]\d*))?", name)):
        return "the names are cpu, cuda, cuda:N and mps"
    index, device_count = int(match[1] or 0), torch.cuda.device_count()
    if not torch.cuda.is_available() or index >= device_count:
        return f"the CUDA device count is {device_count}"
    capability = torch.cuda.get_device_capability(index)
    if not has_cuda_kernels(capability, torch.cuda.get_arch_list()):
        return "this torch build has no kernels for compute capability {}.{}".format(*capability)
    return None


def has_cuda_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether a build for `architectures`, such as "sm_86", runs at `capability`.

    Machine code (sm) runs on later minor versions of its major version; PTX (compute) runs on every
    later version. A ROCm build lists neither, and is accepted.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    return not targets or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def should_use_bf16(device: torch.device, precision: str) -> bool:
    """Resolve `train.precision`. `auto` requires hardware support: emulated bf16 is slow."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _MIN_BF16_CAPABILITY
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
