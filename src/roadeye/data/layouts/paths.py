"""What a relative POSIX path says about a file's role and split in a data set."""

import re
import unicodedata
from functools import lru_cache

from roadeye.data.formats.directories import is_image, remove_suffix

_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "pngimages", "photos", "frames"}
_LABEL_WORDS = {
    *("mask", "masks", "label", "labels", "lab", "gt", "gts", "groundtruth", "ground", "truth"),
    *("annotation", "annotations", "annot", "ann", "anns", "seg", "segmentation", "segmentations"),
    *("segmentationclass", "segmentationclasspng"),
}
_ROLE_WORDS = _IMAGE_WORDS | _LABEL_WORDS | {"dir"}
_SPLIT_QUALIFIERS = {"set", "data", "list", "split", "autosplit", "instances", "coco"}
_SPLIT_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:set|data|crop)?(?:20\d\d)?")


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the case-folded words of one path component: "Train_img" gives ("train", "img")."""
    folded_name = unicodedata.normalize("NFC", name).casefold()
    return tuple(word for word in re.split(r"[\s_.-]+", folded_name) if word)


def _remove_role_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in split_words(name) if word not in _ROLE_WORDS)


def make_pairing_key(stem: str) -> tuple[tuple[str, ...], ...]:
    """Return the key that an image and its label share, from a path without its suffix.

    Role words are dropped, so "img_dir/train/1" and "train/masks/1_mask" have the same key.
    """
    *directories, name = stem.split("/")
    name = remove_suffix(name) if is_image(name) else name  # The mask "1.jpg.png" of "1.jpg".
    return *filter(None, map(_remove_role_words, directories)), _remove_role_words(name)


def count_label_words(path: str) -> int:
    """Return the number of words such as "masks" or "gt" in `path`."""
    return sum(word in _LABEL_WORDS for part in path.split("/") for word in split_words(part))


def is_role_directory(name: str) -> bool:
    """Return whether `name` consists of role words alone, as "images" and "ann_dir" do."""
    return bool(split_words(name)) and not _remove_role_words(name)


def parse_split_name(name: str) -> str | None:
    """Return the split that a directory name or file stem declares, or None.

    "valid", "train2017", "test_set" and "instances_val" declare one; "test_track" does not.
    """
    words = [word for word in _remove_role_words(name) if word not in _SPLIT_QUALIFIERS]
    match = _SPLIT_NAME.fullmatch("".join(words))
    return match[1] if match else None


def list_parent_directories(path: str) -> list[str]:
    """Return the ancestors of `path`, deepest first: "a/b/1.jpg" gives ["a/b/", "a/", ""]."""
    return [path[: index + 1] for index in reversed(range(len(path))) if path[index] == "/"] + [""]


def count_shared_directories(first_path: str, second_path: str) -> int:
    """Return the depth of the deepest directory that contains both paths."""
    directories = list_parent_directories(first_path)
    return next(filter(second_path.startswith, directories)).count("/")
