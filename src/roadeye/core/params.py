"""The base class of every parameter model, its validation, and helpers for nested mappings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from roadeye.core.errors import RoadeyeError, format_bullet_list

Fraction = Annotated[float, Field(ge=0, le=1)]


class Params(BaseModel):
    """Frozen, validated settings. Each field's docstring is its comment in `params.yaml`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """Reject a boolean in a non-boolean field, which pydantic would coerce to 0 or 1."""
        field_type = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and field_type not in (bool, bool | None):
            raise ValueError("this is not a true-or-false setting")
        return value


def validate_params[Model: BaseModel](model: type[Model], values: Any, source: object) -> Model:
    """Build `model` from `values`, or raise `RoadeyeError` naming `source` and each invalid key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = [_format_error(details) for details in error.errors()]
        raise RoadeyeError(
            f"{source}: correct these settings:\n{format_bullet_list(messages)}"
        ) from None


def _format_error(details: Mapping[str, Any]) -> str:
    key = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"{key}: unknown key; check its spelling and indentation"
    message = details["msg"].removeprefix("Value error, ")
    suffix = "" if isinstance(details["input"], dict) else f" (got {details['input']!r})"
    return f"{key}: {message}{suffix}" if key else f"{message}{suffix}"


def merge_mappings(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overlay`. Nested mappings are merged recursively."""
    result = dict(base)
    for key, value in overlay.items():
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_mappings(base[key], value) if are_mappings else value
    return result


def flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert {"a": {"b": 1}} to {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flatten_mapping(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def unflatten_mapping(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert {"a.b": 1} to {"a": {"b": 1}}."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        result = merge_mappings(result, value)
    return result
