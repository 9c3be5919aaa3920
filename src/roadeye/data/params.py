"""Settings that both tasks' data sets share."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from roadeye.core.params import Params

HeldOutShare = Annotated[float, Field(gt=0, lt=1)]


class DataParams(Params):
    """The `data` section: which label names to learn."""

    labels: list[str] = []
    """Label names or mask values to learn. `roadeye init` records them."""
    other_labels: list[str] = []
    """Labels to treat as background. A label in neither list is an error."""
    ignore_labels: list[str] = []
    """Labels left out of the loss and the metrics, such as the mask value 255."""


class SplitParams(Params):
    """The `split` section: how new frames are assigned to train, val and test."""

    val: HeldOutShare = 0.15
    """Share of frames for validation. Frames already in data/splits never move."""
    test: HeldOutShare = 0.2
    """Share of frames for the final test."""
    run_length: PositiveInt | None = None
    """Consecutive frames kept in one split if no groups are given; null: a 20th, up to 50."""
    seed: NonNegativeInt = 0
    """Seeds the order in which groups are assigned."""

    @model_validator(mode="after")
    def _check_share_sum(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(f"val={self.val} and test={self.test} must add up to less than 1")
        return self
