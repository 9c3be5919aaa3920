"""Building the optimizers, and assigning model parameters to their parameter groups."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from roadeye.training.components import TrainingComponents
from roadeye.training.encoders import get_encoder
from roadeye.training.params import TrainParams

_MIN_MUON_DIMENSION = 16
_MUON_MOMENTUM = 0.95


def build_optimizers(components: TrainingComponents, params: TrainParams) -> list[Optimizer]:
    """Return Adam or AdamW, followed by Muon if `params.optimizer` gives it any parameters.

    Each group's "lr" is a tensor on the parameters' device, so that a CUDA graph reads its current
    value. Change it only through `set_learning_rate`.
    """
    network, encoder = components.network, get_encoder(components.network)
    encoder_weights = list(encoder.parameters()) if encoder else []
    output_weights = {
        weight
        for name in network.output_layers
        for weight in network.get_submodule(name).parameters()
    }
    assigned_weights = set(encoder_weights)
    muon_weights, adam_weights = list[Tensor](), list[Tensor]()
    for weight in components.objective.parameters():
        if weight not in assigned_weights:
            is_hidden_matrix = _is_matrix(weight) and weight not in output_weights
            uses_muon = params.optimizer == "muon" and is_hidden_matrix
            (muon_weights if uses_muon else adam_weights).append(weight)
    device = next(network.parameters()).device

    def make_group(weights: list[Any], rate_factor: float = 1.0) -> dict[str, Any]:
        return {"params": weights, "rate_factor": rate_factor, "lr": torch.zeros((), device=device)}

    adam_type = torch.optim.Adam if params.optimizer == "adam" else torch.optim.AdamW
    adam = adam_type(
        [make_group(adam_weights), make_group(encoder_weights, params.encoder_rate_factor)],
        betas=params.betas,
        weight_decay=params.weight_decay,
        fused=True,
        capturable=device.type == "cuda",
    )
    return [adam, Muon([make_group(muon_weights)], params.weight_decay)] if muon_weights else [adam]


def set_learning_rate(optimizers: list[Optimizer], learning_rate: float) -> None:
    """Set each parameter group's rate to `learning_rate` times its "rate_factor"."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"].fill_(learning_rate * group["rate_factor"])


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _MIN_MUON_DIMENSION


class Muon(Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al., 2024), scaled to AdamW's update size.

    `torch.optim.Muon` rejects convolution weights, and computes in bf16, which many processors
    only emulate.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            decay_factor = 1 - group["lr"] * group["weight_decay"]
            for weight in group["params"]:
                if weight.grad is not None:
                    update = _orthogonalise_matrix(self._update_momentum(weight).flatten(1))
                    scale = 0.2 * max(update.shape) ** 0.5
                    weight.mul_(decay_factor)
                    weight.addcmul_(update.reshape(weight.shape), group["lr"], value=-scale)

    def _update_momentum(self, weight: Tensor) -> Tensor:
        """Add the weight's gradient to its momentum, and return the Nesterov direction."""
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MUON_MOMENTUM)
        return weight.grad.lerp(momentum, _MUON_MOMENTUM)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Apply five Newton-Schulz iterations with the coefficients of Jordan et al."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
