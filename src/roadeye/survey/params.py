"""The options of a survey, other than its frames and models."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from roadeye.core.params import Params

Scale = Annotated[float, Field(ge=0.05, le=100)]


class Mounting(Params):
    """A downward camera's scale, or an oblique camera's ground points."""

    mm_per_px: Scale | None = None
    mm_per_px_along: Scale | None = None
    ahead: Literal["top", "bottom"] | None = None
    ground_points: Path | None = None

    @model_validator(mode="after")
    def _check_single_scale(self) -> Self:
        if self.ground_points and (self.mm_per_px or self.mm_per_px_along or self.ahead):
            raise ValueError("--ground-points replaces --mm-per-px and --ahead; give one kind")
        if not self.ground_points and not self.mm_per_px:
            raise ValueError("the ground scale is missing: give --mm-per-px or --ground-points")
        if self.mm_per_px and not self.ahead:
            raise ValueError("the leading image edge is missing: give --ahead top or bottom")
        return self


class Positions(Params):
    """Evenly spaced frames, or an index. Lengths are in metres."""

    frame_length: PositiveFloat | None = None
    start: str | None = None
    falling: bool = False
    route: str = ""
    index: Path | None = None
    encoding: str | None = None
    """The text encoding of `index`."""

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.index and (self.frame_length or self.start or self.falling):
            raise ValueError("--index replaces --frame-length, --start and --falling")
        if not self.index and not self.frame_length:
            raise ValueError("the frame positions are missing: give --frame-length or --index")
        return self


class Rules(Params):
    """The agency's reporting rules, in metres. Predictions do not depend on them."""

    lane_centre: float = 0.0
    wheel_path_width: PositiveFloat = 1.0  # AASHTO R 85
    wheel_path_gap: NonNegativeFloat = 0.375  # AASHTO R 85: lane centre to the path's inner edge.
    influence_width: PositiveFloat = 0.2
    dr_weight: PositiveFloat = 0.1
    review: NonNegativeInt = 0
