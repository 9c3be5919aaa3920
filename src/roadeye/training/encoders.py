"""timm backbones as feature extractors, with timm's own parameter names."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import timm
from timm.models import ResNet
from torch import nn

from roadeye.core.errors import RoadeyeError


def build_encoder(name: str, in_channels: int, strides: Sequence[int]) -> nn.Module:
    """Build the timm model `name` with random weights, without the layers after `strides[-1]`.

    Calling the result on (B, in_channels, H, W) returns one (B, C, H / stride, W / stride) map for
    each of the ascending `strides`.
    """
    encoder: Any = timm.create_model(name, in_chans=in_channels)
    if name.partition(".")[0] == "efficientnet_lite0":
        # Stored bundles end at the first of this model's two stride-32 stages.
        encoder.stage_ends[-1] = 6
        encoder.feature_info[-1] |= {"num_chs": 192, "module": "blocks.5"}
    index_by_stride = {
        info["reduction"]: index for index, info in enumerate(getattr(encoder, "feature_info", []))
    }
    if not hasattr(encoder, "forward_intermediates") or set(strides) - set(index_by_stride):
        raise RoadeyeError(
            f"model.encoder: {name} does not provide feature maps at strides {list(strides)}. "
            "Use a convolutional model such as resnet18 or efficientnet_lite0."
        )
    indices = [index_by_stride[stride] for stride in strides]
    encoder.prune_intermediate_layers(indices, prune_norm=True)
    if 2 not in strides and isinstance(encoder, ResNet) and _can_pool_first(encoder):
        # ReLU and max pooling commute, and pooling first leaves ReLU a quarter of the values.
        encoder.act1, encoder.maxpool = encoder.maxpool, encoder.act1
    encoder.forward = partial(
        encoder.forward_intermediates, indices=indices, stop_early=True, intermediates_only=True
    )
    return encoder


def _can_pool_first(encoder: ResNet) -> bool:
    return isinstance(encoder.act1, nn.ReLU) and isinstance(encoder.maxpool, nn.MaxPool2d)


def get_channel_counts(encoder: nn.Module, strides: Sequence[int]) -> list[int]:
    """Return the channel count of the encoder's map at each of `strides`."""
    return [_get_feature_info(encoder, stride)["num_chs"] for stride in strides]


def get_encoder(network: nn.Module) -> nn.Module | None:
    """Return the network's timm encoder, or None if it has none."""
    return getattr(network, "encoder", None)


def freeze_stages(encoder: nn.Module, stage_count: int) -> None:
    """Stop training the layers up to the map at stride 4 (`stage_count` 1) or 8 (2)."""
    if stage_count == 0:
        return
    last_stage = encoder.get_submodule(_get_feature_info(encoder, 2 * 2**stage_count)["module"])
    *_, last_parameter = last_stage.parameters()
    for parameter in encoder.parameters():
        parameter.requires_grad_(False)
        if parameter is last_parameter:
            return


def _get_feature_info(encoder: nn.Module, stride: int) -> dict[str, Any]:
    feature_info = cast(list[dict[str, Any]], encoder.feature_info)
    return {info["reduction"]: info for info in feature_info}[stride]
