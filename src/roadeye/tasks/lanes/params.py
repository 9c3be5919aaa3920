"""The `lanes` section of params.yaml, stage by stage, and the thresholds that a bundle stores."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from roadeye.core.params import Fraction, Params
from roadeye.tasks.params import TaskParams, Thresholds
from roadeye.training.params import EncoderParams, TrainParams

_InputSide = Annotated[int, Field(ge=64, multiple_of=32)]
_CropFraction = Annotated[float, Field(ge=0, le=0.9)]
Attention = Literal["softmax", "sigmoid", "none"]
OverlapLoss = Literal["line_iou", "lane_iou", "smooth_l1"]

DEFAULT_NMS_PX = 50.0
"""The NMS distance of CLRNet's released code, in a frame 800 px wide."""


class LanePrepareParams(Params):
    width_px: _InputSide = 320
    """Width of the network's input."""
    height_px: _InputSide = 128
    """Its height, after the cuts."""
    horizon_cut: _CropFraction | None = None
    """Share of rows removed at the top; null: down to just above the highest training label."""
    bonnet_cut: _CropFraction | None = None
    """Share of rows removed at the bottom; null: up to just below the lowest training label."""
    max_lanes: PositiveInt | None = None
    """The most lanes reported in a frame; null: the most in a training frame."""


class LaneModelParams(EncoderParams):
    levels: Annotated[list[Literal[8, 16, 32]], Field(min_length=1, max_length=6)] = [16, 16, 8]
    """The stride of the map that each stage reads; without 32, the encoder ends at 16."""
    attention: Attention = "softmax"
    """ROIGather's attention: softmax, sigmoid, or none to switch it off."""
    sample_points: Annotated[int, Field(ge=2, le=72)] = 12
    """Features sampled along each prior."""
    normalisation: Literal["imagenet", "bgr"] = "imagenet"
    """imagenet (as the encoder was pretrained) or bgr (the authors': BGR over 255)."""


class LaneTrainParams(TrainParams):
    augmentation: Literal["road", "authors"] = "road"
    """road (a vehicle's motion, shadows and hidden patches) or authors (rotations and zooms)."""
    overlap: OverlapLoss = "smooth_l1"
    """The loss on a lane's points: line_iou, lane_iou (CLRerNet's) or smooth_l1."""
    class_weight: NonNegativeFloat = 6.0
    """Weight of the focal classification loss."""
    anchor_weight: NonNegativeFloat = 0.1
    """Weight of the loss on start point, angle and length."""
    length_factor: NonNegativeFloat = 5.0
    """Multiplies the length's part of that loss."""
    overlap_weight: NonNegativeFloat = 4.0
    """Weight of the loss on a lane's points."""
    segmentation_weight: NonNegativeFloat = 2.0
    """Weight of the auxiliary segmentation loss."""
    segmentation_stride: Literal[1, 2, 4, 8] = 4
    """That loss is taken at the input size divided by this."""


class LaneCalibrateParams(Params):
    threshold: Fraction | None = None
    """The score that a lane needs; null: choose it on the validation frames."""
    nms_px: NonNegativeFloat | None = None
    """Lanes closer than this, in a frame 800 wide, are one; null: choose it likewise."""
    common_end: bool | None = None
    """All lanes of a frame reach equally far ahead; null: choose it likewise."""


class LaneParams(TaskParams):
    prepare: LanePrepareParams = LanePrepareParams()
    model: LaneModelParams = LaneModelParams()
    train: LaneTrainParams = LaneTrainParams(
        steps_per_epoch=150, batch_size=4, optimizer="muon", frozen_stages=1
    )
    calibrate: LaneCalibrateParams = LaneCalibrateParams()


class LaneThresholds(Thresholds):
    """`LaneCalibrateParams` with every value resolved."""

    threshold: Fraction
    nms_px: NonNegativeFloat
    common_end: bool = False
