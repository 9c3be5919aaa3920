"""Reading every image and label once, to fill in the manifest."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from roadeye.core.console import track_progress
from roadeye.core.errors import FileError
from roadeye.core.files import compute_hash
from roadeye.core.parallel import map_in_threads
from roadeye.data.duplicates import ImageFeatures, extract_features, link_duplicate_frames
from roadeye.data.formats.images import Size, decode_image, get_size
from roadeye.data.formats.labelme import UnreviewedError
from roadeye.data.formats.review import is_review_file
from roadeye.data.identity import compute_fingerprint, compute_pixel_hash
from roadeye.data.labels import Label
from roadeye.data.manifest import Frame
from roadeye.data.samples import Sample, read_sample_image

LabelReader = Callable[[Sample, Size], Label]


def inspect_samples(
    root: Path, samples: list[Sample], read_label: LabelReader, *, link_duplicates: bool = True
) -> tuple[list[Frame], dict[str, bytes]]:
    """Return a manifest row for each sample under `root`, and the encoded labels by image name.

    A file that cannot be read sets its row's `image_problem` or `label_problem`.
    """

    def inspect_sample(sample: Sample) -> tuple[Frame, bytes, ImageFeatures | None]:
        frame = Frame(sample.image, sample.label, original=sample.image)
        frame.label_problem = sample.problem
        frame.model_labelled = sample.model_labelled or is_review_file(sample.image)
        grey = None if sample.problem else _inspect_image(root, frame)
        if grey is None:
            return frame, b"", None
        truth = _inspect_label(sample, frame, read_label)
        return frame, truth, extract_features(grey) if link_duplicates else None

    frames, truths, decoded_frames, features = [], {}, [], []
    results = track_progress(map_in_threads(inspect_sample, samples), "Reading", len(samples))
    for frame, truth, frame_features in results:
        frames.append(frame)
        truths[frame.image] = truth
        if frame_features:
            decoded_frames.append(frame)
            features.append(frame_features)
    link_duplicate_frames(decoded_frames, features)
    return frames, truths


def _inspect_image(root: Path, frame: Frame) -> np.ndarray | None:
    try:
        content = read_sample_image(root, frame.image)
        grey = decode_image(content, frame.image, colour=False)
    except FileError as error:
        frame.image_problem = f"{error.fault}. {error.remedy}"
        return None
    frame.width, frame.height = get_size(grey)
    frame.image_hash = compute_hash(content)
    frame.pixel_hash = compute_pixel_hash(grey)
    frame.fingerprint = compute_fingerprint(grey)
    return grey


def _inspect_label(sample: Sample, frame: Frame, read_label: LabelReader) -> bytes:
    try:
        label = read_label(sample, (frame.width, frame.height))
    except UnreviewedError as error:
        frame.image_problem = f"{error.fault}. {error.remedy}"
        return b""
    except FileError as error:
        frame.label_problem = f"{sample.label}: {error.fault}. {error.remedy}"
        return b""
    frame.label_hash = compute_hash(label.truth)
    frame.positives = label.positives
    frame.label_width, frame.label_height = label.size
    frame.unknown_labels = ", ".join(label.unknown)
    return label.truth
