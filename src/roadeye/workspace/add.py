"""`roadeye add`: bring a batch of labelled frames into a workspace."""

import re
import shutil
from itertools import count
from pathlib import Path

from roadeye.core.console import print_message
from roadeye.core.errors import FileError, RoadeyeError, format_bullet_list
from roadeye.core.files import recreate_directory
from roadeye.data.identity import FrameChanges, classify_frames
from roadeye.data.inspection import inspect_samples
from roadeye.data.ledger import Ledger
from roadeye.data.manifest import BATCH_PREFIX, Frame
from roadeye.data.samples import Sample, find_samples
from roadeye.data.superseded import read_superseded_images, write_superseded_images
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.workspace.config import read_config
from roadeye.workspace.labels import discover_labels
from roadeye.workspace.layout import Workspace
from roadeye.workspace.raw_files import copy_data_set
from roadeye.workspace.version_control import (
    commit_paths,
    describe_missing_raw_files,
    run_dvc,
    run_git,
)

_MAX_BATCH_NAME_LENGTH = 60
_UNKNOWN_LABEL_REMEDY = " is in neither data.labels nor data.other_labels in params.yaml"


def add_batch(workspace: Workspace, task: Task, params: TaskParams, source: Path) -> Path | None:
    """Validate `source`, copy it into `data/raw/<task>`, store that in DVC, and commit.

    Return the batch's directory, or None if the data set already has every frame and label.
    No existing file changes, and a repeated call completes an interrupted one.
    """
    raw_directory = workspace.get_raw_directory(task.name)
    _check_preconditions(workspace, task, source)
    incoming_samples = find_samples(source, task.label_formats)
    has_data = any(raw_directory.glob("[!.]*"))
    existing_samples = find_samples(raw_directory, task.label_formats) if has_data else []
    if not params.data.labels:  # Choose them as `prepare` does.
        root, samples = (
            (raw_directory, existing_samples) if has_data else (source, incoming_samples)
        )
        params = params.model_copy(
            update={"data": discover_labels(task, root, samples, params.data)}
        )

    incoming = _inspect_frames(source, incoming_samples, task, params)
    _check_batch(source, incoming)
    existing = _inspect_frames(raw_directory, existing_samples, task, params)
    existing = [frame for frame in existing if frame.pixel_hash]
    _check_no_overwritten_images(workspace, task, existing)
    changes = _classify_batch(incoming, existing)

    batch_directory = None
    if changes.new or changes.corrections:
        batch_directory = _choose_batch_directory(raw_directory, source)
        staging_directory = recreate_directory(workspace.scratch / "add" / task.name)
        copy_data_set(source, staging_directory)
        replacements = _map_replacements(changes, existing, raw_directory, batch_directory.name)
        if replacements:
            write_superseded_images(staging_directory, replacements)
        raw_directory.mkdir(parents=True, exist_ok=True)
        shutil.move(staging_directory, batch_directory)
    _store_raw_directory(workspace, task, changes, batch_directory)
    return batch_directory


def _check_preconditions(workspace: Workspace, task: Task, source: Path) -> None:
    if read_config(workspace.params_file).demo is not None:
        raise RoadeyeError(
            f"This is a demo workspace, whose data is generated. Create one for your own data with "
            f"`roadeye init DIR --{task.name} DIRECTORY`."
        )
    raw_directory, source_path = workspace.get_raw_directory(task.name).resolve(), source.resolve()
    if source_path.is_relative_to(raw_directory) or raw_directory.is_relative_to(source_path):
        remedy = f"Put the new files in a directory of their own, outside data/raw/{task.name}"
        raise FileError(source, f"overlaps data/raw/{task.name}", remedy)
    run_git(workspace.root, "rev-parse", "--git-dir")
    if message := describe_missing_raw_files(workspace, task.name):
        raise RoadeyeError(message)


