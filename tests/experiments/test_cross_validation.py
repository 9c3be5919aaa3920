import pytest

from roadeye.workspace.params_file import update_params
from tests.helpers import list_runs, run_command


@pytest.mark.slow
def test_baseline_trial_on_folds_matches_the_cross_validation_score(workspace):
    update_params(workspace / "params.yaml", {"cracks.train.steps_per_epoch": 8})
    output = run_command("roadeye", "cross-validate", "cracks", "--folds", 3, cwd=workspace)
    metrics = list_runs(workspace, "cracks-folds")[0].data.metrics
    scores = [metrics[f"fold.{k}"] for k in (1, 2, 3)]
    assert len(set(scores)) == 3
    assert f"Mean score {sum(scores) / 3:.4f}" in output

    run_command("roadeye", "tune", "cracks", "--folds", 3, "--trials", 1, cwd=workspace)
    trial = list_runs(workspace, "cracks-tuning")[1].data.metrics
    assert trial["val.score"] == pytest.approx(sum(scores) / 3)
    assert trial["steps"] == trial["full_steps"] == 3 * 2 * 8
    assert "Starting a new study" in run_command(
        "roadeye", "tune", "cracks", "--trials", 1, cwd=workspace
    )
