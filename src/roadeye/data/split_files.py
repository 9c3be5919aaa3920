"""The splits that `splits.csv` files request, or that a data set's layout declares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from roadeye.core.errors import FileError
from roadeye.data.formats.directories import normalise_relative_path
from roadeye.data.formats.tables import normalise_name, read_table
from roadeye.data.manifest import SPLITS, get_batch_directory
from roadeye.data.samples import Sample

SPLITS_FILE = "splits.csv"
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass(frozen=True)
class SplitRequest:
    """The split and the group requested for one frame. roadeye decides a blank one."""

    split: str = ""
    group: str = ""
    is_declared: bool = False
    """Whether the request comes from the data set's directories or list files."""
    overrides_ledger: bool = False
    """Whether the request can move any recorded frame, as the top-level `splits.csv` can."""


def read_split_requests(root: Path, samples: Sequence[Sample]) -> dict[str, SplitRequest]:
    """Return the requests by image name, from all sources in the data set `root`.

    The top-level `splits.csv` outranks a batch's, which outranks the splits that directories and
    list files declare.
    """
    requests = {
        sample.image: SplitRequest(sample.split, is_declared=True)
        for sample in samples
        if sample.split
    }
    images_by_batch = defaultdict(list)
    for sample in samples:
        if batch := get_batch_directory(sample.image):
            images_by_batch[batch].append(sample.image.removeprefix(batch))
    for batch, images in images_by_batch.items():
        for image, request in read_splits_csv(root / batch / SPLITS_FILE, images).items():
            requests[batch + image] = request
    all_images = [sample.image for sample in samples]
    for image, request in read_splits_csv(root / SPLITS_FILE, all_images).items():
        requests[image] = replace(request, overrides_ledger=True)
    return requests


def read_splits_csv(path: Path, images: Iterable[str]) -> dict[str, SplitRequest]:
    """Return the requests by image name; none if `path` does not exist.

    `images` are the valid names, relative to the directory of `path`.
    """
    if not path.is_file():
        return {}
    known_images = {image: image for image in images}
    known_images = {image.removeprefix("images/"): image for image in known_images} | known_images
    requests: dict[str, SplitRequest] = {}
    for line, row in read_table(path, ["image", "split"]):
        split = _SPLIT_ALIASES.get(row["split"].lower(), row["split"].lower())
        if split and split not in SPLITS:
            fault = f"line {line} has the split {row['split']!r}"
            raise FileError(path, fault, "Use train, val or test")
        image = known_images.get(normalise_relative_path(row["image"]))
        if image is None:
            fault = f"line {line} names {row['image']!r}, which is not in the data set"
            raise FileError(path, fault, "Restore the frame, or remove the line")
        request = SplitRequest(split, normalise_name(row.get("group", "")))
        if requests.setdefault(image, request) != request:
            fault = f"line {line} puts {image} in a second split or group"
            raise FileError(path, fault, "Keep one line for it")
    return requests
