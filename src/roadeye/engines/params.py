"""Settings of the export stage."""

from typing import Literal

from pydantic import PositiveInt

from roadeye.core.params import Fraction, Params

Precision = Literal["int8", "bf16", "fp32"]


class ExportParams(Params):
    precision: Precision = "int8"
    """The lowest to try: int8, then bf16, then fp32."""
    max_score_drop: Fraction = 0.005
    """A precision is used only if it loses at most this much validation score against fp32."""
    calibration_examples: PositiveInt = 48
    """Training examples from which int8 takes its value ranges."""
