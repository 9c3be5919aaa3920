"""Scanning a data set's JSON files for the frames that they label."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from roadeye.data.formats.coco import CocoImage, parse_coco
from roadeye.data.formats.labelme import is_model_labelled
from roadeye.data.formats.text import parse_json, read_text
from roadeye.data.formats.tusimple import TusimpleFrame, parse_tusimple

Format = Literal["mask", "labelme", "coco", "yolo", "tusimple", "culane"]


@dataclass(frozen=True)
class ImageReference:
    """One frame of the JSON file `label`, and the image path that the file records for it."""

    label: str
    format: Format
    image_path: str
    record: CocoImage | TusimpleFrame | None = None
    has_embedded_image: bool = False
    model_labelled: bool = False


def read_references(root: Path, label: str, formats: tuple[Format, ...]) -> list[ImageReference]:
    """Return the frames of the JSON file `label`; none if it is in none of `formats`."""
    path = root / label
    text = read_text(path)
    first_line = text.lstrip().partition("\n")[0]
    if '"raw_file"' in first_line:
        frames = parse_tusimple(text, path, require_rows=True) if "tusimple" in formats else []
        return [ImageReference(label, "tusimple", frame.raw_file, frame) for frame in frames]
    if path.suffix.lower() == ".jsonl":
        return []
    document = parse_json(text, path)
    if not isinstance(document, dict):
        return []
    if "shapes" in document:
        reference = ImageReference(
            label,
            "labelme",
            str(document.get("imagePath") or path.name),
            has_embedded_image=bool(document.get("imageData")),
            model_labelled=is_model_labelled(document),
        )
        return [reference]
    if "annotations" in document and "coco" in formats:
        images = parse_coco(document, path)
        return [ImageReference(label, "coco", image.file_name, image) for image in images]
    return []
