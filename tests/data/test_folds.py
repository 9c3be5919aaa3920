from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadeye.core.errors import RoadeyeError
from roadeye.data.folds import assign_folds, make_folds
from roadeye.data.manifest import Frame
from roadeye.data.shards import write_shard


def make_frames(groups):
    """`groups` has a (frame count, has positives) pair per group."""
    return [
        Frame(f"{group}/{i}", positives=int(positive), original=f"{group}/{i}", group=str(group))
        for group, (size, positive) in enumerate(groups)
        for i in range(size)
    ]


def write_shards(directory, frames):
    """Write the last two frames as val, with each frame's name as its truth."""
    for split, members in [("train", frames[:-2]), ("val", frames[-2:])]:
        records = [{"truth": np.frombuffer(frame.image.encode(), np.uint8)} for frame in members]
        write_shard(directory / split, members, records)


def read_truths(*shards):
    return sorted(shard.read_truth(i).decode() for shard in shards for i in range(len(shard)))


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), max_size=20), st.integers(2, 5))
def test_groups_stay_whole_and_positives_are_balanced(extra_groups, fold_count):
    frames = make_frames([(2, True)] * fold_count + extra_groups)
    assignments = list(zip(frames, assign_folds(frames, fold_count), strict=True))
    assert len({(f.group, fold) for f, fold in assignments}) == fold_count + len(extra_groups)
    positives = Counter(fold for frame, fold in assignments if frame.positives)
    assert len(positives) == fold_count
    assert max(positives.values()) - min(positives.values()) <= 6


def test_duplicates_share_a_fold():
    frames = make_frames([(1, True)] * 4)
    frames[1].original = frames[0].image
    assert assign_folds(frames, 3) == [0, 0, 1, 2]


def test_more_folds_than_groups_with_positives_are_rejected():
    with pytest.raises(RoadeyeError, match="frames have 2"):
        assign_folds(make_frames([(5, True), (5, True), (5, False)]), 3)


def test_each_frame_is_held_out_once_with_its_own_arrays(tmp_path):
    frames = make_frames([(2, True)] * 6)
    write_shards(tmp_path, frames)
    folds, expected = make_folds(tmp_path, 3), [frame.image for frame in frames]
    assert read_truths(*(fold.val for fold in folds)) == expected
    for fold in folds:
        assert read_truths(*fold) == expected
        assert read_truths(fold.val) == sorted(frame.image for frame in fold.val.frames)


def test_model_labelled_frames_are_never_held_out(tmp_path):
    frames = make_frames([(2, True)] * 4)
    for frame in frames[:3]:
        frame.model_labelled = True
    write_shards(tmp_path, frames)
    folds = make_folds(tmp_path, 3)
    assert read_truths(*(fold.val for fold in folds)) == [frame.image for frame in frames[3:]]
    assert all(read_truths(fold.train)[:2] == ["0/0", "0/1"] for fold in folds)


def test_a_fold_does_not_train_on_a_frame_that_overlaps_a_held_out_frame(tmp_path):
    frames = make_frames([(2, True)] * 2)
    frames[1].overlaps, frames[2].overlaps = ["1/0"], ["0/1"]
    write_shards(tmp_path, frames)
    assert [read_truths(fold.train) for fold in make_folds(tmp_path, 2)] == [["1/1"], ["0/0"]]
