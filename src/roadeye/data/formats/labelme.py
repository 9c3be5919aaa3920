"""labelme files of version 2 and later, and X-AnyLabeling's dialect of them."""

import base64
import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, FiniteFloat

from roadeye.core.errors import FileError
from roadeye.data.formats.images import Size, check_size, decode_image, encode_image
from roadeye.data.formats.masks import ClassMap
from roadeye.data.formats.records import (
    MAX_POINTS,
    Coordinate,
    RecordId,
    check_pixel_coordinates,
    parse_record,
)
from roadeye.data.formats.text import parse_json, read_text

UNREVIEWED = "unreviewed"
LINE_TYPES = ("line", "linestrip")
_MODEL_LABELLED_KEY = "modelLabelled"
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_MIN_POINT_COUNTS = (
    dict.fromkeys(_POLYGON_TYPES, 3)
    | dict.fromkeys([*LINE_TYPES, "rectangle", "circle", "mask"], 2)
    | dict.fromkeys(["point", "points"], 1)
)


class UnreviewedError(FileError):
    """The file holds a model's prediction, and its `unreviewed` flag is still set."""


class Shape(BaseModel, coerce_numbers_to_str=True):
    """One shape, with (x, y) `points` in pixels."""

    label: str
    points: list[tuple[Coordinate, Coordinate]] = Field(max_length=MAX_POINTS, fail_fast=True)
    shape_type: str | None = None
    group_id: RecordId | None = None
    """Shapes with the same label and `group_id` are parts of one instance."""
    mask: str | None = None
    """The base64 PNG of a "mask" shape, whose `points` are its bounding box."""

    @property
    def kind(self) -> str:
        """The shape type. Version 2 records none, and has polygons only."""
        return self.shape_type or "polygon"


class LabelmeFile(BaseModel):
    """The fields of a labelme file that describe its label."""

    shapes: list[Shape] | None
    flags: dict[str, Any] | None = None
    width: FiniteFloat | None = Field(None, alias="imageWidth")
    height: FiniteFloat | None = Field(None, alias="imageHeight")

    def get_size(self, image_size: Size) -> Size:
        """Return the (width, height) that the shapes refer to; `image_size` if none is recorded."""
        width, height = int(self.width or 0), int(self.height or 0)
        return (width, height) if min(width, height) > 0 else image_size


def read_labelme(path: Path) -> LabelmeFile:
    """Read a labelme file. Raises `UnreviewedError` if its `unreviewed` flag is set."""
    labelme_file = parse_record(LabelmeFile, parse_json(read_text(path), path), path)
    if (labelme_file.flags or {}).get(UNREVIEWED):
        remedy = f"Correct it in labelme, then clear its `{UNREVIEWED}` flag"
        raise UnreviewedError(path, "model-labelled and not yet reviewed", remedy)
    return labelme_file


def is_model_labelled(document: dict[str, Any]) -> bool:
    """Return whether a parsed labelme file began as a prediction, reviewed since or not."""
    # labelme keeps unknown top-level keys, and saves a cleared flag as false.
    flags = document.get("flags")
    return _MODEL_LABELLED_KEY in document or (isinstance(flags, dict) and UNREVIEWED in flags)


def read_embedded_image(path: Path) -> bytes:
    """Return the encoded image in the file's `imageData`."""
    return _decode_base64(parse_json(read_text(path), path)["imageData"], path)


def _decode_base64(text: str, path: Path) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError, TypeError:
        raise FileError(path, "its embedded image is damaged", "Save it again") from None


def draw_shapes(
    shapes: list[Shape],
    size: Size,
    line_width_px: int,
    path: Path,
    unused_labels: Collection[str] = (),
) -> ClassMap:
    """Rasterise `shapes` at (width, height) `size` as labelme does: later ones cover earlier ones.

    A shape with too few points to have an area is skipped. A shape that cannot be drawn is an
    error, unless its label is in `unused_labels`.
    """
    check_size(size, path)
    names = list(dict.fromkeys(shape.label for shape in shapes))
    if len(names) > 255:
        raise FileError(path, "more than 255 different labels", "Use one label per class")
    canvas = Image.new("L", size)
    outlines = []
    for shape in shapes:
        if len(shape.points) < _MIN_POINT_COUNTS.get(shape.kind, 0):
            continue
        try:
            _draw_shape(canvas, shape, names.index(shape.label) + 1, line_width_px, path)
        except FileError:
            if shape.label not in unused_labels:
                raise
        if shape.label not in unused_labels:
            outlines.append(np.array(shape.points))
    check_pixel_coordinates(outlines, size, path)
    return ClassMap(np.asarray(canvas), names)


def _draw_shape(
    canvas: Image.Image, shape: Shape, value: int, line_width_px: int, path: Path
) -> None:
    if shape.kind not in _MIN_POINT_COUNTS:
        fault = f"a {shape.label!r} has the unsupported shape_type {shape.kind!r}"
        raise FileError(path, fault, "Draw it as a polygon")
    drawing = ImageDraw.Draw(canvas)
    xs, ys = zip(*shape.points, strict=True)
    if shape.kind in _POLYGON_TYPES:
        drawing.polygon(shape.points, fill=value, outline=value)
    elif shape.kind == "rectangle":
        drawing.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=value)
    elif shape.kind == "circle":
        drawing.circle(shape.points[0], math.dist(*shape.points[:2]), fill=value, outline=value)
    elif shape.kind in LINE_TYPES:
        drawing.line(shape.points, fill=value, width=line_width_px)
        for joint in shape.points[1:-1]:
            drawing.circle(joint, (line_width_px - 1) / 2, fill=value)
    elif shape.kind == "mask":
        if not shape.mask:
            fault = f"a {shape.label!r} is a mask shape without its mask"
            raise FileError(path, fault, "Draw it again")
        mask = decode_image(_decode_base64(shape.mask, path), path, colour=False)
        canvas.paste(value, (int(min(xs)), int(min(ys))), Image.fromarray(mask > 0))
    else:
        for point in shape.points:
            drawing.circle(point, line_width_px / 2, fill=value)


def convert_mask_to_shape(label: str, mask: np.ndarray, left: int, top: int) -> Shape:
    """Convert a connected (H, W) boolean region at (`left`, `top`) px to an editable polygon.

    A region with a hole, or too thin for a polygon, becomes a mask shape.
    """
    pixels = mask.astype(np.uint8)
    outlines, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corners = cv2.approxPolyDP(outlines[0], 1.0, True).reshape(-1, 2) + (left, top)
    if len(outlines) == 1 and len(corners) >= 3:
        return Shape(label=label, points=corners.tolist(), shape_type="polygon")
    box = [(left, top), (left + mask.shape[1] - 1, top + mask.shape[0] - 1)]
    content = base64.b64encode(encode_image(pixels, ".png")).decode()
    return Shape.model_validate(
        {"label": label, "points": box, "shape_type": "mask", "mask": content}
    )


def format_labelme(shapes: list[Shape], image_path: str, size: Size, *, unreviewed: bool) -> str:
    """Return a labelme file for a (width, height) image. `unreviewed` marks it as a prediction."""
    document: dict[str, Any] = {
        "version": "5.5.0",
        "flags": {UNREVIEWED: True} if unreviewed else {},
        "shapes": [
            {**shape.model_dump(exclude_none=True), "group_id": None, "flags": {}}
            for shape in shapes
        ],
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }
    if unreviewed:
        document[_MODEL_LABELLED_KEY] = True
    return json.dumps(document, ensure_ascii=False)
