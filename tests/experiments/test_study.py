"""The search space and the shared study, with scores supplied by the test."""

import json
import time

import optuna
import pytest
from optuna.search_space import intersection_search_space
from optuna.trial import TrialState

from roadeye.core.errors import RoadeyeError
from roadeye.experiments.tuning import storage
from roadeye.experiments.tuning.report import render_study
from roadeye.experiments.tuning.runner import select_best_trial
from roadeye.experiments.tuning.space import SearchSpace
from roadeye.experiments.tuning.study import SharedStudy
from roadeye.stages.warm_start import get_fixed_keys
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import WorkspaceConfig
from tests.helpers import REPOSITORY

LEARNING_RATES = {"train.learning_rate": {"low": 0.001, "high": 0.01, "log": True}}


def build_space(directory, space, warm_start_keys=(), **options):
    path = directory / "tune.yaml"
    path.write_text(json.dumps({"cracks": {"space": space, **options}}))
    return SearchSpace(path, WorkspaceConfig(), "cracks", warm_start_keys)


def open_study(directory, space, **options):
    url = storage.create_default_storage(directory)
    return SharedStudy(url, "study", build_space(directory, space, **options))


def complete_trials(shared, total, compute_score=lambda _: 0.5):
    """Return the values of each trial that was run."""
    history = []
    while trial := shared.claim_trial(total):
        history.append(trial.user_attrs["values"])
        shared.study.tell(trial, compute_score(history[-1]))
    return history


@pytest.mark.parametrize("task", ["cracks", "lanes"])
def test_default_space_contains_the_default_values(task, tmp_path):
    space = SearchSpace(REPOSITORY / "tune.yaml", WorkspaceConfig(), task)
    shared = SharedStudy(storage.create_default_storage(tmp_path), "study", space)
    assert complete_trials(shared, 1) == [space.current_values]
    assert len(shared.copy_study().trials) == 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"split.seed": [1, 2]}, "would change the splits"),
        ({"data.line_width_px": [1, 2]}, "would change the splits"),
        ({"train.epocs": [1, 2]}, "not a setting"),
        ({"train.processes": [1, 2]}, "does not affect the score"),
        ({"model.encoder": ["resnet19"]}, "encoder"),
        ({"train.epochs": {"low": 0, "high": 3}}, "epochs"),
        ({"train.epochs": {"low": 1, "high": 9, "step": 0.5}}, "train.epochs is an integer"),
        ({"train.epochs": {"low": 1, "high": 9, "step": 2.5}}, "train.epochs is an integer"),
        ({"train.crop_px": {"low": 64, "high": 256}}, "multiple of 32"),
        ({"train.dice_weight": {"low": 0, "high": 1, "log": True}}, "low > 0"),
    ],
)
def test_invalid_space_is_rejected(tmp_path, space, message):
    with pytest.raises(RoadeyeError, match=message):
        build_space(tmp_path, space)


def test_sampler_and_pruner_names_are_case_insensitive(tmp_path):
    search = build_space(tmp_path, LEARNING_RATES, sampler="TPE", pruner="None").search
    assert (search.sampler, search.pruner) == ("tpe", "none")


def test_keys_fixed_by_start_from_are_not_searched(tmp_path):
    fixed_keys = get_fixed_keys(TASKS["cracks"])
    architecture = {"model.decoder_width": [16, 48], "prepare.msr_input": ["beside", "alone"]}
    space = build_space(tmp_path, LEARNING_RATES | architecture, fixed_keys)
    assert list(space.distributions) == ["train.learning_rate"]
    assert space.fixed_values["model.decoder_width"] == 32
    with pytest.raises(RoadeyeError, match="start_from fixes every key"):
        build_space(tmp_path, architecture, fixed_keys)


def test_current_values_run_first_and_no_values_repeat(tmp_path):
    space = {"model.decoder_width": [8, 16], "train.betas": [[0.5, 0.9], [0.8, 0.9]]}
    history = complete_trials(open_study(tmp_path, space), 20)
    assert history[0] == {"model.decoder_width": 32, "train.betas": [0.9, 0.999]}
    assert len(history) == len(set(map(str, history))) == 5


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_sampler_converges_when_the_range_excludes_the_current_value(tmp_path, sampler):
    shared = open_study(tmp_path, {"train.crack_share": {"low": 0, "high": 0.55}}, sampler=sampler)

    def compute_score(values):
        return -abs(values["train.crack_share"] - 0.1)

    late_errors = sorted(-compute_score(v) for v in complete_trials(shared, 20, compute_score)[10:])
    assert late_errors[5] < 0.055  # The median error of random values is 0.175.


