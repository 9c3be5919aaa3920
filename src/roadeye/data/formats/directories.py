"""Listing the files of a user's directory, and handling their names."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from natsort import natsorted

from roadeye.core.errors import FileError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}

_SYSTEM_NAME = re.compile(
    r"""
    \..*                                                   # Hidden: .Trash-1000, .@__thumb
    | (eh)?thumbs\.db | desktop\.ini | \$recycle\.bin | recycle[rd] | found\.\d{3}
    | system\ volume\ information                          # Windows
    | __macosx | network\ trash\ folder | temporary\ items  # macOS
    | lost\+found | lost\.dir                              # Linux and Android
    | @eadir | @tmp | @sharebin | \#recycle | \#snapshot    # Synology
    | @recycle | @recently-snapshot | @__thumb | @transcode  # QNAP
    | ~snapshot                                            # NetApp
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def list_files(root: Path) -> list[str]:
    """Return the files under `root` as relative POSIX paths, in natural order.

    Symbolic links are followed. Hidden files, and the thumbnail, trash and snapshot directories
    of operating systems and file servers, are skipped.
    """
    if not root.is_dir():
        raise FileError(root, "no such directory", "Check the path")
    names = sorted(_walk_directory(root, "", {root.resolve()}))
    return natsorted(names, key=lambda name: name.split("/"))


def _walk_directory(directory: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
    with os.scandir(directory) as entries:
        for entry in entries:
            if _SYSTEM_NAME.fullmatch(entry.name):
                continue
            name = prefix + entry.name
            if not entry.is_dir():
                _check_name_encoding(name, directory)
                yield name
            elif (target := Path(entry).resolve()) not in ancestors:
                yield from _walk_directory(Path(entry), f"{name}/", ancestors | {target})


def _check_name_encoding(name: str, directory: Path) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        fault = f"the file name {os.fsencode(name)!r} is not UTF-8"
        raise FileError(directory, fault, "Rename it, or unzip with `unzip -O GBK`") from None


def get_suffix(name: str) -> str:
    """Return the last suffix of `name` in lower case, with its dot."""
    return PurePosixPath(name).suffix.lower()


def is_image(name: str) -> bool:
    """Return whether `name` has the suffix of a supported image format."""
    return get_suffix(name) in IMAGE_SUFFIXES


def remove_suffix(name: str) -> str:
    """Return `name` without its last suffix."""
    return name[: len(name) - len(get_suffix(name))]


def normalise_relative_path(typed: str) -> str:
    """Convert a path from a list or table to relative POSIX form, whichever slashes it has."""
    return PurePosixPath(typed.strip().replace("\\", "/").lstrip("/")).as_posix()


def make_output_stems(names: Sequence[str]) -> list[str]:
    """Return a unique stem per name. Names that collide (`a.jpg`, `a.png`) keep the suffix."""
    stems = [remove_suffix(name) for name in names]
    use_counts = Counter(text.casefold() for text in (*stems, *names))
    return [
        stem if use_counts[stem.casefold()] == 1 else name
        for stem, name in zip(stems, names, strict=True)
    ]
