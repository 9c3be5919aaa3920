"""Loading pretrained encoder weights from the Hugging Face hub or from a file."""

from pathlib import Path

import httpx2
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.training.encoders import get_encoder
from roadeye.training.params import EncoderParams

_HUB_FILE = "model.safetensors"


def load_pretrained(network: nn.Module, params: EncoderParams, root: Path) -> None:
    """Load `params.pretrained` into the network's encoder, if it has one.

    A relative file path is resolved against `root`.
    """
    encoder = get_encoder(network)
    if params.pretrained is None or encoder is None:
        return
    path = _fetch_weights_file(params.pretrained, params.encoder, root)
    try:
        _load_weights(encoder, params.encoder, load_file(path))
    except KeyError, RuntimeError, SafetensorError:
        fault = f"not {params.encoder} weights with timm's layer names"
        raise FileError(path, fault, "Change model.pretrained or model.encoder") from None


def _load_weights(encoder: nn.Module, name: str, weights: dict[str, Tensor]) -> None:
    """Load RGB `weights`, which may include the stages and classifier that `encoder` lacks."""
    with torch.device("meta"):
        architecture_keys = timm.create_model(name).state_dict().keys()
    # Every ResNet-18 key is also a ResNet-34 key, so matching the encoder's keys is not enough.
    if unexpected_keys := weights.keys() - architecture_keys:
        raise KeyError(min(unexpected_keys))
    state = encoder.state_dict()
    for key, initial in state.items():
        if not key.endswith("num_batches_tracked"):
            state[key] = _adapt_input_channels(weights[key], initial)
    encoder.load_state_dict(state)


def _adapt_input_channels(weight: Tensor, initial: Tensor) -> Tensor:
    """Convert an RGB stem kernel so that equal input channels act as a grey RGB image would."""
    if weight.ndim != 4 or weight.shape[1] != 3 or initial.shape[1] == 3:
        return weight
    in_channels = initial.shape[1]
    return weight.sum(1, keepdim=True).repeat(1, in_channels, 1, 1) / in_channels


def _fetch_weights_file(source: str, encoder_name: str, root: Path) -> Path:
    if source.endswith(".safetensors"):
        path = root / Path(source).expanduser()
        if not path.is_file():
            raise FileError(path, "no such file", "Correct model.pretrained in params.yaml")
        return path
    repository = _get_imagenet_repository(encoder_name) if source == "imagenet" else source
    try:
        # Reading the cache first avoids all network traffic for cached weights.
        cached = try_to_load_from_cache(repository, _HUB_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _HUB_FILE))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise RoadeyeError(
            f"Could not download the pretrained weights {repository} ({type(error).__name__}). "
            f"Check the name and the network, or fetch https://huggingface.co/{repository}/resolve/"
            f"main/{_HUB_FILE} elsewhere and set model.pretrained in params.yaml to that file. "
            "Set it to null to train from random weights."
        ) from None


def _get_imagenet_repository(encoder_name: str) -> str:
    """Return the hub repository of the name's own tag, else of a1_in1k, else of timm's default."""
    if f"{encoder_name}.a1_in1k" in timm.list_pretrained():
        encoder_name += ".a1_in1k"
    config = timm.get_pretrained_cfg(encoder_name)
    if config is None or not config.hf_hub_id:
        raise RoadeyeError(
            f"model.pretrained: timm has no ImageNet weights for {encoder_name}. Name a "
            ".safetensors file, or set it to null."
        )
    return config.hf_hub_id
