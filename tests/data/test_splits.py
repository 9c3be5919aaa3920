import json
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadeye.core.errors import FileError
from roadeye.data.ledger import Ledger
from roadeye.data.manifest import EXCLUDED, SPLITS, Frame
from roadeye.data.params import SplitParams
from roadeye.data.split_files import SplitRequest, read_splits_csv
from roadeye.data.splits import assign_splits, get_group_ids


@pytest.fixture
def ledger_path(tmp_path):
    return tmp_path / "ledger.jsonl"


def make_frame(name, content=None, **fields):
    content = content or name
    defaults = {"original": name, "positives": 1, "image_hash": f"file of {content}"}
    return Frame(name, pixel_hash=f"pixels of {content}", **defaults | fields)


def make_frames(directory, count, **fields):
    return [make_frame(f"{directory}{index}.jpg", **fields) for index in range(count)]


def link_overlap(first, second):
    first.overlaps.append(second.image)
    second.overlaps.append(first.image)


def request_splits(frames, splits, **fields):
    pairs = zip(frames, splits, strict=True)
    return {frame.image: SplitRequest(split, **fields) for frame, split in pairs}


def assign_and_record(frames, ledger_path, requests=None, **params):
    """Return the splits by image. Like `prepare`, start from frames without a split."""
    for frame in frames:
        frame.split = frame.group = frame.excluded_from = ""
    ledger = Ledger(ledger_path)
    assign_splits(frames, requests or {}, ledger, SplitParams(**params))
    ledger.record_frames(frames)
    return {frame.image: frame.split for frame in frames}


def get_splits(frames):
    return {frame.split for frame in frames}


def test_shares_are_met_and_consecutive_frames_share_a_split(ledger_path):
    splits = list(assign_and_record(make_frames("", 200), ledger_path).values())
    assert Counter(splits) == {"train": 130, "val": 30, "test": 40}
    assert all(len(set(splits[start : start + 10])) == 1 for start in range(0, 200, 10))


@pytest.mark.parametrize("batch", ["", "batch-1/"])
def test_each_clip_lies_in_one_split_including_a_later_clip(ledger_path, batch):
    clips = [make_frames(f"{batch}clip{index}/", 3 + index) for index in range(10)]
    frames = [frame for clip in clips for frame in clip]
    assign_and_record(frames[: -len(clips[-1])], ledger_path)
    assign_and_record(frames, ledger_path)
    assert [len(get_splits(clip)) for clip in clips] == [1] * 10


@pytest.mark.parametrize("directory", ["batch-{}/", "batch-{}/images/", "images/2026-{}/"])
def test_each_monthly_directory_reaches_every_split(ledger_path, directory):
    frames = []
    for month in range(12):
        batch = make_frames(directory.format(month), 60)
        frames += batch
        assign_and_record(frames, ledger_path)
        assert get_splits(batch) == set(SPLITS)


def test_batches_that_are_added_together_are_not_clips(ledger_path):
    frames = [frame for month in range(8) for frame in make_frames(f"batch-{month}/images/", 30)]
    assign_and_record(frames, ledger_path)
    assert max(Counter(frame.group for frame in frames).values()) == 3


@given(st.sets(st.integers(0, 29), min_size=3), st.integers(0, 9))
def test_three_positive_frames_give_every_split_one(tmp_path_factory, positives, seed):
    frames = [make_frame(f"{index}.jpg", positives=index in positives) for index in range(30)]
    assign_and_record(frames, tmp_path_factory.mktemp("splits") / "ledger", seed=seed)
    assert {frame.split for frame in frames if frame.positives} == set(SPLITS)


@given(st.lists(st.sets(st.integers(0, 99), min_size=3), min_size=2, max_size=4))
def test_a_frame_keeps_its_split_when_frames_are_added_removed_or_renamed(tmp_path_factory, months):
    ledger_path, first_splits = tmp_path_factory.mktemp("splits") / "ledger", {}
    for seed, month in enumerate(months):
        frames = [make_frame(f"{seed}-{scene}.jpg", f"scene {scene}") for scene in sorted(month)]
        assign_and_record(frames, ledger_path, seed=seed)
        assert all(first_splits.setdefault(f.pixel_hash, f.split) == f.split for f in frames)


def test_a_retagged_and_renamed_frame_keeps_its_split_and_first_file_hash(ledger_path):
    frames = make_frames("", 20)
    assign_and_record(frames, ledger_path)
    retagged = [make_frame(f"a/{f.image}", f.image, image_hash=f"new {f.image}") for f in frames]
    for _ in range(2):
        assign_and_record(retagged[::-1], ledger_path, seed=1)
        assert [f.split for f in retagged] == [f.split for f in frames]
        assert [f.first_image_hash for f in retagged] == [f.image_hash for f in frames]


def test_scattered_duplicates_join_their_originals_without_linking_all_runs(ledger_path):
    originals, mirrored = make_frames("b", 70), make_frames("a", 70)
    for index, frame in enumerate(mirrored):
        link_overlap(frame, originals[index * 11 % 70])
    splits = assign_and_record(mirrored + originals, ledger_path)
    assert all(frame.split == splits[frame.overlaps[0]] for frame in mirrored)
    assert Counter(splits.values())["test"] == 28


def test_new_duplicates_of_frames_in_different_splits_follow_their_originals(ledger_path):
    originals = make_frames("", 60)
    assign_and_record(originals, ledger_path)
    copies = [make_frame(f"new/{f.image}", original=f.image) for f in originals[::2]]
    splits = assign_and_record(originals + copies, ledger_path)
    assert all(frame.split == splits[frame.original] for frame in copies)


