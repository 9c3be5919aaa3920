"""Validation that the label file formats share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from roadeye.core.errors import FileError

MAX_POINTS = 100_000
MAX_COORDINATE_PX = 100_000

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE_PX, le=MAX_COORDINATE_PX)]


def _convert_number_to_text(value: Any) -> Any:
    return str(value).removesuffix(".0") if isinstance(value, int | float) else value


RecordId = Annotated[str, BeforeValidator(_convert_number_to_text)]
"""1, 1.0 and "1" are the same id: exporters mix the types within one file."""


def parse_record[Model: BaseModel](model: type[Model], value: Any, source: str | Path) -> Model:
    """Validate `value` as `model`, or raise a `FileError` that names the first invalid field."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        field_path = ".".join(map(str, first_error["loc"])) or "content"
        fault = f"{field_path}: {first_error['msg'].removeprefix('Value error, ')}"
        raise FileError(source, fault, "Correct it, or export it again") from None


def check_pixel_coordinates(
    shapes: Sequence[np.ndarray], size: tuple[int, int], source: str | Path
) -> None:
    """Refuse one frame's (N, 2) shapes if they cannot be pixels of a (width, height) frame.

    Shapes may leave the frame. They are refused if all lie within 1 px of the origin, as
    normalised coordinates do, or if none reaches into the frame.
    """
    bounds = np.array([(points.min(0), points.max(0)) for points in shapes if len(points)])
    if not len(bounds):
        return
    if np.abs(bounds).max() <= 1.05 and (bounds % 1).any():
        fault = "all coordinates are between 0 and 1, so they are fractions and not pixels"
        raise FileError(source, fault, "Multiply them by the image's width and height")
    intersects_frame = ((bounds[:, 0] < size) & (bounds[:, 1] >= 0)).all(axis=1)
    if not intersects_frame.any():
        fault = "all shapes lie outside the {}x{} frame".format(*size)
        raise FileError(source, fault, "Resize the labels with their images")
