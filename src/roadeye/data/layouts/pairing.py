"""Pairing the label files of a data set with their images."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path

from roadeye.core.errors import FileError
from roadeye.data.formats.coco import CocoImage
from roadeye.data.formats.culane import LINES_SUFFIX
from roadeye.data.formats.directories import get_suffix, is_image, remove_suffix
from roadeye.data.formats.tusimple import TusimpleFrame
from roadeye.data.formats.yolo import YoloClasses, is_class_file, read_classes
from roadeye.data.layouts.declared_splits import is_split_list, merge_splits, parse_file_split
from roadeye.data.layouts.image_index import MAX_TAIL_LENGTH, ImageIndex, join_reference
from roadeye.data.layouts.paths import (
    count_label_words,
    is_role_directory,
    list_parent_directories,
    parse_split_name,
)
from roadeye.data.layouts.references import Format, ImageReference, read_references

# CULane's authors ship corrected labels in a tree of this name, to replace the original ones.
_CULANE_CORRECTIONS = re.compile(r"(?<![^/])annotations_new/")


@dataclass(frozen=True)
class Sample:
    """One frame. Paths are relative to the data set, and the files may not exist."""

    image: str
    label: str | None = None
    format: Format | None = None
    record: CocoImage | TusimpleFrame | YoloClasses | None = None
    """What was parsed for this frame from a file that several frames share."""
    split: str | None = None
    """The split that the data set's directory names, list files or label file names declare."""
    problem: str = ""
    """Why the frame cannot be paired with exactly one label, and the remedy."""
    model_labelled: bool = False
    """Whether the label began as a model's prediction."""
    palette_by_colour: bool = False
    """Whether a palette mask's classes are named by colour instead of by index."""


