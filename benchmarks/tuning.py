"""The time that Optuna and MLflow add to a trial, measured with the training left out."""

import random
import time
from collections.abc import Callable
from unittest.mock import patch

from benchmarks import inputs
from roadeye.experiments import cross_validation
from roadeye.experiments.tuning import runner, trials
from roadeye.stages.training_setup import build_training_components
from roadeye.tasks.registry import TASKS
from roadeye.training.trainer import EpochMetrics
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace

_TRIAL_COUNT, _EPOCH_COUNT = 30, 10


def _simulate_training(_: object, __: object, on_epoch: Callable[[EpochMetrics], None]) -> None:
    for epoch in range(1, _EPOCH_COUNT + 1):
        losses = {f"loss_{index}": 0.5 for index in range(8)}
        on_epoch({"epoch": epoch, "step": epoch, "val_score": random.random(), **losses})


def time_tuning_overhead() -> None:
    """Print the mean duration of a trial that does not train."""
    workspace, task = Workspace(inputs.get_full_lane_workspace()), TASKS["lanes"]
    config = read_config(workspace.params_file)
    components = build_training_components(
        task, config.lanes, workspace.get_prepared_directory("lanes"), workspace.root
    )
    (workspace.root / "optuna.db").unlink(missing_ok=True)
    durations_s = []

    def time_trials(plan: trials.StudyPlan) -> None:
        start_time = time.perf_counter()
        trials.run_trials(plan)
        durations_s.append(time.perf_counter() - start_time)

    def ignore_output(*_: object) -> None:
        pass

    with (
        patch.multiple(
            cross_validation,
            train_network=_simulate_training,
            build_training_components=lambda *_: components,
        ),
        patch.multiple(trials, measure_latency_ms=lambda *_, **__: 0, print_message=ignore_output),
        patch.multiple(
            runner, run_trials=time_trials, print_trials=ignore_output, print_message=ignore_output
        ),
    ):
        runner.tune_parameters(workspace, config, task, runner.Budget(_TRIAL_COUNT))
    trial_duration_s = durations_s[0] / _TRIAL_COUNT
    print(f"Optuna and MLflow, {_EPOCH_COUNT} epochs a trial: {trial_duration_s:.2f} s a trial")
