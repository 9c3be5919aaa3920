"""Settings of the training loop and the encoder."""

import difflib
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from roadeye.core.params import Fraction, Params

DecayRate = Annotated[float, Field(ge=0, lt=1)]
_COMMON_ENCODERS = ("resnet18", "resnet34", "resnet50", "resnet101", "efficientnet_lite0")


def _check_encoder_name(name: str) -> str:
    if name in _COMMON_ENCODERS:  # Importing timm takes seconds.
        return name
    import timm

    known_names = timm.list_models() + timm.list_pretrained()
    if name not in known_names:
        suggestions = difflib.get_close_matches(name, known_names) or _COMMON_ENCODERS
        raise ValueError(f"timm has no such model; use a name such as {', '.join(suggestions)}")
    return name


class EncoderParams(Params):
    encoder: Annotated[str, AfterValidator(_check_encoder_name)] = "resnet18"
    """A convolutional model's name in timm, such as resnet18, resnet50 or efficientnet_lite0."""
    pretrained: str | None = "imagenet"
    """imagenet, a Hugging Face name, a .safetensors file, or null for random weights."""


class TrainParams(Params):
    start_from: str | None = None
    """A bundle directory or registry name whose weights to begin with; null: model.pretrained."""
    epochs: PositiveInt = 10
    """Validation and a checkpoint follow each epoch."""
    steps_per_epoch: PositiveInt | None = 100
    """null: one pass over the training data."""
    batch_size: Annotated[int, Field(ge=2)] = 8
    """Examples per step, over all processes."""
    optimizer: Literal["adamw", "adam", "muon"] = "adamw"
    """adamw, adam (weight decay as an L2 term), or muon (adamw for the encoder and outputs)."""
    learning_rate: PositiveFloat = 0.001
    """The peak rate."""
    encoder_rate_factor: NonNegativeFloat = 1.0
    """Multiplies the rate for the pretrained encoder."""
    frozen_stages: Annotated[int, Field(ge=0, le=2)] = 0
    """A pretrained encoder's stem and this many stages are not trained, which saves time."""
    fixed_statistics_share: Fraction = 0.0
    """In this last share of the steps, batch normalisation works as it will in prediction."""
    betas: tuple[DecayRate, DecayRate] = (0.9, 0.999)
    """Adam's two decay rates."""
    weight_decay: NonNegativeFloat = 0.01
    """Applied to every parameter."""
    schedule: Literal["cosine", "polynomial"] = "cosine"
    """How the rate falls to zero: cosine, or polynomial (power 0.9)."""
    warmup_share: Fraction = 0.05
    """Share of the steps over which the rate first rises."""
    augment: bool = True
    """Random geometry and lighting."""
    seed: NonNegativeInt = 0
    """With the same seed, processor and thread count, a CPU run repeats exactly."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """auto (bf16 where the hardware has it), bf16 or fp32."""
    processes: PositiveInt = 1
    """Training processes on each machine, such as one for each GPU."""
    nodes: PositiveInt = 1
    """Machines. The others each run `roadeye train TASK --node N`."""
    address: Annotated[str, Field(pattern=r"^[\w.-]+:\d{1,5}$")] | None = None
    """With several nodes: HOST:PORT of node 0, which runs `dvc repro`."""

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        world_size = self.processes * self.nodes
        if self.batch_size % world_size:
            raise ValueError(f"batch_size must be a multiple of processes x nodes, {world_size}")
        if self.nodes > 1 and not (self.address and int(self.address.split(":")[1]) < 2**16):
            raise ValueError("several nodes need the address of node 0, as HOST:PORT")
        if world_size > 1 and ":" in self.device:
            raise ValueError("several processes take a GPU each: set device to cuda")
        return self