class LabelPairing:
    """Pairs the label files among `files`, which are relative to `root`, with their images.

    `samples` holds the result by image, and `masks` the image files that are labels.
    """

    def __init__(self, root: Path, files: list[str], formats: tuple[Format, ...]) -> None:
        self._root, self.files, self._formats = root, files, formats
        self.image_files = list(filter(is_image, files))
        self.index = ImageIndex(self.image_files)
        self.samples: dict[str, Sample] = {}
        self.masks: set[str] = set()
        # Exact matches go first, so that inexact ones cannot take another label's image.
        unresolved_references = self._pair_json_by_path()
        if "culane" in formats:
            self._pair_culane_files()
        self._pair_masks()
        self._pair_json_by_name(unresolved_references)
        if "mask" in formats:
            self._pair_png_beside_image()
        if "yolo" in formats:
            self._pair_yolo_files()

    def is_unpaired(self, image: str) -> bool:
        """Return whether the image file is neither a labelled frame nor a mask."""
        return image not in self.samples and image not in self.masks

    def _add_sample(self, sample: Sample) -> None:
        existing = self.samples.get(sample.image)
        if existing and sample.record and sample.record == existing.record:
            # A merged file, such as trainval.json, repeats the frames of others.
            sample = replace(existing, split=merge_splits(existing.split, sample.split))
        elif existing:
            problem = f"labelled twice, in {existing.label} and {sample.label}; keep one"
            sample = replace(sample, problem=problem)
        self.samples[sample.image] = sample

    def _add_pair(self, label: str, label_format: Format, images: list[str]) -> None:
        if not images:
            problem = "no image has this label file's name; add the image or remove the label"
        elif len(images) > 1:
            problem = f"{label} could belong to {' or '.join(images)}; rename one pair"
        else:
            problem = ""
        self._add_sample(Sample([*images, label][0], label, label_format, problem=problem))

    def _add_reference(self, reference: ImageReference, image: str, problem: str = "") -> None:
        sample = Sample(
            image,
            reference.label,
            reference.format,
            reference.record,
            split=parse_file_split(reference.label) if reference.record else None,
            problem=problem,
            model_labelled=reference.model_labelled,
        )
        self._add_sample(sample)

    def _pair_json_by_path(self) -> list[ImageReference]:
        """Pair the frames whose image is where the file says, and return the others."""
        unresolved_references = []
        for label in (path for path in self.files if get_suffix(path) in (".json", ".jsonl")):
            same_stem_images = self.index.find_by_stem(remove_suffix(label))
            try:
                references = read_references(self._root, label, self._formats)
            except FileError:
                if not same_stem_images:
                    raise
                # Reading it again as that image's label reports the fault with all the others.
                self._add_pair(label, "labelme", same_stem_images[:1])
                continue
            for reference in references:
                # A renamed labelme pair keeps its old imagePath, so the file's stem outranks it.
                if reference.format == "labelme" and len(same_stem_images) == 1:
                    self._add_reference(reference, same_stem_images[0])
                elif image := self.index.find_relative_path(label, reference.image_path):
                    self._add_reference(reference, image)
                else:
                    unresolved_references.append(reference)
        return unresolved_references

    def _pair_json_by_name(self, references: list[ImageReference]) -> None:
        def get_priority(reference: ImageReference) -> tuple[int, bool]:
            return -len(self.index.find_scope(reference.label)), reference.has_embedded_image

        for reference in sorted(references, key=get_priority):
            images = self._find_referenced_images(reference)
            if len(images) == 1:
                self._add_reference(reference, images[0])
            elif reference.has_embedded_image:
                self._add_reference(reference, reference.label)
            else:
                found = f"it could be {' or '.join(images)}" if images else "it is missing"
                problem = f"{reference.label} names this image, but {found}; correct the path"
                missing_image = join_reference(reference.label, reference.image_path)
                self._add_reference(reference, missing_image, problem)

    def _find_referenced_images(self, reference: ImageReference) -> list[str]:
        scope = self.index.find_scope(reference.label)

        def is_eligible(image: str) -> bool:
            if image not in self.samples:
                return image not in self.masks
            # An image that is labelled in a narrower scope belongs to another batch.
            other_scope = self.index.find_scope(str(self.samples[image].label))
            return len(other_scope) <= len(scope) and not reference.has_embedded_image

        # Every labelled TuSimple frame is named 20.jpg, so its directories must match too.
        min_tail_length = MAX_TAIL_LENGTH if reference.format == "tusimple" else 1
        return self.index.find_by_reference(
            reference.label, reference.image_path, is_eligible, min_tail_length
        )

    def _pair_culane_files(self) -> None:
        labels = [path for path in self.files if path.endswith(LINES_SUFFIX)]
        by_original_path = {
            _CULANE_CORRECTIONS.sub("", label): label for label in sorted(labels, key=len)
        }
        for path, label in by_original_path.items():
            images = self.index.find_by_stem(path.removesuffix(LINES_SUFFIX))
            # Converters write a PNG mask beside each JPEG frame.
            jpeg_images = [image for image in images if get_suffix(image) == ".jpg"]
            self._add_pair(label, "culane", jpeg_images or images)

    def _pair_masks(self) -> None:
        """An image file is a mask if it has the key of one with fewer label words in its path."""
        word_counts = {path: count_label_words(path) for path in self.image_files}
        candidates = [path for path in self.image_files if word_counts[path]]
        for mask in sorted(candidates, key=lambda path: -word_counts[path]):
            if not self.is_unpaired(mask):
                continue

            def is_eligible(image: str, mask: str = mask) -> bool:
                return word_counts[image] < word_counts[mask] and image not in self.masks

            if images := self.index.find_by_stem(remove_suffix(mask), is_eligible):
                self.masks.add(mask)
                if "mask" in self._formats:
                    self._add_pair(mask, "mask", images)

    def _pair_png_beside_image(self) -> None:
        """Pair 1.png with 1.jpg, as Crack500 ships them, where neither has another label."""
        for mask in filter(self.is_unpaired, self.image_files):
            stem = remove_suffix(mask)
            images = [image for image in self.index.find_by_stem(stem) if image != mask]
            is_pair = get_suffix(mask) == ".png" and list(map(remove_suffix, images)) == [stem]
            if is_pair and self.is_unpaired(images[0]):
                self.masks.add(mask)
                self._add_pair(mask, "mask", images)

    def _pair_yolo_files(self) -> None:
        """Pair text files with images that have no other label; other text files are not labels."""
        class_files = list(filter(is_class_file, self.files))
        classes_by_directory: dict[str, YoloClasses] = {}
        unpaired_labels = []
        for label in (path for path in self.files if get_suffix(path) == ".txt"):
            if is_class_file(label) or is_split_list(label):
                continue
            images = self.index.find_by_stem(remove_suffix(label))
            if not images:
                unpaired_labels.append(label)
            elif self.is_unpaired(images[0]):
                directory = posixpath.dirname(label)
                if directory not in classes_by_directory:
                    classes_by_directory[directory] = self._read_yolo_classes(label, class_files)
                self._add_pair(label, "yolo", images)
                classes = classes_by_directory[directory]
                self.samples[images[0]] = replace(self.samples[images[0]], record=classes)
        for label in unpaired_labels:
            if posixpath.dirname(label) in classes_by_directory and count_label_words(label):
                self._add_pair(label, "yolo", [])

    def _read_yolo_classes(self, label: str, class_files: list[str]) -> YoloClasses:
        """Read the nearest class file, searching upwards as far as the export's top directory."""
        directories = list_parent_directories(label)
        for depth, directory in enumerate(directories):
            for path in class_files:
                is_in_directory = list_parent_directories(path)[0] == directory
                if is_in_directory and (classes := read_classes(self._root / path)):
                    return classes
            names = [posixpath.basename(parent[:-1]) for parent in directories[depth:]]
            if not (parse_split_name(names[0]) or any(map(is_role_directory, names))):
                break
        return YoloClasses({})
