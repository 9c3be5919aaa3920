"""The prepare stage: read, split and pack a data set."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from roadeye.core.console import print_message, track_progress
from roadeye.core.errors import FileError, RoadeyeError, format_bullet_list
from roadeye.core.files import recreate_directory
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import decode_image
from roadeye.data.inspection import inspect_samples
from roadeye.data.ledger import Ledger
from roadeye.data.manifest import EXCLUDED, SPLITS, Frame, get_batch_directory, write_manifest
from roadeye.data.samples import find_samples, read_sample_image
from roadeye.data.shards import write_shard
from roadeye.data.split_files import SplitRequest, read_split_requests
from roadeye.data.splits import assign_splits
from roadeye.data.superseded import read_superseded_images
from roadeye.stages.records import write_preprocessing
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.workspace.config import read_config
from roadeye.workspace.labels import discover_labels
from roadeye.workspace.layout import Workspace


def run_stage(workspace: Workspace, task: Task, params: TaskParams) -> None:
    """Write `data/prepared/<task>`, and record the new frames' splits in the ledger."""
    raw_directory = workspace.get_raw_directory(task.name)
    ledger = Ledger(workspace.get_ledger_file(task.name))
    _check_no_linked_directories(raw_directory)
    frames = prepare_dataset(
        task,
        params,
        raw_directory,
        ledger,
        workspace.get_prepared_directory(task.name),
        # The demo stage regenerates its files under the same names.
        allow_overwritten=read_config(workspace.params_file).demo is not None,
    )
    ledger.record_frames([frame for frame in frames if frame.usable])
    _print_summary(frames)


def prepare_dataset(
    task: Task,
    params: TaskParams,
    raw_directory: Path,
    ledger: Ledger,
    output_directory: Path,
    *,
    allow_overwritten: bool = False,
) -> list[Frame]:
    """Write the manifest, the preprocessing and a shard per split. The ledger is only read.

    Unless `allow_overwritten`, a recorded file name that now holds another image is an error.
    """
    all_samples = find_samples(raw_directory, task.label_formats)
    superseded_images = read_superseded_images(raw_directory)
    samples = [sample for sample in all_samples if sample.image not in superseded_images]
    if not params.data.labels:
        data_params = discover_labels(task, raw_directory, samples, params.data)
        params = params.model_copy(update={"data": data_params})
    inspect = partial(
        inspect_samples,
        raw_directory,
        read_label=lambda sample, size: task.read_label(raw_directory, sample, size, params),
    )
    frames, truths = inspect(samples)
    if not allow_overwritten:
        _check_no_overwritten_images(task, raw_directory, ledger, frames)

    requests = read_split_requests(raw_directory, all_samples)
    # A superseded frame in a batch may be the later copy, whose own request must not count.
    corrected_images = {
        image
        for image in superseded_images & requests.keys()
        if requests[image].overrides_ledger or not get_batch_directory(image)
    }
    superseded_samples = [sample for sample in all_samples if sample.image in corrected_images]
    superseded_frames, _ = inspect(superseded_samples, link_duplicates=False)
    _transfer_requests(requests, superseded_frames, frames)
    assign_splits(frames, requests, ledger, params.split)

    write_manifest(recreate_directory(output_directory) / "manifest.json", frames)
    if faults := [
        f"{raw_directory / f.image}: {f.image_problem}." for f in frames if f.image_problem
    ]:
        raise RoadeyeError(f"These frames cannot be used:\n{format_bullet_list(faults)}")
    _write_shards(task, params, raw_directory, frames, truths, output_directory)
    return frames


def _transfer_requests(
    requests: dict[str, SplitRequest], superseded_frames: list[Frame], frames: list[Frame]
) -> None:
    """Apply the request for a corrected frame to the frame that replaces it."""
    images_by_pixels = {frame.pixel_hash: frame.image for frame in frames if frame.pixel_hash}
    for frame in superseded_frames:
        image = images_by_pixels.get(frame.pixel_hash)
        if image and not requests.get(image, SplitRequest()).overrides_ledger:
            requests[image] = requests[frame.image]


def _write_shards(
    task: Task,
    params: TaskParams,
    raw_directory: Path,
    frames: list[Frame],
    truths: dict[str, bytes],
    output_directory: Path,
) -> None:
    frames_by_split = {
        split: [frame for frame in frames if frame.usable and frame.split == split]
        for split in SPLITS
    }
    training_truths = (truths[frame.image] for frame in frames_by_split["train"])
    preprocessing = task.fit_preprocessing(params, training_truths)
    write_preprocessing(output_directory, preprocessing)

    def pack_frame(frame: Frame) -> dict[str, np.ndarray]:
        truth = truths[frame.image]
        record = {"truth": np.frombuffer(truth, np.uint8)}
        if frame.split == "test":  # Scored from its source file, as `predict` would.
            return record
        content = read_sample_image(raw_directory, frame.image)
        image = decode_image(content, frame.image, colour=task.colour)
        return record | task.pack_example(image, truth, preprocessing)

    for split, members in frames_by_split.items():
        records = map_in_threads(pack_frame, members)
        progress = track_progress(records, f"Packing {split}", len(members))
        write_shard(output_directory / split, members, progress)


def _check_no_linked_directories(raw_directory: Path) -> None:
    for path in raw_directory.rglob("*"):
        if path.is_symlink() and path.is_dir():
            fault = "a symbolic link to a directory, whose changes DVC would not detect"
            raise FileError(path, fault, "Replace the link by a copy")


def _check_no_overwritten_images(
    task: Task, raw_directory: Path, ledger: Ledger, frames: list[Frame]
) -> None:
    images = ledger.find_overwritten_images([frame for frame in frames if frame.usable])
    if not images:
        return
    dvc_file = f"data/raw/{task.name}.dvc"
    message = (
        f"These files in {raw_directory} no longer hold the image that {ledger.path.name} records, "
        f"so labelled frames were probably overwritten:\n{format_bullet_list(images)}\n"
        "To restore the old frames and keep the new ones:\n"
        "  1. Copy every image and label added since the last commit to a directory elsewhere.\n"
        f"  2. Run `git restore {dvc_file}` and `dvc checkout --force {dvc_file}`.\n"
        "     If DVC has no copy of the old files, copy them from their source again.\n"
        f"  3. Run `roadeye add {task.name} DIRECTORY` on the directory of step 1."
    )
    if any(not ledger.entries[image].pixel_hash for image in images):
        message += (
            "\nThe ledger has only file hashes for some of these. If just their metadata changed, "
            "restore them, run `dvc repro` once, and then change the metadata again."
        )
    raise RoadeyeError(message)


def _print_summary(frames: list[Frame]) -> None:
    split_sizes = Counter(frame.split for frame in frames)
    sizes = ", ".join(f"{split_sizes[split]} {split}" for split in SPLITS)
    print_message(f"Prepared {len(frames)} frames: {sizes}.")
    if count := sum(frame.model_labelled and frame.split == "train" for frame in frames):
        print_message(f"{count} frames are model-labelled, and are used for training only.")
    exclusions = [
        f"{frame.image} ({frame.excluded_from}): "
        + (
            "model-labelled"
            if frame.model_labelled and frame.excluded_from != "train"
            else "overlaps a held-out frame of another split"
        )
        for frame in frames
        if frame.split == EXCLUDED
    ]
    if exclusions:
        print_message(
            f"{len(exclusions)} frames are excluded, because they would inflate the scores:\n"
            f"{format_bullet_list(exclusions)}"
        )
