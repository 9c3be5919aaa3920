"""Running trials: the pipeline's own training, logged as children of the study's run."""

import os
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass

import cv2
import optuna
import torch
from optuna.distributions import FloatDistribution
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from roadeye.core.console import print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.parallel import exit_with_parent
from roadeye.data.folds import Fold
from roadeye.engines.torch_engine import TorchEngine
from roadeye.experiments.cross_validation import FoldProgress, FoldTrainer
from roadeye.experiments.prepared_data import TrialData
from roadeye.experiments.tuning.space import SearchSpace
from roadeye.experiments.tuning.storage import STORAGE_ERRORS
from roadeye.experiments.tuning.study import SharedStudy
from roadeye.stages.held_out import measure_latency_ms
from roadeye.tasks.base import Task
from roadeye.tracking.runs import Run, start_run
from roadeye.tracking.store import Store
from roadeye.training.components import TrainingComponents
from roadeye.training.trainer import get_steps_per_epoch
from roadeye.workspace.layout import Workspace

STATE_NAMES = {
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
}
# MLflow has no status for pruned, so the tag "trial.state" distinguishes it from an interruption.
_RUN_STATUSES = {
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.FAIL: "FAILED",
}
_NETWORK_STRIDE_PX = 32


@dataclass
class StudyPlan:
    """The picklable description of a study that each worker process receives."""

    workspace: Workspace
    task: Task
    space: SearchSpace
    data: TrialData
    storage_url: str
    study_name: str
    trial_count: int
    fold_count: int
    deadline: float
    """No trial starts after this Unix time."""
    parent_run_id: str = ""

    @property
    def experiment_name(self) -> str:
        """The MLflow experiment of the study's run and its children."""
        return f"{self.task.name}-tuning"

    def open_study(self) -> SharedStudy:
        """Create or load the study."""
        return SharedStudy(self.storage_url, self.study_name, self.space, self.fold_count)


def run_trials(plan: StudyPlan) -> None:
    """Run trials until the study has `plan.trial_count` or the deadline has passed."""
    study, store = plan.open_study(), Store(plan.workspace)
    try:
        while time.time() < plan.deadline and (trial := study.claim_trial(plan.trial_count)):
            tags = {"mlflow.parentRunId": plan.parent_run_id, "trial.number": str(trial.number)}
            with (
                study.record_heartbeats(trial),
                start_run(store, plan.experiment_name, tags, f"trial-{trial.number}") as run,
            ):
                try:
                    _run_trial(plan, trial, run)
                except UpdateFinishedTrialError:  # For example, this machine was suspended.
                    run.final_status = "KILLED"
                    print_message(f"Trial {trial.number} missed its heartbeats and is repeated.")
    finally:
        study.fail_abandoned_trials(include_own=True)


def run_worker_process(plan: StudyPlan, thread_count: int) -> None:
    """Call `run_trials` in a child process with `thread_count` threads."""
    exit_with_parent()
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    os.environ["TTY_COMPATIBLE"] = "0"  # The workers' progress bars would overwrite each other.
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(thread_count)
    # The parent runs any remaining trials, so it raises the same error and reports it once.
    with suppress(KeyboardInterrupt, RoadeyeError, OSError, *STORAGE_ERRORS):
        run_trials(plan)


def _run_trial(plan: StudyPlan, trial: optuna.Trial, run: Run) -> None:
    values = trial.user_attrs["values"]
    run.log_values(params=plan.space.fixed_values | values)
    measurements: dict[str, float] = {}
    state, error_message = TrialState.COMPLETE, ""
    try:
        _train_trial(plan, trial, run, measurements)
    except optuna.TrialPruned:
        state = TrialState.PRUNED
    except (OSError, UpdateFinishedTrialError, *STORAGE_ERRORS):  # Not caused by `values`.
        raise
    except Exception as error:
        state, error_message = TrialState.FAIL, f"{type(error).__name__}: {error}"
        trial.set_user_attr("error", error_message)
    trial.set_user_attr("facts", measurements)
    score = measurements["val.score"] if state == TrialState.COMPLETE else None
    trial.study.tell(trial, score, state, skip_if_finished=True)
    tags = {"trial.state": STATE_NAMES[state]}
    if error_message:
        tags["trial.error"] = error_message
    run.log_values(metrics=measurements, tags=tags)
    run.final_status = _RUN_STATUSES[state]
    outcome = error_message or f"validation score {measurements['val.score']:.4f}"
    print_message(f"Trial {trial.number} {STATE_NAMES[state]}: {outcome}")


def _train_trial(
    plan: StudyPlan, trial: optuna.Trial, run: Run, measurements: dict[str, float]
) -> None:
    """Update `measurements` after every epoch, so that a pruned trial has them too."""
    values, start_time = trial.user_attrs["values"], time.perf_counter()
    params = plan.space.build_params(values)
    total_epochs = plan.fold_count * params.train.epochs

    def measure_network(components: TrainingComponents, fold: Fold) -> None:
        if not measurements:
            steps_per_epoch = get_steps_per_epoch(components, params.train)
            measurements.update(_measure_costs(components, fold))
            measurements["full_steps"] = total_epochs * steps_per_epoch

    def report_epoch(progress: FoldProgress) -> None:
        step_count = progress.row["step"] / progress.row["epoch"]
        measurements["steps"] = measurements.get("steps", 0) + step_count
        measurements["val.score"] = statistics.mean(progress.best_scores)
        measurements["seconds"] = time.perf_counter() - start_time
        # The pruner compares a trial's highest report, so reports must never decrease.
        trial.report(sum(progress.best_scores) / plan.fold_count, progress.cumulative_epoch)
        is_baseline = values == plan.space.current_values
        if progress.cumulative_epoch < total_epochs and not is_baseline and trial.should_prune():
            raise optuna.TrialPruned

    with plan.data.open_variant(params, keep=not _has_continuous_preparation(plan.space)) as data:
        trainer = FoldTrainer(plan.task, params, data, plan.workspace.home, plan.fold_count)
        trainer.train_folds(run, report_epoch, measure_network)


def _measure_costs(components: TrainingComponents, fold: Fold) -> dict[str, float]:
    pixels = fold.val.read_array(0, "pixels")
    height, width = (side - side % _NETWORK_STRIDE_PX for side in pixels.shape[:2])
    batch = pixels[None, :height, :width]
    engine = TorchEngine(components.network)
    return {
        "parameters": sum(weight.numel() for weight in components.network.parameters()),
        "latency_ms": measure_latency_ms(lambda: engine(batch), repeats=3) if batch.size else 0,
    }


def _has_continuous_preparation(space: SearchSpace) -> bool:
    """If so, no two trials share prepared data, and keeping every copy would fill the disk."""
    return any(
        isinstance(distribution, FloatDistribution) and not distribution.step
        for key, distribution in space.distributions.items()
        if key.startswith("prepare.")
    )
