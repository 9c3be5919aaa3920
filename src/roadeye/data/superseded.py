"""The frames that `roadeye add` replaced or found already present, and that `prepare` skips.

Each batch lists them in its own file, so no label file is ever edited or deleted, whatever its
format, and removing a batch directory undoes that batch.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from roadeye.core.files import write_file_atomically
from roadeye.data.formats.records import parse_record
from roadeye.data.formats.text import parse_json, read_text
from roadeye.data.manifest import BATCH_PREFIX

_FILE_NAME = "superseded.jsonl"


class _Entry(BaseModel, defer_build=True):
    image: str
    superseded_by: str


def write_superseded_images(batch_directory: Path, replacements: Mapping[str, str]) -> None:
    """Record the image that replaces each image. Paths are relative to the data set's root."""
    entries = [{"image": old, "superseded_by": new} for old, new in replacements.items()]
    lines = [json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries]
    write_file_atomically(batch_directory / _FILE_NAME, "".join(lines))


def read_superseded_images(root: Path) -> set[str]:
    """Return the images to skip. One whose replacement has been deleted is used again."""
    entries = [
        parse_record(_Entry, parse_json(line, path), path)
        for path in root.glob(f"{BATCH_PREFIX}*/{_FILE_NAME}")
        for line in read_text(path).split("\n")
        if line.strip()
    ]
    return {entry.image for entry in entries if (root / entry.superseded_by).exists()}
