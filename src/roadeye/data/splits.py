"""Assigning whole groups of frames to train, val and test."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from roadeye.data.groups import assign_groups, find_overlapping_frames
from roadeye.data.ledger import Ledger, LedgerEntry
from roadeye.data.manifest import EXCLUDED, SPLITS, Frame, get_batch_directory
from roadeye.data.params import SplitParams
from roadeye.data.split_files import SplitRequest


def assign_splits(
    frames: list[Frame], requests: Mapping[str, SplitRequest], ledger: Ledger, params: SplitParams
) -> None:
    """Set each frame's `scene`, `group` and `split`. `requests` are by image name.

    A duplicate or a group that requests or the ledger put in two splits stays so, for the validate
    stage to report. A frame that would leak in another way gets the split `EXCLUDED`.
    """
    allowed_splits = _find_allowed_splits(requests)
    batches_by_hash = defaultdict(set)
    for recorded in ledger.entries.values():
        batches_by_hash[recorded.image_hash].add(get_batch_directory(recorded.image))
    for frame, entry in zip(frames, ledger.find_entries(frames), strict=True):
        frame.first_image_hash = (entry and entry.image_hash) or frame.image_hash
        request = requests.get(frame.image, SplitRequest())
        # A batch's splits.csv can move its own frames, but not those that it only relabels.
        recorded_batches = batches_by_hash[frame.first_image_hash]
        if not request.is_declared and recorded_batches == {get_batch_directory(frame.image)}:
            request = replace(request, overrides_ledger=True)
        _apply_decided_split(frame, request, entry, allowed_splits[frame.image])
    requested_splits = {image: request.split for image, request in requests.items()}
    decided_frames = [frame for frame in frames if frame.split]
    decided_originals = {frame.original for frame in decided_frames}
    free_frames = [f for f in frames if not f.group and f.original not in decided_originals]
    assign_groups(frames, requested_splits, params.run_length)

    frames_by_group = defaultdict(list)
    for frame in frames:
        frames_by_group[frame.group].append(frame)
    merged_groups = merge_groups(frames)
    for members in [*frames_by_group.values(), *merged_groups]:
        _propagate_majority_split(members)
    decided_groups = {frame.group for frame in decided_frames}
    for frame in free_frames:
        # A requested training frame that overlaps a test frame must not enlarge the test split.
        if frame.split and frame.split not in allowed_splits[frame.image]:
            frame.split = "train"
            frame.group = frame.image if frame.group in decided_groups else frame.group
    undecided_groups = [members for members in merged_groups if not members[0].split]
    _balance_groups(undecided_groups, frames, allowed_splits, params)
    _exclude_leaking_frames(frames)


def _find_allowed_splits(requests: Mapping[str, SplitRequest]) -> dict[str, set[str]]:
    """Return the splits that each image may have; all three for an image without a request.

    If no validation frames are requested, requested training frames supply them. The same holds
    for the test frames of a data set that declares none. Each batch is considered separately.
    """
    splits_by_batch = defaultdict(set)
    for image, request in requests.items():
        splits_by_batch[get_batch_directory(image)].add(request.split)
    allowed_splits: dict[str, set[str]] = defaultdict(lambda: set(SPLITS))
    for image, request in requests.items():
        if request.split == "train":
            missing_splits = {"val", "test"} - splits_by_batch[get_batch_directory(image)]
            if not request.is_declared:
                missing_splits -= splits_by_batch[""] | {"test"}
            allowed_splits[image] = {"train"} | missing_splits
        elif request.split:
            allowed_splits[image] = {request.split}
    return allowed_splits


def _apply_decided_split(
    frame: Frame, request: SplitRequest, entry: LedgerEntry | None, allowed_splits: set[str]
) -> None:
    if entry and frame.model_labelled and not entry.pixel_hash and entry.split != "train":
        entry = None  # Release 0.1.0 held out model-labelled frames too.
    if request.overrides_ledger and len(allowed_splits) == 1:
        # An automatic group binds only the frames that were split automatically.
        frame.split, frame.group = request.split, ""
    elif entry and (entry.split in allowed_splits or not request.overrides_ledger):
        frame.split, frame.group = entry.split, entry.group
    else:
        frame.split = request.split if len(allowed_splits) == 1 else ""
        frame.group = ""
    if request.group and (request.overrides_ledger or not entry):
        frame.group = request.group


def _propagate_majority_split(members: Sequence[Frame]) -> None:
    if split_counts := Counter(frame.split for frame in members if frame.split):
        majority_split = split_counts.most_common(1)[0][0]
        for frame in members:
            frame.split = frame.split or majority_split


def _balance_groups(
    groups: list[list[Frame]],
    frames: Sequence[Frame],
    allowed_splits: Mapping[str, set[str]],
    params: SplitParams,
) -> None:
    """Assign each group to the allowed split that is furthest below its share of such frames."""
    shares = {"train": 1 - params.val - params.test, "val": params.val, "test": params.test}
    totals = {
        split: count_frames([frame for frame in frames if frame.split == split]) for split in SPLITS
    }

    def get_candidate_splits(members: list[Frame]) -> list[str]:
        if any(frame.model_labelled for frame in members):
            return ["train"]
        return [s for s in SPLITS if all(s in allowed_splits[frame.image] for frame in members)]

    random.Random(params.seed).shuffle(groups)
    # Groups without a choice go first, then those with most positives, so the rest can compensate.
    groups.sort(key=lambda group: (len(get_candidate_splits(group)) > 1, -count_frames(group)[0]))
    for members in groups:
        counts = count_frames(members)
        column = 0 if counts[0] else 1
        candidates = get_candidate_splits(members)
        empty_splits = [split for split in candidates if not totals[split][column]]
        loads = {s: (totals[s][column] + counts[column] / 2) / shares[s] for s in candidates}
        split = empty_splits[0] if empty_splits else min(loads, key=loads.__getitem__)
        totals[split] += counts
        for frame in members:
            frame.split = split


def _exclude_leaking_frames(frames: Sequence[Frame]) -> None:
    """Exclude held-out model-labelled frames, and frames that overlap a frame of a later split."""
    leaking_frames = [frame for frame in frames if frame.model_labelled and frame.split != "train"]
    for split, later_splits in [("train", ("val", "test")), ("val", ("test",))]:
        members = [frame for frame in frames if frame.split == split]
        held_out = [frame for frame in frames if frame.split in later_splits]
        leaking_frames += compress(members, find_overlapping_frames(members, held_out))
        # The search verifies only some pairs of a scene. Duplicates are for validate to report.
        scenes, originals = {f.scene for f in held_out}, {f.original for f in held_out}
        leaking_frames += [f for f in members if f.scene in scenes and f.original not in originals]
    for frame in leaking_frames:
        frame.excluded_from = frame.excluded_from or frame.split
        frame.split = EXCLUDED


def get_group_ids(frames: Sequence[Frame]) -> list[int]:
    """Return one id per frame, counted from 0. Groups that share a scene have the same id."""
    components = DisjointSet(frame.group for frame in frames)
    first_group_by_scene: dict[str, str] = {}
    for frame in frames:
        scene = frame.scene or frame.original  # Release 0.1.0 recorded no scene.
        components.merge(first_group_by_scene.setdefault(scene, frame.group), frame.group)
    ids: dict[str, int] = {}
    return [ids.setdefault(components[frame.group], len(ids)) for frame in frames]


def merge_groups(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Return the frames of each id of `get_group_ids`."""
    members = defaultdict(list)
    for frame, group_id in zip(frames, get_group_ids(frames), strict=True):
        members[group_id].append(frame)
    return list(members.values())


def count_frames(frames: Sequence[Frame]) -> np.ndarray:
    """Return (the count of frames with positives, the count of all frames)."""
    return np.array([sum(frame.positives > 0 for frame in frames), len(frames)])
