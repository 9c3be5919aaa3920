import sys

import numpy as np
import pytest

from roadeye.data.manifest import Frame
from roadeye.experiments.promotion import compare_counts, find_unseen_indices
from roadeye.tasks.registry import TASKS
from roadeye.workspace.params_file import update_params
from tests.helpers import open_mlflow_client, run_command

PROMOTE = ("roadeye", "promote", "cracks")
RNG = np.random.default_rng(0)
ACCURACIES, SIGNS = RNG.uniform(0.5, 0.9, 30), np.tile([1, -1], 15)


def make_lane_counts(accuracies):
    hits = {f"hits_{percent}": 1 for percent in range(50, 100, 5)}
    lanes = {"frames": 1, "fp": 0, "fn": 0, "labelled_lanes": 1, "predicted_lanes": 1}
    return [lanes | hits | {"accuracy": accuracy} for accuracy in accuracies]


def get_verdict(candidate_accuracies, champion_accuracies, group_ids):
    counts = map(make_lane_counts, (candidate_accuracies, champion_accuracies))
    return compare_counts(TASKS["lanes"], *counts, list(group_ids), margin=0.01).verdict


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (0.005 + 0.002 * SIGNS, "better"),  # Far smaller than the spread: only pairing shows it.
        (0, "no worse"),
        (-0.004 + 0.002 * SIGNS, "no worse"),
        (-0.05 + 0.01 * SIGNS, "worse"),
        (0.1 * SIGNS, "inconclusive"),
    ],
)
def test_verdict_follows_the_interval_of_the_paired_difference(change, verdict):
    assert get_verdict(ACCURACIES + change, ACCURACIES, range(30)) == verdict


@pytest.mark.parametrize("group_ids", [[], [0, 1, 2, 3], [0] * 30])
def test_verdict_is_inconclusive_below_min_frame_or_group_count(group_ids):
    assert get_verdict([1] * len(group_ids), [0] * len(group_ids), group_ids) == "inconclusive"


def test_a_gain_in_one_clip_of_three_is_inconclusive():
    candidate = ACCURACIES + np.repeat([0.09, 0, 0], 10)
    assert get_verdict(candidate, ACCURACIES, range(30)) == "better"
    assert get_verdict(candidate, ACCURACIES, np.repeat(range(3), 10)) == "inconclusive"


def test_test_frames_that_depend_on_a_seen_frame_are_omitted():
    def make_frame(name, group, **fields):
        return Frame(name, image_hash=name, group=group, **{"original": name} | fields)

    test_frames = [
        make_frame("seen", "a"),
        make_frame("neighbour", "a"),
        make_frame("retagged", "b", pixel_hash="pixels"),
        make_frame("mirrored", "c", overlaps=["trained"]),
        make_frame("unseen", "d"),
    ]
    manifest = [*test_frames, make_frame("trained", "e", overlaps=["mirrored"])]
    seen_frames = {"seen": "val", "pixels": "train", "trained": "train"}
    assert find_unseen_indices(test_frames, manifest, seen_frames) == [4]


LOAD_CHAMPION_SCRIPT = """
import mlflow.pyfunc, numpy, roadeye
from PIL import Image
image = numpy.asarray(Image.open("data/raw/cracks/images/0.png"))
direct = roadeye.load("models/cracks").predict(image).mask
named = roadeye.load("models:/cracks@champion").predict(image).mask
served = mlflow.pyfunc.load_model("models:/cracks@champion").predict(image)
assert direct.any() and (direct == named).all() and (direct == served).all()
"""


def test_the_first_model_is_promoted_and_a_worse_one_only_by_force(workspace):
    assert "now version 1" in run_command(*PROMOTE, cwd=workspace)
    run_command(sys.executable, "-c", LOAD_CHAMPION_SCRIPT, cwd=workspace)
    update_params(workspace / "params.yaml", {"cracks.calibrate.min_area_px": 1e6})
    run_command("dvc", "repro", "evaluate", cwd=workspace)
    assert "Verdict: worse" in run_command(*PROMOTE, cwd=workspace, ok=False)
    assert (
        int(open_mlflow_client(workspace).get_model_version_by_alias("cracks", "champion").version)
        == 1
    )
    assert "now version 2" in run_command(*PROMOTE, "--force", cwd=workspace)


@pytest.mark.slow
def test_frames_that_the_champion_learned_from_are_omitted(workspace):
    run_command(*PROMOTE, cwd=workspace)
    assert "already the champion" in run_command(*PROMOTE, cwd=workspace)
    ledger = workspace / "data/splits/cracks.jsonl"
    swapped = ledger.read_text().replace('"val"', '"x"').replace('"test"', '"val"')
    ledger.write_text(swapped.replace('"x"', '"test"'))
    run_command("dvc", "repro", "evaluate", cwd=workspace)
    assert "Only 0 test frames are new to both" in run_command(*PROMOTE, cwd=workspace, ok=False)
