"""One frame's decoded label, and the roles of the class names in a data set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from roadeye.core.errors import RoadeyeError
from roadeye.data.formats.images import Size
from roadeye.data.params import DataParams

IGNORE_LABEL = "__ignore__"
RESERVED_LABELS = {IGNORE_LABEL, "_background_"}  # labelme's conventions.
BINARY_VALUES = {"1", "255", "65535"}
"""The foreground values that tools write in a mask with one class."""

_VOID_VALUE = "255"
_MAX_CLASS_INDEX = 20  # VOC's class count. Higher mask values are grey levels.


@dataclass(frozen=True)
class Label:
    """The label of one frame."""

    truth: bytes
    """The task's own encoding of the label."""
    size: Size
    """The (width, height) in pixels that the label file was drawn at."""
    positives: int
    """The number of crack pixels, or of lanes."""
    unknown: list[str] = field(default_factory=list)
    """The file's class names that `DataParams` gives no role."""


def normalise_label(name: str) -> str:
    """Return the comparison key of `name`, which ignores case, spaces and underscores."""
    key = name.strip().casefold()
    return key if key in RESERVED_LABELS else "".join(key.replace("_", " ").split())


def normalise_labels(names: Iterable[str]) -> set[str]:
    """Return the comparison keys of `names`."""
    return set(map(normalise_label, names))


def list_distinct_labels(names: Iterable[str]) -> list[str]:
    """Return one spelling of each unreserved name, sorted, with numbers first in numeric order."""
    spellings = {normalise_label(name): name.strip() for name in sorted(names)}
    unreserved_names = [name for key, name in spellings.items() if key not in RESERVED_LABELS]
    return sorted(unreserved_names, key=lambda name: (not name.isdecimal(), name.zfill(8)))


def exclude_labels(names: Iterable[str], excluded_names: Iterable[str]) -> list[str]:
    """Return the distinct unreserved `names` that are not among `excluded_names`."""
    excluded_keys = normalise_labels(excluded_names)
    return [n for n in list_distinct_labels(names) if normalise_label(n) not in excluded_keys]


def are_binary_masks(names_by_file: list[list[str]]) -> bool:
    """Return whether every file has at most one class, stored as one of `BINARY_VALUES`."""
    return all(len(set(names)) < 2 and set(names) <= BINARY_VALUES for names in names_by_file)


def has_colour_labels(data: DataParams) -> bool:
    """Return whether `data.labels` are all #rrggbb colours, so that palettes are read by colour."""
    return bool(data.labels) and all(name.startswith("#") for name in data.labels)


def assign_label_roles[ParamsT: DataParams](
    names_by_file: list[list[str]],
    data: ParamsT,
    choose_default_labels: Callable[[list[list[str]]], list[str]],
    source: Path,
) -> ParamsT:
    """Return `data` with every class name in `labels`, `other_labels` or `ignore_labels`.

    Names that `data` lists keep their role. `choose_default_labels` fills an empty `labels`.
    Beside small class indices, 255 is ignored, as in VOC and mmsegmentation. Raises
    `RoadeyeError`, naming `source`, if no file has a name in `data.labels`.
    """
    assigned_names = data.other_labels + data.ignore_labels
    names_by_file = [exclude_labels(names, assigned_names) for names in names_by_file]
    found_names = list_distinct_labels(name for names in names_by_file for name in names)
    labels = data.labels or choose_default_labels(names_by_file)
    absent_labels = exclude_labels(labels, found_names) if found_names else []
    remaining_names = exclude_labels(found_names, labels)
    ignore_labels = data.ignore_labels

    if _VOID_VALUE in remaining_names and _are_class_indices(labels + remaining_names):
        ignore_labels = [*ignore_labels, _VOID_VALUE]
        remaining_names.remove(_VOID_VALUE)
    elif set(labels) <= BINARY_VALUES and are_binary_masks(names_by_file):
        labels, remaining_names, absent_labels = labels + remaining_names, [], []
    if absent_labels:
        raise RoadeyeError(
            f"{source}: no file has the label {', '.join(absent_labels)}. "
            f"Use one of: {', '.join(found_names)}."
        )
    other_labels = data.other_labels + remaining_names
    return data.model_copy(
        update={"labels": labels, "other_labels": other_labels, "ignore_labels": ignore_labels}
    )


def _are_class_indices(names: list[str]) -> bool:
    """Return whether `names`, apart from 255, are indices and not grey levels or words."""
    values = [name for name in names if name != _VOID_VALUE]
    if not all(value.isdecimal() for value in values):
        return False
    return max(map(int, values), default=0) <= max(_MAX_CLASS_INDEX, 2 * len(values))
