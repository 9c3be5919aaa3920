import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from roadeye.core.errors import RoadeyeError
from roadeye.core.params import unflatten_mapping
from roadeye.inference.bundle import Bundle
from roadeye.stages.training_setup import build_training_components
from roadeye.stages.warm_start import WarmStart, load_warm_start
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import read_config
from roadeye.workspace.params_file import update_params
from tests.helpers import list_runs, run_command, write_mask_set


def build_components(workspace, start_from, **changes):
    overlay = {"cracks": unflatten_mapping({"train.start_from": str(start_from), **changes})}
    params = read_config(workspace / "params.yaml").apply_overrides(overlay, "test").cracks
    return build_training_components(
        TASKS["cracks"], params, workspace / "data/prepared/cracks", workspace
    )


def read_seen_frames(workspace):
    return json.loads((workspace / "models/cracks/learned_from.json").read_text())


def test_training_begins_with_every_weight_of_the_bundle(workspace):
    shutil.copytree(workspace / "models/cracks", workspace / "last-month")
    state = build_components(workspace, "last-month").network.state_dict()
    torch.testing.assert_close(dict(state), load_file(workspace / "last-month/weights.safetensors"))


def test_a_bundle_that_the_run_would_overwrite_is_rejected(built_cracks):
    with pytest.raises(RoadeyeError, match="would overwrite models/cracks"):
        load_warm_start("models/cracks", built_cracks)


def make_warm_start(task, model, preprocessing):
    bundle = Bundle(
        task=task.name,
        model=model.model_dump(mode="json") | {"pretrained": None},
        preprocessing=preprocessing.model_dump(mode="json"),
        precision="fp32",
        thresholds={},
        label="crack",
    )
    return WarmStart("last-month", Path("last-month"), bundle, {})


def test_each_setting_that_differs_from_the_bundle_is_named():
    task = TASKS["cracks"]
    warm_start = make_warm_start(task, task.model_type(), task.preprocessing_type())
    warm_start.check_settings(task, task.model_type(), task.preprocessing_type())
    model, preprocessing = task.model_type(dilation=False), task.preprocessing_type(scale=1)
    with pytest.raises(RoadeyeError) as error:
        warm_start.check_settings(task, model, preprocessing)
    assert str(error.value).splitlines()[1:-1] == [
        "  - cracks.model.dilation is false, and the model has true",
        "  - cracks.prepare.scale is 1.0, and the model has 0.5",
    ]


def test_refitted_lane_cuts_are_accepted_and_another_task_is_rejected():
    task, cracks = TASKS["lanes"], TASKS["cracks"]
    make_view = partial(task.preprocessing_type, width_px=320, height_px=128)
    view = make_view(horizon_cut=0.3, bonnet_cut=0, max_lanes=4)
    warm_start = make_warm_start(task, task.model_type(), view)
    refitted_view = make_view(horizon_cut=0.28, bonnet_cut=0.01, max_lanes=5)
    warm_start.check_settings(task, task.model_type(), refitted_view)
    with pytest.raises(RoadeyeError, match="is a lanes model"):
        warm_start.check_settings(cracks, cracks.model_type(), cracks.preprocessing_type())


@pytest.mark.slow
def test_a_retraining_from_the_champion_inherits_its_seen_frames(workspace):
    first_seen_frames = read_seen_frames(workspace)
    run_command("roadeye", "promote", "cracks", cwd=workspace)
    raw = write_mask_set(workspace / "data/raw/cracks", range(30, 36))
    for path in raw.glob("*/1?.png"):
        path.unlink()
    update_params(workspace / "params.yaml", {"cracks.train.start_from": "models:/cracks@champion"})
    run_command("dvc", "repro", cwd=workspace)
    assert first_seen_frames.items() < read_seen_frames(workspace).items()
    first, second = list_runs(workspace, "cracks")
    assert second.data.tags["started_from_run"] == first.info.run_id
    assert "has learned from" in run_command(
        "roadeye", "cross-validate", "cracks", cwd=workspace, ok=False
    )

    rows = [f"images/{path.name},test" for path in sorted(raw.glob("images/2?.png"))]
    (raw / "splits.csv").write_text("\n".join(["image,split", *rows]))
    assert "learned from these test frames" in run_command("dvc", "repro", cwd=workspace, ok=False)
