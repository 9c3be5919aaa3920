"""Listing the frames of a data set directory with their labels and declared splits."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from natsort import natsorted

from roadeye.core.errors import FileError
from roadeye.data.formats.coco import CocoImage
from roadeye.data.formats.directories import get_suffix, list_files
from roadeye.data.formats.images import read_image_bytes
from roadeye.data.formats.labelme import read_embedded_image
from roadeye.data.formats.masks import has_unreliable_palette_indices
from roadeye.data.layouts.declared_splits import (
    is_split_list,
    parse_directory_split,
    read_split_lists,
)
from roadeye.data.layouts.image_index import ImageIndex
from roadeye.data.layouts.pairing import LabelPairing, Sample
from roadeye.data.layouts.paths import count_label_words, is_role_directory
from roadeye.data.layouts.references import Format
from roadeye.data.manifest import get_batch_directory

__all__ = ["Format", "Sample", "find_samples", "read_sample_image"]

_EXPECTED_LAYOUTS: dict[Format, str] = {
    "mask": "masks (images/1.jpg with masks/1.png, or 1.jpg beside 1_mask.png)",
    "labelme": "labelme (1.json beside 1.jpg)",
    "coco": "COCO (a JSON file with images, categories and annotations)",
    "yolo": "YOLO segmentation (images/1.jpg with labels/1.txt)",
    "tusimple": "TuSimple (JSON lines with raw_file, h_samples and lanes)",
    "culane": "CULane (1.lines.txt beside 1.jpg)",
}
# Files that VOC, labelme2voc, COCO, CVAT and TuSimple ship beside the labels.
_AUXILIARY_FILE = re.compile(
    r"(^|/)(Segmentation(Object\w*|ClassVisualization)/"
    r"|(test_tasks|test_baseline|person_keypoints_|captions_|image_info_)[^/]*\.json$)"
)
# Masks and merged label files that CULane ships and that lane detectors derive from TuSimple.
_LANE_SEGMENTATION_FILE = re.compile(r"(^|/)(lane)?seg_label\w*/")
_MAX_LISTED_GROUPS = 6


def read_sample_image(root: Path, image: str) -> bytes:
    """Return the encoded image of `Sample.image`, which may be a labelme file that embeds it."""
    path = root / image
    return read_embedded_image(path) if get_suffix(image) == ".json" else read_image_bytes(path)


def find_samples(root: Path, formats: tuple[Format, ...]) -> list[Sample]:
    """Return every frame under `root` in natural order, with its label in one of `formats`.

    Layouts may be mixed, at any depth. An image or label that cannot be paired is a sample with
    a `problem`. Raises `FileError` if nothing can be paired.
    """
    files = [path for path in list_files(root) if not _is_auxiliary_file(path, formats)]
    pairings = _pair_batches(root, files, formats)
    samples = [sample for pairing in pairings for sample in pairing.samples.values()]
    if not samples:
        expected_layouts = "; ".join(_EXPECTED_LAYOUTS[name] for name in formats)
        fault = f"no label files found; it holds {_summarise_files(files)}"
        raise FileError(root, fault, f"Use one of these layouts: {expected_layouts}")
    _check_coco_has_outlines(root, samples)

    listed_splits: dict[str, str | None] = {}
    for pairing in pairings:
        frames = ImageIndex(path for path in pairing.image_files if path not in pairing.masks)
        listed_splits |= read_split_lists(root, list(filter(is_split_list, pairing.files)), frames)
        samples += _list_unlabelled_samples(pairing, listed_splits, formats)
    splits = [
        listed_splits.get(sample.image) or sample.split or parse_directory_split(sample.image)
        for sample in samples
    ]
    # One split for the whole data set would leave the other two empty, so it declares nothing.
    if len(set(splits)) == 1:
        splits = [None] * len(samples)
    masks = [root / str(sample.label) for sample in samples if sample.format == "mask"]
    palette_by_colour = has_unreliable_palette_indices(masks)
    samples = [
        replace(sample, split=split, palette_by_colour=palette_by_colour)
        for sample, split in zip(samples, splits, strict=True)
    ]
    return natsorted(samples, key=lambda sample: sample.image.split("/"))


def _pair_batches(root: Path, files: list[str], formats: tuple[Format, ...]) -> list[LabelPairing]:
    """Pair each batch in isolation, as `roadeye add` validated it, and then the remaining files."""
    files_by_batch = defaultdict(list)
    for path in files:
        files_by_batch[get_batch_directory(path)].append(path)
    remaining_files = files_by_batch.pop("", [])
    pairings = []
    for batch_files in files_by_batch.values():
        pairing = LabelPairing(root, batch_files, formats)
        if any(not sample.problem for sample in pairing.samples.values()):
            pairings.append(pairing)
        else:  # A user's own directory that is named like a batch, and is labelled elsewhere.
            remaining_files += batch_files
    return [LabelPairing(root, remaining_files, formats), *pairings]


def _is_auxiliary_file(path: str, formats: tuple[Format, ...]) -> bool:
    is_lane_segmentation = "mask" not in formats and _LANE_SEGMENTATION_FILE.search(path)
    return bool(is_lane_segmentation or _AUXILIARY_FILE.search(path))


def _summarise_files(files: list[str]) -> str:
    """Return file counts by directory and suffix, such as "12 photos/*.jpg, 12 xml/*.xml"."""
    counts = Counter(
        posixpath.join(posixpath.dirname(path), f"*{get_suffix(path)}") for path in files
    )
    groups = [f"{count} {pattern}" for pattern, count in counts.most_common(_MAX_LISTED_GROUPS)]
    remainder = " and more" if len(counts) > len(groups) else ""
    return ", ".join(groups) + remainder or "no files"


def _check_coco_has_outlines(root: Path, samples: list[Sample]) -> None:
    """Refuse an object detection data set at once, instead of frame by frame."""
    records = [sample.record for sample in samples if isinstance(sample.record, CocoImage)]
    instances = [instance for record in records for instance in record.instances]
    is_only_format = len(records) == len(samples)
    if is_only_format and instances and all(item.segmentation is None for item in instances):
        path = root / str(samples[0].label)
        raise FileError(path, "a COCO file with boxes only", "Export polygons or masks")


def _list_unlabelled_samples(
    pairing: LabelPairing, listed_splits: dict[str, str | None], formats: tuple[Format, ...]
) -> list[Sample]:
    """Return a sample with a problem for each unpaired image file that should have a partner."""
    samples = pairing.samples.values()
    # TuSimple, CULane and VOC ship unlabelled frames beside the labelled ones.
    tusimple_clips = {posixpath.dirname(s.image) for s in samples if s.format == "tusimple"}
    benchmark_directories = tuple(
        {
            posixpath.dirname(sample.image) + "/"
            for sample in samples
            if sample.image in listed_splits
            and (sample.format == "culane" or "JPEGImages/" in sample.image)
        }
    )
    unlabelled_samples = []
    for image in filter(pairing.is_unpaired, pairing.image_files):
        is_clip_frame = tusimple_clips and (
            posixpath.dirname(image) in tusimple_clips or "clips/" in image
        )
        is_unlisted = image not in listed_splits and image.startswith(benchmark_directories)
        if is_clip_frame or is_unlisted:
            continue
        if not _is_named_like_mask(image):
            problem = "no label file; add one (an empty one for a clean frame) or remove the image"
            unlabelled_samples.append(Sample(image, problem=problem))
        elif "mask" in formats:
            problem = "no image has this mask's name; add the image or remove the mask"
            unlabelled_samples.append(Sample(image, problem=problem))
    return unlabelled_samples


def _is_named_like_mask(path: str) -> bool:
    *directories, name = path.split("/")
    role_directories = list(filter(is_role_directory, directories))
    return bool(count_label_words("/".join([*role_directories[-1:], name])))