def _inspect_frames(
    root: Path, samples: list[Sample], task: Task, params: TaskParams
) -> list[Frame]:
    frames, _ = inspect_samples(
        root,
        samples,
        lambda sample, size: task.read_label(root, sample, size, params),
        link_duplicates=False,
    )
    return frames


def _check_batch(source: Path, frames: list[Frame]) -> None:
    faults = [
        f"{frame.image}: {fault}{_UNKNOWN_LABEL_REMEDY if check == 'unknown_labels' else ''}"
        for frame in frames
        for check, fault in frame.get_faults().items()
    ]
    if faults:
        message = f"{source} was not added. Correct or remove these frames:"
        raise RoadeyeError(f"{message}\n{format_bullet_list(faults)}")


def _check_no_overwritten_images(workspace: Workspace, task: Task, frames: list[Frame]) -> None:
    """Refuse to commit a data set in which copying by hand has replaced an image."""
    if images := Ledger(workspace.get_ledger_file(task.name)).find_overwritten_images(frames):
        raise RoadeyeError(
            f"Nothing was added, because these files in data/raw/{task.name} have been overwritten "
            f"by other images. Restore them first; `roadeye prepare {task.name}` says how.\n"
            + format_bullet_list(images)
        )


def _classify_batch(incoming: list[Frame], existing: list[Frame]) -> FrameChanges:
    """Count a label that began as a prediction as a duplicate of an independent label."""
    changes = classify_frames(incoming, existing)
    duplicates = list(changes.duplicates)
    corrections: list[tuple[Frame, Frame]] = []
    for new, old in changes.corrections:
        is_duplicate = new.model_labelled and not old.model_labelled
        (duplicates if is_duplicate else corrections).append((new, old))
    return FrameChanges(changes.new, duplicates, corrections)


def _choose_batch_directory(raw_directory: Path, source: Path) -> Path:
    """Return `batch-<name of source>`, with a number appended if that exists."""
    source_name = source.resolve().name.removeprefix(BATCH_PREFIX)
    name = BATCH_PREFIX + re.sub(r"[^\w-]+", "-", source_name)[:_MAX_BATCH_NAME_LENGTH]
    candidates = (raw_directory / (name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def _map_replacements(
    changes: FrameChanges, existing: list[Frame], raw_directory: Path, batch_name: str
) -> dict[str, str]:
    """Map each duplicate to the existing frame, and each corrected frame to its correction."""
    replacements = {f"{batch_name}/{new.image}": old.image for new, old in changes.duplicates}
    corrections = {new.pixel_hash: f"{batch_name}/{new.image}" for new, _ in changes.corrections}
    superseded_images = read_superseded_images(raw_directory)
    for frame in existing:
        if frame.pixel_hash in corrections and frame.image not in superseded_images:
            replacements[frame.image] = corrections[frame.pixel_hash]
    return replacements


def _store_raw_directory(
    workspace: Workspace, task: Task, changes: FrameChanges, batch_directory: Path | None
) -> None:
    target = f"data/raw/{task.name}"
    counts = (
        f"{len(changes.new)} new, {len(changes.corrections)} corrected, "
        f"{len(changes.duplicates)} duplicate"
    )
    subject = f"Add {task.name} {batch_directory.name}" if batch_directory else f"Update {target}"
    run_dvc(workspace.root, "add", target)
    is_committed = commit_paths(workspace.root, f"{subject}\n\nFrames: {counts}.", f"{target}.dvc")

    if batch_directory:
        print_message(f"Added {target}/{batch_directory.name}. Frames: {counts}.")
    else:
        print_message(f"Nothing was added: {target} has all these frames and labels ({counts}).")
    for title, pairs in (("Corrected", changes.corrections), ("Duplicates", changes.duplicates)):
        if pairs and batch_directory:
            lines = [f"{new.image} (the same image as {old.image})" for new, old in pairs]
            print_message(f"{title}:\n{format_bullet_list(lines)}")
    if is_committed:
        print_message(f"Stored {target} in DVC and committed {target}.dvc. Next: dvc repro")
