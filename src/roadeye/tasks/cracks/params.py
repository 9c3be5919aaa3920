"""The crack task's parameter models.

First the `cracks` section of params.yaml, stage by stage; then the values that the prepare and
calibrate stages resolve, and that a bundle stores.
"""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from roadeye.core.params import Fraction, Params
from roadeye.data.params import DataParams
from roadeye.tasks.params import Preprocessing, TaskParams, Thresholds
from roadeye.training.params import EncoderParams, TrainParams

Decoder = Literal["refined", "detailed", "linear"]
Measure = Literal["centre_line", "rotated_box", "upright_box"]
Probability = Annotated[float, Field(gt=0, lt=1)]

MIN_MATCH_FRACTION = 0.25
"""The overlap below which a predicted component is false, and a labelled one is missed."""
DEFAULT_SCALE = 0.5
"""The scale that a null `prepare.scale` resolves to, unless the labelled cracks are thin."""
_DEFAULT_MEASURE: Measure = "centre_line"


class Margins(Params):
    top: NonNegativeInt = 0
    bottom: NonNegativeInt = 0
    left: NonNegativeInt = 0
    right: NonNegativeInt = 0


class CrackDataParams(DataParams):
    line_width_px: Annotated[int, Field(ge=1, le=1000)] = 10
    """Width of a crack that was labelled as a line or a point."""
    ignore_px: Margins = Margins()
    """Margins left out of the loss and the metrics, such as a bonnet."""


class CrackPrepareParams(Params):
    scale: Annotated[float, Field(ge=0.05, le=2)] | None = None
    """Frames are resized by this for the network; null: 0.5, or 1 for cracks under 8 px wide."""
    msr: bool = True
    """Multi-scale Retinex, which evens out the light."""
    msr_scales_px: Annotated[list[PositiveFloat], Field(min_length=1)] = [15, 80, 250]
    """Its Gaussians' standard deviations, in source pixels."""
    msr_input: Literal["beside", "alone"] = "beside"
    """beside (the network also sees the plain frame) or alone."""
    fill_markings: bool = False
    """Paint over road markings with the pavement around them."""

    @property
    def channels(self) -> list[str]:
        """The names of the network's input channels, in order."""
        if not self.msr:
            return ["grey"]
        return ["grey", "msr"] if self.msr_input == "beside" else ["msr"]


class CrackModelParams(EncoderParams):
    network: Literal["dilated", "segnet", "bisenet"] = "dilated"
    """dilated, or the paper's baselines segnet and bisenet. The keys below shape dilated."""
    encoder_stride: Literal[16, 32] = 16
    """16 leaves out the encoder's last stage."""
    decoder_width: Annotated[int, Field(ge=2)] = 32
    """Channels in the decoder."""
    dilation: bool = True
    """false sets every rate to 1."""
    dilation_rates: tuple[PositiveInt, PositiveInt, PositiveInt] = (4, 2, 1)
    """Of the decoder's convolutions at strides 16, 8 and 4."""
    decoder: Decoder = "refined"
    """refined (ends at stride 4), detailed (at 2, for sharper edges) or linear (the paper's)."""

    @model_validator(mode="after")
    def _check_linear_decoder_width(self) -> Self:
        if self.decoder == "linear" and self.decoder_width != 2:
            raise ValueError("decoder=linear has one channel per class: set decoder_width to 2")
        return self


class CrackTrainParams(TrainParams):
    crop_px: Annotated[int, Field(ge=64, multiple_of=32)] = 256
    """Side of a training crop, after prepare.scale."""
    crack_share: Fraction = 0.6
    """Share of crops that are placed on a crack; the rest fall anywhere."""
    paste_share: Fraction = 0.0
    """Share of crops that are given another crop's cracks."""
    dice_weight: NonNegativeFloat = 1.0
    """Weight of the Dice loss, added to cross-entropy."""


class CrackCalibrateParams(Params):
    filter: bool = True
    """The A/L filter: keep a component if its area A and L = |length - width| are large enough."""
    measure: Measure = _DEFAULT_MEASURE
    """How length and width are taken: centre_line, rotated_box or upright_box."""
    threshold: Probability | None = None
    """The probability that a crack pixel needs; null: choose it on the validation frames."""
    min_area_px: NonNegativeFloat | None = None
    """The limit on A, in source pixels; null: choose it likewise."""
    min_elongation_px: NonNegativeFloat | None = None
    """The limit on L, in source pixels; null: choose it likewise."""
    crack_count_weight: NonNegativeFloat = 0.1
    """Calibration maximises pixel F1 plus this times the F1 of whole cracks."""
    max_crack_loss: Fraction = 0.01
    """The filter may delete at most this share of the correctly found crack pixels."""


class CrackParams(TaskParams):
    data: CrackDataParams = CrackDataParams()
    prepare: CrackPrepareParams = CrackPrepareParams()
    model: CrackModelParams = CrackModelParams()
    train: CrackTrainParams = CrackTrainParams(learning_rate=0.002, encoder_rate_factor=0.5)
    calibrate: CrackCalibrateParams = CrackCalibrateParams()
    mm_per_px: PositiveFloat | None = None
    """Ground size of a pixel in the labelled frames, if known. The bundle records it."""


class CrackPreprocessing(CrackPrepareParams, Preprocessing):
    """`CrackPrepareParams` with `scale` resolved."""

    scale: float = DEFAULT_SCALE


class CrackThresholds(Thresholds):
    """The probability threshold, and the A/L filter's limits in source pixels."""

    threshold: Probability
    min_area_px: NonNegativeFloat = 0
    min_elongation_px: NonNegativeFloat = 0
    measure: Measure = _DEFAULT_MEASURE
