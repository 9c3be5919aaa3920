"""Looking up a data set's image files by a label file's name, or by a path that it records."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from roadeye.data.formats.directories import (
    get_suffix,
    is_image,
    normalise_relative_path,
    remove_suffix,
)
from roadeye.data.layouts.paths import (
    count_label_words,
    count_shared_directories,
    is_role_directory,
    list_parent_directories,
    make_pairing_key,
    split_words,
)

MAX_TAIL_LENGTH = 3
"""The number of trailing path components by which images are indexed."""

_URL_PREFIX_OR_QUERY = re.compile(r"^.*\?d=|\?.*$")
_UPLOAD_PREFIX = re.compile(r"(^|/)[0-9a-f]{8}(-|__)(?=[^/]+$)")

type _Tail = tuple[tuple[str, ...], ...]


class ImageIndex:
    """An index of relative image paths. Lookups return all equally good matches."""

    def __init__(self, images: Iterable[str]) -> None:
        self._images = dict.fromkeys(images)
        self._by_key: dict[_Tail, list[str]] = defaultdict(list)
        self._by_tail: dict[_Tail, list[str]] = defaultdict(list)
        self._directories: set[str] = {""}
        for image in self._images:
            self._by_key[make_pairing_key(remove_suffix(image))].append(image)
            self._directories.update(list_parent_directories(image))
            tail = _make_tail(image)
            for length in range(1, len(tail) + 1):
                self._by_tail[tail[-length:]].append(image)

    def find_by_stem(
        self, label_stem: str, is_eligible: Callable[[str], bool] = lambda _: True
    ) -> list[str]:
        """Return the nearest images named like the label path `label_stem`, which has no suffix."""
        label_name = posixpath.basename(label_stem)

        def rank_image(image: str) -> tuple[int, ...]:
            name = posixpath.basename(image)
            matched_names = [text for text in (name, remove_suffix(name)) if text in label_name]
            return (
                max(map(len, matched_names), default=0),
                count_shared_directories(label_stem, image),
                -count_label_words(image),
                -image.count("/"),
            )

        candidates = self._by_key.get(make_pairing_key(label_stem), [])
        return _select_best(list(filter(is_eligible, candidates)), rank_image)

    def find_relative_path(self, label: str, reference: str) -> str | None:
        """Return the image at exactly `reference`, relative to the file `label`, or None."""
        path = join_reference(label, reference)
        return path if path in self._images else None

    def find_by_reference(
        self,
        label: str,
        reference: str,
        is_eligible: Callable[[str], bool] = lambda _: True,
        min_tail_length: int = 1,
    ) -> list[str]:
        """Return the images in the scope of the file `label` whose paths end as `reference` does.

        `reference` may be absolute, a URL or percent-encoded, and may lack its suffix. At least
        its last `min_tail_length` components must match.
        """
        scope = self.find_scope(label)
        for path in _list_reference_spellings(reference):
            tail, suffix = _make_tail(path), get_suffix(path) if is_image(path) else ""
            for length in reversed(range(min(min_tail_length, len(tail)), len(tail) + 1)):
                candidates = [
                    image
                    for image in self._by_tail.get(tail[-length:], [])
                    if image.startswith(scope)
                    and image.lower().endswith(suffix)
                    and is_eligible(image)
                ]
                if candidates:
                    return _select_by_context(candidates, label, path)
        return []

    def find_scope(self, label: str) -> str:
        """Return the directory whose images the file `label` can name, with a trailing slash.

        It is the deepest ancestor that contains images and is not a role directory such as
        "annotations". A label file in a batch therefore names images of that batch only.
        """
        return next(
            directory
            for directory in list_parent_directories(label)
            if directory in self._directories
            and not is_role_directory(posixpath.basename(directory[:-1]))
        )


def join_reference(label: str, reference: str) -> str:
    """Return the path that `reference` denotes relative to the directory of the file `label`."""
    directory = posixpath.dirname(label)
    return posixpath.normpath(posixpath.join(directory, normalise_relative_path(reference)))


def _make_tail(path: str) -> _Tail:
    stem = remove_suffix(path) if is_image(path) else path
    return tuple(map(split_words, stem.split("/")[-MAX_TAIL_LENGTH:]))


def _list_reference_spellings(reference: str) -> list[str]:
    """Return `reference` literally, as a decoded URL, and without Label Studio's upload prefix."""
    decoded_path = normalise_relative_path(unquote(_URL_PREFIX_OR_QUERY.sub("", reference)))
    original_path = _UPLOAD_PREFIX.sub(r"\1", decoded_path)
    return list(dict.fromkeys([normalise_relative_path(reference), decoded_path, original_path]))


def _select_by_context(images: list[str], label: str, reference: str) -> list[str]:
    """Prefer directories that `label` or `reference` mentions, as "instances_val.json" does."""
    if len(images) == 1:
        return images
    context_words = set(split_words(f"{label} {reference}".replace("/", " ")))

    def rank_image(image: str) -> tuple[int, ...]:
        directories = [name for name in image.split("/")[:-1] if not is_role_directory(name)]
        words = [word for name in directories for word in split_words(name)]
        return (
            -sum(word not in context_words for word in words),
            f"/{image}".endswith(f"/{reference}"),
            len(words),
            -count_label_words(image),
        )

    return _select_best(images, rank_image)


def _select_best(images: list[str], rank_image: Callable[[str], tuple[int, ...]]) -> list[str]:
    if len(images) < 2:
        return images
    best_rank = max(map(rank_image, images))
    return [image for image in images if rank_image(image) == best_rank]
