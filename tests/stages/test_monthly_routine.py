"""Eight months of add, repro and promote, with a camera that reuses its file names."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from roadeye.core.files import read_json
from roadeye.data.identity import compute_pixel_hash
from roadeye.data.manifest import SPLITS
from roadeye.data.shards import Shard
from roadeye.experiments.promotion import promote_model
from roadeye.stages import calibrate, evaluate, export, prepare, train, validate
from roadeye.stages.runner import run_task_stage
from roadeye.tasks.cracks.data.labels import CRACK, decode_truth
from roadeye.tasks.registry import TASKS
from roadeye.workspace.add import add_batch
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace
from tests.helpers import make_crack_frame, run_command, save_image

MONTH_COUNT, FRAMES_PER_MONTH, TUNING_MONTH = 8, 20, 4
STAGES = (prepare, validate, train, export, calibrate, evaluate)
SETTINGS = {
    "model.pretrained": "null",
    "train.epochs": 1,
    "train.steps_per_epoch": 2,
    "train.batch_size": 2,
    "train.crop_px": 64,
    "export.precision": "fp32",
    "calibrate.filter": "false",
    "calibrate.threshold": 0.5,
}
SEARCH_SPACE = "cracks:\n  space:\n    train.learning_rate: {low: 0.001, high: 0.01}\n"


def write_month(directory, frames):
    """Write (image, mask) pairs under the names that every month uses."""
    for index, (image, mask) in enumerate(frames):
        save_image(directory / f"images/{index:04d}.png", image)
        save_image(directory / f"masks/{index:04d}.png", mask)
    return directory


def read_prepared_frames(workspace):
    """Return the split and the boolean crack mask of each packed frame, by pixel hash."""
    shards = [Shard(workspace.get_prepared_directory("cracks") / split) for split in SPLITS]
    return {
        frame.pixel_hash: (frame.split, decode_truth(shard.read_truth(index)) == CRACK)
        for shard in shards
        for index, frame in enumerate(shard.frames)
    }


@pytest.mark.slow
def test_eight_months_keep_every_label_grow_every_split_and_never_train_on_a_test_frame(
    tmp_path, monkeypatch, capsys
):
    workspace, task = Workspace(tmp_path / "ws"), TASKS["cracks"]
    labelled_frames, first_splits, seen_hashes, split_sizes = {}, {}, set(), []
    for month in range(MONTH_COUNT):
        seeds = range(month * FRAMES_PER_MONTH, (month + 1) * FRAMES_PER_MONTH)
        frames = [make_crack_frame(seed) for seed in seeds]
        if month:  # Correct the label of one test frame, and resend another frame mirrored.
            test_hashes = [key for key, split in first_splits.items() if split == "test"]
            image, mask = labelled_frames[test_hashes[-1]]
            frames.append((image, np.roll(mask, 1, axis=0)))
            frames.append(tuple(map(np.fliplr, labelled_frames[test_hashes[month]])))
        labelled_frames |= {compute_pixel_hash(image): (image, mask) for image, mask in frames}
        source = write_month(tmp_path / f"month-{month}" / "DCIM", frames)

        if month == 0:
            settings = [f"--set=cracks.{key}={value}" for key, value in SETTINGS.items()]
            run_command("roadeye", "init", workspace.root, "--cracks", source, *settings)
            monkeypatch.chdir(workspace.root)
        else:
            add_batch(workspace, task, read_config(workspace.params_file).cracks, source)
        if month == TUNING_MONTH:
            (workspace.root / "tune.yaml").write_text(SEARCH_SPACE)
            run_command("roadeye", "tune", "cracks", "--trials", 2, "--apply", cwd=workspace.root)
        if month == MONTH_COUNT - 1:
            run_command("dvc", "repro", "evaluate", cwd=workspace.root)
        else:  # The same stages as `dvc repro`, without six interpreter start-ups a month.
            for stage in STAGES:
                run_task_stage(stage.run_stage, "cracks")
        capsys.readouterr()
        promote_model(workspace, task, margin=1, force=True)
        promotion_output = " ".join(capsys.readouterr().out.split())

        prepared_frames = read_prepared_frames(workspace)
        assert prepared_frames.keys() == labelled_frames.keys()
        for pixel_hash, (split, mask) in prepared_frames.items():
            assert np.array_equal(mask, labelled_frames[pixel_hash][1] > 0)
            assert first_splits.setdefault(pixel_hash, split) == split
        split_sizes.append(Counter(first_splits.values()))
        seen_hashes |= read_json(workspace.root / "models/cracks/learned_from.json").keys()
        unseen_hashes = first_splits.keys() - seen_hashes
        assert unseen_hashes == {key for key, split in first_splits.items() if split == "test"}
        assert f"now version {month + 1}" in promotion_output
        if month:
            assert compute_pixel_hash(frames[-1][0]) in unseen_hashes
            assert f"On {len(unseen_hashes)} test frames that neither" in promotion_output

    assert all(new[split] > old[split] for old, new in pairwise(split_sizes) for split in SPLITS)
