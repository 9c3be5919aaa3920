"""`roadeye tune`: start or continue a study, report on it, and apply the best trial."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial, TrialState

from roadeye.core.console import print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import compute_hash, write_file_atomically
from roadeye.core.parallel import get_core_count, get_process_context
from roadeye.data.folds import make_folds
from roadeye.experiments.prepared_data import TrialData, open_trial_data
from roadeye.experiments.tuning.report import print_trials, render_study
from roadeye.experiments.tuning.space import SearchSpace
from roadeye.experiments.tuning.storage import (
    create_default_storage,
    lock_storage,
    translate_storage_errors,
)
from roadeye.experiments.tuning.study import SharedStudy
from roadeye.experiments.tuning.trials import StudyPlan, run_trials, run_worker_process
from roadeye.stages.training_setup import PLACEMENT_KEYS, compute_training_fingerprint
from roadeye.stages.warm_start import get_fixed_keys, load_warm_start
from roadeye.tasks.base import Task
from roadeye.tracking.provenance import get_provenance_tags
from roadeye.tracking.runs import start_run
from roadeye.tracking.store import Store
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace
from roadeye.workspace.params_file import update_params

_WORKER_EXIT_TIMEOUT_S = 2


@dataclass(frozen=True)
class Budget:
    """The limits that the options of `roadeye tune` set."""

    trial_count: int = 20
    timeout_s: float | None = None
    job_count: int = 1
    fold_count: int = 1


def tune_parameters(
    workspace: Workspace,
    config: WorkspaceConfig,
    task: Task,
    budget: Budget,
    storage_url: str | None = None,
    *,
    apply: bool = False,
) -> None:
    """Run the study that tune.yaml declares. With `apply`, write the best values to params.yaml."""
    params = config.get_task_params(task.name)
    warm_start_keys = {*get_fixed_keys(task), "model.pretrained"} if params.train.start_from else ()
    space = SearchSpace(workspace.root / "tune.yaml", config, task.name, warm_start_keys)
    if space.excluded_keys:
        keys = ", ".join(space.excluded_keys)
        print_message(f"Not searched, because train.start_from fixes them: {keys}.")
    storage_url = storage_url or create_default_storage(workspace.home)
    with translate_storage_errors(storage_url):
        with lock_storage(storage_url):
            pass  # Reports a wrong URL before the data is prepared.
        with_snapshot = any(key.startswith("prepare.") for key in space.distributions)
        with open_trial_data(workspace, task, params, with_snapshot=with_snapshot) as data:
            plan = StudyPlan(
                workspace,
                task,
                space,
                data,
                storage_url,
                study_name=_make_study_name(workspace, space, data, budget.fold_count),
                trial_count=budget.trial_count,
                fold_count=budget.fold_count,
                deadline=time.time() + (budget.timeout_s or math.inf),
            )
            best_trial = _run_study(plan, budget.job_count)
    _report_best_trial(plan, best_trial, apply=apply)


def select_best_trial(trials: list[FrozenTrial], space: SearchSpace, total: int) -> FrozenTrial:
    """Return the finished trial with the highest score; the current values win a tie.

    It is an error if `total` allows an alternative to the current values, and none was trained.
    """

    def is_baseline(trial: FrozenTrial) -> bool:
        return trial.user_attrs["values"] == space.current_values

    finished = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not finished:
        raise RoadeyeError("No trial finished. Correct the errors above, or raise --timeout.")
    alternatives = [trial for trial in trials if not is_baseline(trial)]
    if total > 1 and all(trial.state == TrialState.FAIL for trial in alternatives):
        remedy = (
            "Correct the errors of the failed trials, above"
            if alternatives
            else "Add other values to tune.yaml, or raise --timeout"
        )
        raise RoadeyeError(f"No alternative to the current settings was trained. {remedy}.")
    return max(finished, key=lambda trial: (trial.value, is_baseline(trial)))


def _make_study_name(
    workspace: Workspace, space: SearchSpace, data: TrialData, fold_count: int
) -> str:
    """Derive the name from everything that affects a score, so that only equal setups share it."""
    params = space.build_params({})
    prepared_directory = data.get_prepared_directory(params)
    folds = make_folds(prepared_directory, fold_count)
    warm_start = load_warm_start(params.train.start_from, workspace.home)
    inputs = [
        space.search.space,
        {key: value for key, value in space.fixed_values.items() if key not in PLACEMENT_KEYS},
        compute_training_fingerprint(data.task, prepared_directory),
        [[frame.image_hash for frame in fold.val.frames] for fold in folds],
        warm_start and warm_start.bundle.files,
    ]
    return f"{data.task.name}-{compute_hash(inputs)[:8]}"


def _run_study(plan: StudyPlan, job_count: int) -> FrozenTrial:
    """Run the remaining trials under the study's MLflow run, and return the best trial."""
    shared, store = plan.open_study(), Store(plan.workspace)
    shared.fail_abandoned_trials()
    tags = get_provenance_tags(plan.workspace, plan.task.name)
    _print_study_status(plan, shared)
    with ExitStack() as stack:
        with lock_storage(plan.storage_url):
            # The study has one run in each MLflow store that has taken part.
            run_ids = shared.study.user_attrs.get("mlflow_runs", [])
            run_context = start_run(store, plan.experiment_name, tags, plan.study_name, run_ids)
            run = stack.enter_context(run_context)
            shared.study.set_user_attr("mlflow_runs", sorted({*run_ids, run.id}))
        plan.parent_run_id = run.id
        run.log_values(params={"space": plan.space.search.space, "folds": plan.fold_count})
        if job_count > 1:
            _run_worker_processes(plan, job_count)
        run_trials(plan)  # After workers, trials remain only if one of them died.

        trials = shared.list_trials()
        print_trials(trials, plan.space)
        best_trial = select_best_trial(trials, plan.space, plan.trial_count)
        plot_file = plan.workspace.get_reports_directory(plan.task.name) / "tuning.png"
        write_file_atomically(plot_file, render_study(shared))
        best_values = best_trial.user_attrs["values"]
        run.log_values(metrics={"val.score": best_trial.value}, tags={"best": best_values})
        run.log_files(plot_file)
    print_message(f"History and importances: {plot_file}")
    return best_trial


