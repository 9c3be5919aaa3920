"""Writing predictions as labelme files, for people to correct."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from roadeye.core.files import write_file_atomically
from roadeye.data.formats.directories import get_suffix
from roadeye.data.formats.frames import InputFrame
from roadeye.data.formats.images import Size, encode_image, read_image_bytes
from roadeye.data.formats.labelme import Shape, format_labelme
from roadeye.data.identity import compute_pixel_hash

_REVIEW_NAME_PATTERN = re.compile(r"[._-]review-[0-9a-f]{12}")


def write_review_files(
    output_directory: Path, frame: InputFrame, shapes: list[Shape], size: Size
) -> None:
    """Like `write_labelme_pair`, but with a hash of the pixels in the file names.

    Cameras reuse file names, and these files are moved among those of earlier surveys.
    """
    pixel_hash = compute_pixel_hash(frame.read(colour=False))
    renamed_frame = replace(frame, stem=f"{frame.stem}.review-{pixel_hash[:12]}")
    write_labelme_pair(output_directory, renamed_frame, shapes, size)


def is_review_file(path: str) -> bool:
    """Return whether `write_review_files` named the file, even if a tool has since added to it."""
    return bool(_REVIEW_NAME_PATTERN.search(posixpath.basename(path)))


def write_labelme_pair(
    output_directory: Path, frame: InputFrame, shapes: list[Shape], size: Size
) -> None:
    """Write the image and `<frame.stem>.json`, flagged as unreviewed.

    `shapes` are in the pixels of an image of `size` (width, height).
    """
    if frame.path:
        suffix, content = get_suffix(frame.name), read_image_bytes(frame.path)
    else:
        suffix, content = ".png", encode_image(frame.read(colour=True), ".png")
    image_path = output_directory / f"{frame.stem}{suffix}"
    write_file_atomically(image_path, content)
    text = format_labelme(shapes, image_path.name, size, unreviewed=True)
    write_file_atomically(output_directory / f"{frame.stem}.json", text)
