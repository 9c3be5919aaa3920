"""Groups: the clips, runs of consecutive frames and scenes that must stay within one split."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from scipy.cluster.hierarchy import DisjointSet

from roadeye.data.manifest import Frame, get_batch_directory

_MIN_CLIP_COUNT = 6
_MIN_RUNS_PER_BATCH = 10
_MAX_RUN_LENGTH = 50


def assign_groups(
    frames: Sequence[Frame], requested_splits: Mapping[str, str], run_length: int | None
) -> None:
    """Set `scene` on every frame, and `group` on those that have none.

    A directory is one group if it is a clip. Otherwise the frames without a split form runs of
    `run_length` frames, and a frame with a split is its own group.
    """
    _assign_scenes(frames)
    clips = _find_clip_directories(frames, requested_splits, include_new=not run_length)
    for frame in frames:
        directory = posixpath.dirname(frame.image)
        if not frame.group and directory in clips:
            frame.group = f"{frame.split}:{directory}/" if frame.split else f"{directory}/"
        elif not frame.group and frame.split:
            frame.group = frame.image

    # A run counts one frame per scene. Otherwise scattered duplicates would link all the runs.
    grouped_first = sorted(frames, key=lambda frame: (not frame.split, not frame.group))
    scene_anchors = {frame.scene: frame for frame in reversed(grouped_first)}
    duplicate_anchors = {frame.original: frame for frame in reversed(grouped_first)}
    ungrouped = [frame for frame in frames if not frame.group]
    anchors = [frame for frame in ungrouped if scene_anchors[frame.scene] is frame]
    for run in _divide_into_runs(anchors, len(frames), run_length):
        for frame in run:
            frame.group = run[0].image
    for frame in ungrouped:
        frame.group = duplicate_anchors[frame.original].group or scene_anchors[frame.scene].group


def _assign_scenes(frames: Sequence[Frame]) -> None:
    originals = {frame.image: frame.original for frame in frames}
    components = DisjointSet(originals.values())
    for frame in frames:
        for image in frame.overlaps:
            components.merge(frame.original, originals[image])
    # Consecutive frames that overlap can link a whole drive, which could then not be split.
    original_count = len(components)
    max_scene_size = min(original_count // 2, max(_MAX_RUN_LENGTH, original_count // 10))
    scenes: dict[str, str] = {}
    for frame in frames:
        is_chain = components.subset_size(frame.original) > max_scene_size
        key = frame.original if is_chain else components[frame.original]
        frame.scene = scenes.setdefault(key, frame.image)


def _find_clip_directories(
    frames: Sequence[Frame], requested_splits: Mapping[str, str], *, include_new: bool
) -> set[str]:
    """Return the directories that were recorded as clips and, if `include_new`, the new clips."""
    siblings = defaultdict(set)
    sizes = Counter[str]()
    run_directories = set()
    for frame in frames:
        directory = posixpath.dirname(frame.image)
        sizes[directory] += 1
        siblings[get_batch_directory(frame.image), requested_splits.get(frame.image)].add(directory)
        # A run is named after its first image, and a clip after its directory.
        group_directory, group_file_name = posixpath.split(frame.group)
        if group_file_name and group_directory == directory:
            run_directories.add(directory)
    clips = {frame.group.removesuffix("/") for frame in frames if frame.group.endswith("/")}
    # The only directory of a batch or of a split is no clip, nor is one that is already in runs.
    candidates = {name for names in siblings.values() if len(names) > 1 for name in names}
    candidates -= run_directories
    if include_new and len(candidates) >= _MIN_CLIP_COUNT:
        clips |= {directory for directory in candidates if sizes[directory] <= len(frames) / 2}
    return clips


def _divide_into_runs(
    frames: Sequence[Frame], data_set_size: int, run_length: int | None
) -> Iterator[tuple[Frame, ...]]:
    batch_sizes = Counter(get_batch_directory(frame.image) for frame in frames)
    sequences = defaultdict(list)
    for frame in frames:
        sequences[posixpath.dirname(frame.image), frame.model_labelled].append(frame)
    for sequence in sequences.values():
        # A small batch gets short runs, so that it can reach every split.
        batch_size = batch_sizes[get_batch_directory(sequence[0].image)]
        batch_limit = batch_size // _MIN_RUNS_PER_BATCH
        default_length = max(1, min(_MAX_RUN_LENGTH, data_set_size // 20, batch_limit))
        yield from batched(sequence, run_length or default_length, strict=False)


def find_overlapping_frames(frames: Sequence[Frame], others: Sequence[Frame]) -> list[bool]:
    """Return, for each frame, whether it or one of its duplicates overlaps a frame of `others`."""
    overlapped_images = {image for other in others for image in other.overlaps}
    overlapped_originals = {frame.original for frame in frames if frame.image in overlapped_images}
    return [frame.original in overlapped_originals for frame in frames]
