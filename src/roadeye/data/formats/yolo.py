"""Ultralytics YOLO segmentation labels: one `class x y x y ...` polygon per line, normalised."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.coco import Instance
from roadeye.data.formats.directories import get_suffix
from roadeye.data.formats.images import Size
from roadeye.data.formats.records import MAX_POINTS
from roadeye.data.formats.text import parse_yaml, read_text

_YAML_SUFFIXES = (".yaml", ".yml")
_BOX_VALUE_COUNT = 4
_MAX_OVERSHOOT = 0.5  # Exporters do not always clip polygons to the frame.


@dataclass(frozen=True)
class YoloClasses:
    """Class names by class index. If there are none, a class is named by its index."""

    names: dict[str, str]


def is_class_file(path: str) -> bool:
    """Return whether `path` may hold class names: data.yaml, classes.txt or obj.names."""
    is_list = posixpath.basename(path).lower() in ("classes.txt", "obj.names")
    return is_list or get_suffix(path) in _YAML_SUFFIXES


def read_classes(path: Path) -> YoloClasses | None:
    """Read a class file; return None for a YAML file without a `names` list or mapping."""
    text = read_text(path)
    if path.suffix.lower() in _YAML_SUFFIXES:
        document = parse_yaml(text, path)
        names = document.get("names") if isinstance(document, dict) else None
    else:
        names = text.rstrip().splitlines()
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict):
        return None
    return YoloClasses({str(index): str(name).strip() for index, name in names.items()})


def read_instances(path: Path, classes: YoloClasses, size: Size) -> list[Instance]:
    """Read a label file, scaling its polygons to the pixels of a (width, height) frame."""
    instances = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        class_index, coordinates = _parse_line(line, line_number, path)
        if classes.names and class_index not in classes.names:
            fault = f"line {line_number} has the class {class_index}, which has no name"
            raise FileError(path, fault, "Add it to `names` in data.yaml, or to classes.txt")
        polygon = (coordinates.reshape(-1, 2) * size).ravel().tolist()
        segmentation = None if len(coordinates) == _BOX_VALUE_COUNT else [polygon]
        instances.append(Instance(classes.names.get(class_index, class_index), segmentation))
    return instances


def _parse_line(line: str, line_number: int, path: Path) -> tuple[str, np.ndarray]:
    words = line.split(maxsplit=2 * MAX_POINTS + 1)
    if len(words) > 2 * MAX_POINTS + 1:
        fault = f"line {line_number} has over {MAX_POINTS:,} points"
        raise FileError(path, fault, "Simplify the polygon")
    try:
        values = np.array(words, float)
    except ValueError:
        values = np.array([np.nan])
    if len(values) < 3 or len(values) % 2 == 0 or not (values[0] >= 0 and values[0].is_integer()):
        fault = f"line {line_number} is not a class index followed by pairs of coordinates"
        raise FileError(path, fault, "Write each polygon as `class x y x y ...`")
    if not (np.abs(values[1:] - 0.5) <= 0.5 + _MAX_OVERSHOOT).all():
        fault = f"line {line_number} has coordinates outside 0 to 1"
        raise FileError(path, fault, "Divide them by the image's width and height")
    return str(int(values[0])), values[1:]
