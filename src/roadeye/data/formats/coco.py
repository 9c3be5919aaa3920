"""COCO segmentation files: polygons and run-length masks."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, field_validator

from roadeye.core.errors import FileError
from roadeye.data.formats.images import Size, check_size
from roadeye.data.formats.masks import ClassMap
from roadeye.data.formats.records import (
    MAX_POINTS,
    Coordinate,
    RecordId,
    check_pixel_coordinates,
    parse_record,
)

UNCATEGORISED = "uncategorised"
"""The class name of an annotation without `category_id`, which VIA exports."""

# pycocotools 2.0.11 triggers a numpy 2 deprecation warning on every decode.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")


_Polygon = Annotated[list[Coordinate], Field(max_length=2 * MAX_POINTS, fail_fast=True)]


class _RunLengths(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[NonNegativeInt]


class _Image(BaseModel):
    id: RecordId
    file_name: str
    width: NonNegativeInt | None = None
    height: NonNegativeInt | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: RecordId
    name: str


class _Annotation(BaseModel):
    image_id: RecordId
    category_id: RecordId | None = None
    segmentation: list[_Polygon] | _RunLengths | None = None

    @field_validator("segmentation", mode="before")
    @classmethod
    def _nest_polygons(cls, value: Any) -> Any:
        """Rewrite [x, y, ...] and [[x, y], ...] as [[x, y, ...]], and [] or [[]] as None."""
        if not isinstance(value, list):
            return value or None
        if not all(isinstance(item, list) for item in value):
            return [value]
        if len(value) > 2 and all(len(item) == 2 for item in value):
            return [[coordinate for point in value for coordinate in point]]
        return value if any(value) else None


class _Document(BaseModel):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation]


@dataclass(frozen=True)
class Instance:
    """One annotated object."""

    class_name: str
    segmentation: list[list[float]] | _RunLengths | None
    """Polygons as [x, y, x, y, ...] in pixels, or run lengths; None for a box alone."""


@dataclass(frozen=True)
class CocoImage:
    """One image record and its annotations."""

    file_name: str
    size: Size | None
    """(width, height) in pixels; None if the exporter did not record it."""
    instances: list[Instance]


def parse_coco(value: Any, path: Path) -> list[CocoImage]:
    """Return the images of the parsed JSON `value`. Duplicate and undefined ids are errors."""
    document = parse_record(_Document, value, path)
    images = _index_by_id(document.images, "images", path)
    categories = _index_by_id(document.categories, "categories", path)
    class_names: dict[str | None, str] = {key: item.name for key, item in categories.items()}
    class_names[None] = UNCATEGORISED
    instances = defaultdict(list)
    for item in document.annotations:
        if item.image_id not in images:
            fault = f"an annotation has image_id {item.image_id}, which `images` does not list"
            raise FileError(path, fault, "Export it again")
        if item.category_id not in class_names:
            fault = f"category_id {item.category_id} is used, but `categories` does not list it"
            raise FileError(path, fault, "Export it again")
        instances[item.image_id].append(Instance(class_names[item.category_id], item.segmentation))
    return [
        CocoImage(
            image.file_name,
            (image.width, image.height) if image.width and image.height else None,
            instances[image.id],
        )
        for image in images.values()
    ]


def _index_by_id[Record: (_Image, _Category)](
    records: list[Record], list_name: str, path: Path
) -> dict[str, Record]:
    records_by_id: dict[str, Record] = {}
    for record in records:
        if records_by_id.setdefault(record.id, record) != record:
            fault = f"duplicate id {record.id} in `{list_name}`, so its annotations are ambiguous"
            raise FileError(path, fault, "Export it again with unique ids")
    return records_by_id


def draw_instances(
    instances: list[Instance], class_names: Sequence[str], size: Size, path: Path
) -> ClassMap:
    """Rasterise the instances of `class_names` at (width, height) `size`, as pycocotools does.

    Instances may overlap: a later name in `class_names` covers an earlier one, whatever the order
    in the file. Instances of other classes are neither drawn nor checked.
    """
    check_size(size, path)
    index = np.zeros(size[::-1], np.uint16)
    outlines = []
    for value, class_name in enumerate(class_names, 1):
        for segmentation in (i.segmentation for i in instances if i.class_name == class_name):
            if segmentation is None:
                fault = f"a {class_name!r} is only a box"
                raise FileError(path, fault, "Outline it, or remove it")
            if isinstance(segmentation, _RunLengths):
                index[_decode_run_lengths(segmentation, size, path) > 0] = value
            elif polygons := _select_polygons_with_area(segmentation, path):
                outlines += [np.reshape(polygon, (-1, 2)) for polygon in polygons]
                run_lengths = coco_mask.merge(coco_mask.frPyObjects(polygons, *index.shape))
                index[coco_mask.decode(run_lengths) > 0] = value
    check_pixel_coordinates(outlines, size, path)
    return ClassMap(index, list(class_names))


def _select_polygons_with_area(polygons: list[list[float]], path: Path) -> list[list[float]]:
    """Drop polygons of one or two points, which mask-to-polygon exporters leave behind."""
    if any(len(polygon) % 2 for polygon in polygons):
        raise FileError(path, "a polygon has an odd number of coordinates", "Export it again")
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _decode_run_lengths(run_lengths: _RunLengths, size: Size, path: Path) -> np.ndarray:
    width, height = size
    counts = run_lengths.counts
    encoded: Any = {"size": [height, width], "counts": counts}
    fault = f"a run-length mask does not fit its {width}x{height} image"
    size_error = FileError(path, fault, "Export it again")
    if run_lengths.size != (height, width):
        raise size_error
    if isinstance(counts, list):
        if sum(counts) != height * width:
            raise size_error
        return coco_mask.decode(coco_mask.frPyObjects(encoded, height, width))
    try:
        mask = coco_mask.decode(encoded)
    except ValueError, OverflowError:
        raise size_error from None
    # pycocotools leaves the pixels after truncated runs uninitialised, and raises no error.
    if coco_mask.encode(mask)["counts"].decode() != counts:
        raise size_error
    return mask
