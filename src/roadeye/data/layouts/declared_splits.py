"""The splits that a data set declares through its directory names and list files."""

import posixpath
import re
from pathlib import Path

from roadeye.core.console import print_warning
from roadeye.data.formats.directories import (
    IMAGE_SUFFIXES,
    get_suffix,
    normalise_relative_path,
    remove_suffix,
)
from roadeye.data.formats.text import read_text
from roadeye.data.layouts.image_index import MAX_TAIL_LENGTH, ImageIndex
from roadeye.data.layouts.paths import parse_split_name

_SPLIT_PRECEDENCE = (None, "train", "val", "test")
_FIRST_IMAGE_PATH = re.compile(
    rf".*?({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})(?=[\s,]|$)", re.IGNORECASE
)
# VOC lists other splits of the same images for its other tasks.
_OTHER_VOC_TASK = re.compile(r"(^|/)ImageSets/(Main|Layout|Action)/")


def merge_splits(first_split: str | None, second_split: str | None) -> str | None:
    """Return the split of a frame that is declared twice: test outranks val, and val train."""
    return max(first_split, second_split, key=_SPLIT_PRECEDENCE.index)


def parse_directory_split(image: str) -> str | None:
    """Return the split that the deepest split directory above `image` declares, or None."""
    directories = reversed(image.split("/")[:-1])
    return next(filter(None, map(parse_split_name, directories)), None)


def parse_file_split(path: str) -> str | None:
    """Return the split that a file name such as "val.txt" or "test_label.json" declares."""
    return parse_split_name(remove_suffix(posixpath.basename(path)))


def is_split_list(path: str) -> bool:
    """Return whether `path` is named like a list of one split's images."""
    is_text = get_suffix(path) in (".txt", ".lst")
    return is_text and bool(parse_file_split(path)) and not _OTHER_VOC_TASK.search(path)


def read_image_list(path: Path) -> list[str]:
    """Return the image path or stem on each line, without the mask and flags that may follow."""
    lines = filter(str.strip, read_text(path).splitlines())
    entries = [match[0] if (match := _FIRST_IMAGE_PATH.match(line)) else line for line in lines]
    return list(map(normalise_relative_path, entries))


def read_split_lists(
    root: Path, list_files: list[str], images: ImageIndex
) -> dict[str, str | None]:
    """Return the split of every image that `list_files`, which are relative to `root`, name."""
    splits: dict[str, str | None] = {}
    # Deepest scope first, so that a top-level list cannot name a batch's listed images.
    scopes: dict[str, str] = {}
    for list_file in sorted(list_files, key=lambda path: -len(images.find_scope(path))):
        split, scope = parse_file_split(list_file), images.find_scope(list_file)
        unmatched_entries = []
        for entry in read_image_list(root / list_file):
            # Clips reuse file names, so a long entry must match by its directories too.
            min_tail_length = MAX_TAIL_LENGTH - 1 if entry.count("/") > 1 else 1
            matches = images.find_by_reference(list_file, entry, min_tail_length=min_tail_length)
            matches = [image for image in matches if scopes.setdefault(image, scope) == scope]
            for image in matches:
                splits[image] = merge_splits(splits.get(image), split)
            if not matches:
                unmatched_entries.append(entry)
        if unmatched_entries:
            print_warning(
                f"{root / list_file}: {len(unmatched_entries)} lines name no image of the data "
                f"set and are skipped. The first is {unmatched_entries[0]!r}."
            )
    return splits
