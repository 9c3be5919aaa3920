"""Grouped k-fold cross-validation over the training and validation frames."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadeye.core.errors import RoadeyeError
from roadeye.data.groups import find_overlapping_frames
from roadeye.data.manifest import Frame
from roadeye.data.shards import Shard
from roadeye.data.splits import count_frames, merge_groups

NEVER_HELD_OUT = -1


class Fold(NamedTuple):
    """The frames that one training run learns from, and those that it is scored on."""

    train: Shard
    val: Shard


def load_default_fold(prepared_directory: Path) -> Fold:
    """Return the workspace's own training and validation splits."""
    return Fold(Shard(prepared_directory / "train"), Shard(prepared_directory / "val"))


def make_folds(prepared_directory: Path, fold_count: int) -> list[Fold]:
    """Return the folds, none with a test frame. A `fold_count` of 1 gives the default fold."""
    if fold_count == 1:
        return [load_default_fold(prepared_directory)]
    pool = Shard(prepared_directory / "train", prepared_directory / "val")
    fold_indices = np.array(assign_folds(pool.frames, fold_count))
    is_model_labelled = np.array([frame.model_labelled for frame in pool.frames])
    folds = []
    for fold_index in range(fold_count):
        in_fold = fold_indices == fold_index
        val = pool.select_frames(in_fold & ~is_model_labelled)
        overlaps_val = np.array(find_overlapping_frames(pool.frames, val.frames))
        folds.append(Fold(pool.select_frames(~in_fold & ~overlaps_val), val))
    return folds


def assign_folds(frames: list[Frame], fold_count: int) -> list[int]:
    """Return the index of the fold that holds each frame out, keeping groups whole.

    Every fold gets a group with positives, which scikit-learn's `StratifiedGroupKFold` does not
    guarantee. A group of only model-labelled frames gets `NEVER_HELD_OUT`.
    """
    groups = [
        (members, count_frames([frame for frame in members if not frame.model_labelled]))
        for members in merge_groups(frames)
    ]
    positive_group_count = sum(counts[0] > 0 for _, counts in groups)
    if positive_group_count < fold_count:
        raise RoadeyeError(
            f"{fold_count} folds need {fold_count} groups with positives, and the training and "
            f"validation frames have {positive_group_count}. Use fewer folds."
        )
    totals = np.zeros((fold_count, 2), int)
    fold_indices: dict[str, int] = {}
    for members, counts in sorted(groups, key=lambda group: tuple(-group[1])):
        # `lexsort` sorts by its last key first: positives, or all frames for a clean group.
        sort_keys = totals.T[::-1] if counts[0] else totals.T
        fold_index = int(np.lexsort(sort_keys)[0]) if counts[1] else NEVER_HELD_OUT
        totals[fold_index] += counts
        fold_indices |= {frame.image: fold_index for frame in members}
    return [fold_indices[frame.image] for frame in frames]
