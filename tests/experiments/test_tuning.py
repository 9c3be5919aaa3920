"""`roadeye tune`, with real training."""

import json
import signal
import time

import optuna
import pytest

from roadeye.core.files import hash_file
from roadeye.workspace.params_file import update_params
from tests.helpers import list_runs, run_command, start_command, wait_for_line

TUNE = ("roadeye", "tune", "cracks")
LEARNING_RATES = {"train.learning_rate": {"low": 0.001, "high": 0.01, "log": True}}


def write_space(workspace, space, **options):
    (workspace / "tune.yaml").write_text(json.dumps({"cracks": {"space": space, **options}}))


def load_trials(workspace):
    storage = f"sqlite:///{workspace}/optuna.db"
    name = optuna.get_all_study_names(storage)[-1]
    return optuna.load_study(study_name=name, storage=storage).trials


def test_study_continues_after_a_failed_trial_and_training_reproduces_the_best(workspace):
    update_params(workspace / "params.yaml", {"cracks.train.learning_rate": 1e-7})
    write_space(workspace, {"train.learning_rate": [0.003, 1e30]})
    outputs = [p for name in ("data", "build", "models") for p in (workspace / name).rglob("*.*")]
    before = list(map(hash_file, outputs))
    assert "not finite" in run_command(*TUNE, "--trials", "3", "--apply", cwd=workspace)
    assert list(map(hash_file, outputs)) == before

    parent, *children = list_runs(workspace, "cracks-tuning")
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    by_rate = {child.data.params["train.learning_rate"]: child for child in children}
    assert [by_rate[rate].info.status for rate in ("1e-07", "0.003", "1e+30")] == [
        "FINISHED",
        "FINISHED",
        "FAILED",
    ]
    best_metrics = by_rate["0.003"].data.metrics
    assert best_metrics["latency_ms"] > 0
    assert best_metrics["parameters"] > 1e6
    assert "# The peak rate.\n    learning_rate: 0.003" in (workspace / "params.yaml").read_text()
    run_command("dvc", "repro", "train", cwd=workspace)
    history = json.loads((workspace / "build/cracks/trained/training.json").read_text())["history"]
    assert max(row["val_score"] for row in history) == best_metrics["val.score"]


@pytest.mark.slow
def test_parallel_workers_run_the_exact_total_and_a_new_space_starts_a_new_study(workspace):
    write_space(workspace, LEARNING_RATES | {"prepare.msr": [True, False]})
    run_command(*TUNE, "--trials", "5", "--jobs", "2", cwd=workspace)
    trials = load_trials(workspace)
    assert len(trials) == len({str(trial.params) for trial in trials}) == 5
    assert len({trial.user_attrs["owner"] for trial in trials}) == 2
    assert len(list(workspace.glob(".roadeye/tuning/cracks/*/*/manifest.json"))) <= 2
    write_space(workspace, LEARNING_RATES)
    assert "Starting a new study" in run_command(*TUNE, "--trials", "1", cwd=workspace)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "jobs"),
    [(signal.SIGKILL, 1), (signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 2)],
)
def test_interrupted_study_resumes_and_reaches_its_total(workspace, signal_number, jobs):
    update_params(workspace / "params.yaml", {"cracks.train.steps_per_epoch": 5})
    write_space(workspace, LEARNING_RATES, pruner="none")
    command = (*TUNE, "--trials", "5", "--jobs", jobs)
    process = start_command(*command, cwd=workspace)
    wait_for_line(process, "finished")
    time.sleep(0.7)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[0]
    assert "Continuing the study" in run_command(*command, cwd=workspace)
    trials = load_trials(workspace)
    finished = [str(t.params) for t in trials if t.state == optuna.trial.TrialState.COMPLETE]
    assert len(finished) == len(set(finished)) == 5
    assert {str(trial.params) for trial in trials} == set(finished)
    runs = list_runs(workspace, "cracks-tuning")
    assert "RUNNING" not in {one.info.status for one in runs}
    assert sum("mlflow.parentRunId" not in one.data.tags for one in runs) == 1
