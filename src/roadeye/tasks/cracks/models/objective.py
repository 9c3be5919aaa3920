"""The crack training loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadeye.tasks.cracks.params import CrackTrainParams
from roadeye.training.distributed import all_reduce_sum


class CrackObjective(nn.Module):
    """Binary cross-entropy plus soft Dice loss, over the pixels that are not ignored."""

    def __init__(self, network: nn.Module, params: CrackTrainParams) -> None:
        super().__init__()
        self.network, self.dice_weight = network, params.dice_weight

    def forward(self, pixels: Tensor, target: Tensor, weight: Tensor) -> dict[str, Tensor]:
        """Return scalar losses for (B, S, S, C) `pixels`, and (B, S, S) `target` and `weight`."""
        logits = self.network(pixels).float()
        cross_entropy = functional.binary_cross_entropy_with_logits(
            logits, target, weight, reduction="sum"
        )
        weighted_probabilities, weighted_targets = logits.sigmoid() * weight, target * weight
        # Sum over all crops and ranks, as the metric does, so that crops without cracks count.
        local_sums = [
            cross_entropy,
            weight.sum(),
            (weighted_probabilities * weighted_targets).sum(),
            weighted_probabilities.sum() + weighted_targets.sum(),
        ]
        cross_entropy, weight_sum, intersection, area_sum = all_reduce_sum(torch.stack(local_sums))
        losses = {"cross_entropy": cross_entropy / weight_sum.clamp(min=1)}
        if self.dice_weight:
            losses["dice"] = self.dice_weight * (1 - (2 * intersection + 1) / (area_sum + 1))
        return losses