@pytest.mark.parametrize(
    "declaration",
    [
        {"low": 2, "high": 3},
        {"low": 0.05, "high": 2.05, "step": 0.2},
        {"low": 0.5, "high": 1.5, "step": 0.03125},
        [0.5, 2, 3],
    ],
)
def test_every_key_stays_in_the_joint_search_space(tmp_path, declaration):
    space = LEARNING_RATES | {"train.dice_weight": declaration}
    shared = open_study(tmp_path, space)
    complete_trials(shared, 8, lambda values: values["train.dice_weight"])
    sampler_history = shared.copy_study().trials
    assert len(sampler_history) >= 7
    assert intersection_search_space(sampler_history).keys() == space.keys()
    assert render_study(shared).startswith(b"\x89PNG")


def test_trials_enqueued_through_optuna_run_even_in_a_full_study(tmp_path):
    shared = open_study(tmp_path, LEARNING_RATES | {"train.betas": [[0.5, 0.9], [0.8, 0.9]]})
    complete_trials(shared, 2)
    study = optuna.load_study(study_name="study", storage=f"sqlite:///{tmp_path}/optuna.db")
    study.enqueue_trial({"train.learning_rate": 0.00123456, "train.betas": [0.8, 0.9]})
    study.enqueue_trial({"train.learning_rate": 0.5})
    complete, partial = complete_trials(shared, 2)
    assert complete == {"train.learning_rate": 0.00123456, "train.betas": [0.8, 0.9]}
    assert partial["train.learning_rate"] == 0.5
    assert partial["train.betas"] in ([0.5, 0.9], [0.8, 0.9])
    assert study.trials[2].params["train.learning_rate"] == 0.00123456


def test_trial_on_another_host_is_repeated_only_after_its_heartbeat_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "HEARTBEAT_INTERVAL_S", 1)
    monkeypatch.setattr(storage, "GRACE_PERIOD_S", 2)
    remote, local = (open_study(tmp_path, LEARNING_RATES) for _ in range(2))
    trial = remote.claim_trial(1)
    trial.set_user_attr("owner", json.dumps(["another-host", 1, 0]))
    with remote.record_heartbeats(trial):
        time.sleep(3.1)
        assert local.claim_trial(1) is None
    time.sleep(3.1)
    assert complete_trials(local, 1) == [trial.user_attrs["values"]]
    assert [one.state for one in local.study.trials] == [TrialState.FAIL, TrialState.COMPLETE]


def test_low_scoring_trial_is_pruned_only_after_the_warm_up(tmp_path):
    shared = open_study(tmp_path, LEARNING_RATES)
    for score in (0.8, 0.8, 0.8, 0.1):
        trial, decisions = shared.claim_trial(9), []
        for epoch in (1, 2, 3):
            trial.report(score, epoch)
            decisions.append(trial.should_prune())
        shared.study.tell(trial, score)
    assert decisions == [False, False, True]


def test_study_without_a_trained_alternative_is_an_error(tmp_path):
    shared, space = open_study(tmp_path, LEARNING_RATES), build_space(tmp_path, LEARNING_RATES)
    complete_trials(shared, 1)
    assert select_best_trial(shared.list_trials(), space, total=1).number == 0
    with pytest.raises(RoadeyeError, match=r"No alternative .* --timeout"):
        select_best_trial(shared.list_trials(), space, total=2)
    trial = shared.claim_trial(2)
    trial.set_user_attr("error", "DivergedError")
    shared.study.tell(trial, state=TrialState.FAIL)
    with pytest.raises(RoadeyeError, match=r"No alternative .* failed trials"):
        select_best_trial(shared.list_trials(), space, total=2)
    complete_trials(shared, 3)
    assert select_best_trial(shared.list_trials(), space, total=3).number == 0  # A tie.


def test_corrupt_storage_error_recommends_a_backup(tmp_path):
    (tmp_path / "optuna.db").write_bytes(b"not a database" * 100)
    with pytest.raises(RoadeyeError, match="Restore the database from a backup"):
        open_study(tmp_path, LEARNING_RATES)