def _print_study_status(plan: StudyPlan, shared: SharedStudy) -> None:
    names = optuna.get_all_study_names(shared.storage)
    if done_count := len(shared.list_trials()):
        print_message(
            f"Continuing the study {plan.study_name}: "
            f"{done_count} of {plan.trial_count} trials are done."
        )
    elif sum(name.startswith(f"{plan.task.name}-") for name in names) > 1:
        print_message(
            f"Starting a new study, {plan.study_name}: the data, the search space, other settings "
            "or the training code have changed since the earlier ones."
        )
    else:
        print_message(f"Starting the study {plan.study_name}.")


def _run_worker_processes(plan: StudyPlan, job_count: int) -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Idle threads must not spin.
    context = get_process_context(run_worker_process.__module__)
    arguments = (plan, max(1, get_core_count() // job_count))
    # Not daemonic: on a GPU, a worker starts data loader processes.
    workers = [context.Process(target=run_worker_process, args=arguments) for _ in range(job_count)]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        # Ctrl-C reaches the workers too, but a signal to this process alone does not.
        for worker in filter(lambda process: process.is_alive(), workers):
            worker.join(_WORKER_EXIT_TIMEOUT_S)
            worker.interrupt()


def _report_best_trial(plan: StudyPlan, best_trial: FrozenTrial, *, apply: bool) -> None:
    changes = {
        f"{plan.task.name}.{key}": value
        for key, value in best_trial.user_attrs["values"].items()
        if value != plan.space.current_values[key]
    }
    if not changes:
        print_message("No trial beat the current settings.")
    elif apply:
        update_params(plan.workspace.params_file, changes)
        print_message(f"Wrote trial {best_trial.number}'s settings to params.yaml. Next: dvc repro")
    else:
        print_message(
            f"Trial {best_trial.number} is best. To keep its settings, run this again with --apply."
        )