def test_a_chain_of_overlapping_frames_is_cut_and_excluded_at_the_cuts(ledger_path):
    frames = make_frames("", 200)
    for pair in pairwise(frames):
        link_overlap(*pair)
    splits = assign_and_record(frames, ledger_path)
    assert set(splits.values()) == {*SPLITS, EXCLUDED}
    assert Counter(splits.values())[EXCLUDED] < 20
    assert all(len(get_splits(pair) - {EXCLUDED}) <= 1 for pair in pairwise(frames))
    assert assign_and_record(frames, ledger_path, seed=1) == splits


def test_requested_training_frames_in_the_scene_of_a_test_frame_are_excluded(ledger_path):
    frames = make_frames("", 8)
    link_overlap(frames[0], frames[1])
    link_overlap(frames[1], frames[7])
    requests = request_splits(frames, ["train"] * 6 + ["val", "test"])
    splits = assign_and_record(frames, ledger_path, requests)
    assert list(splits.values()) == [EXCLUDED] * 2 + ["train"] * 4 + ["val", "test"]
    assert Ledger(ledger_path).entries["0.jpg"].split == "train"


def test_a_declared_training_frame_that_overlaps_a_test_frame_does_not_become_one(ledger_path):
    frames = make_frames("train/", 60) + make_frames("test/", 5)
    link_overlap(frames[0], frames[-1])
    requests = request_splits(frames, ["train"] * 60 + ["test"] * 5, is_declared=True)
    for _ in range(2):
        assign_and_record(frames, ledger_path, requests)
        assert frames[0].split == EXCLUDED
        assert get_splits(frames[1:60]) == {"train", "val"}


def test_model_labelled_frames_are_training_frames_and_others_still_reach_every_split(ledger_path):
    frames = [make_frame(f"{i}.jpg", model_labelled=i % 4 == 0) for i in range(200)]
    splits = assign_and_record(frames, ledger_path)
    assert get_splits(frames[::4]) == {"train"}
    assert set(splits.values()) == set(SPLITS)


def test_a_held_out_frame_whose_label_becomes_model_labelled_is_excluded(ledger_path):
    frames = make_frames("", 20)
    splits = assign_and_record(frames, ledger_path)
    relabelled = make_frames("", 20, model_labelled=True)
    expected = {image: "train" if s == "train" else EXCLUDED for image, s in splits.items()}
    assert assign_and_record(relabelled, ledger_path) == expected
    assert assign_and_record(frames, ledger_path) == splits


def test_a_ledger_without_pixel_hashes_keeps_all_but_model_labelled_frames(ledger_path):
    entries = [
        {"image": name, "split": "test", "group": "0.jpg", "image_hash": f"file of {name}"}
        for name in ("0.jpg", "1.jpg", "2.jpg")
    ]
    ledger_path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    frames = [make_frame("0.jpg"), make_frame("x.jpg", "1.jpg")]
    frames.append(make_frame("2.jpg", model_labelled=True))
    assert list(assign_and_record(frames, ledger_path).values()) == ["test", "test", "train"]


def test_validation_frames_come_from_training_if_none_are_requested(ledger_path):
    frames = make_frames("", 20)
    requests = request_splits(frames, ["train"] * 15 + ["test"] * 5, overrides_ledger=True)
    splits = assign_and_record(frames, ledger_path, requests, run_length=3)
    assert get_splits(frames[:15]) == {"train", "val"}
    assert get_splits(frames[15:]) == {"test"}
    batch = make_frames("batch-1/", 2)
    requests |= request_splits(batch, ["train", "val"])
    expected = splits | {"batch-1/0.jpg": "train", "batch-1/1.jpg": "val"}
    assert assign_and_record(frames + batch, ledger_path, requests, seed=5) == expected


def test_test_frames_come_from_training_if_the_layout_declares_none(ledger_path):
    frames = make_frames("train/", 30) + make_frames("val/", 5)
    requests = request_splits(frames, ["train"] * 30 + ["val"] * 5, is_declared=True)
    assign_and_record(frames, ledger_path, requests)
    assert get_splits(frames[:30]) == {"train", "test"}
    assert get_splits(frames[30:]) == {"val"}


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("batch-1/0.jpg", {"is_declared": True}, "test"),
        ("batch-1/0.jpg", {}, "val"),
        ("batch-2/0.jpg", {}, "test"),
        ("batch-2/0.jpg", {"overrides_ledger": True}, "val"),
    ],
)
def test_only_a_splits_file_that_owns_a_recorded_frame_moves_it(
    ledger_path, name, fields, expected
):
    frames = make_frames("batch-1/", 1)
    assign_and_record(frames, ledger_path, request_splits(frames, ["test"]))
    frames = [make_frame(name, "batch-1/0.jpg")]
    for _ in range(2):
        splits = assign_and_record(frames, ledger_path, request_splits(frames, ["val"], **fields))
        assert splits == {name: expected}


def test_clips_with_requested_splits_are_groups(ledger_path):
    frames = [frame for clip in range(9) for frame in make_frames(f"clip{clip}/", 4)]
    assign_and_record(frames, ledger_path, request_splits(frames, sorted(SPLITS * 12)))
    assert get_group_ids(frames) == sorted(list(range(9)) * 4)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ("a.jpg,trian", "line 2 has the split 'trian'"),
        ("b.jpg,train", "line 2 names 'b.jpg'"),
        ("a.jpg,train\nimages\\a.jpg,test", "line 3 puts images/a.jpg in a second split"),
    ],
)
def test_errors_in_splits_csv_name_their_line(tmp_path, rows, fault):
    (tmp_path / "splits.csv").write_text(f"image,split\n{rows}\n")
    with pytest.raises(FileError, match=fault):
        read_splits_csv(tmp_path / "splits.csv", ["images/a.jpg"])
