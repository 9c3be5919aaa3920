"""Training on folds, for `roadeye cross-validate` and for each trial of `roadeye tune`."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from roadeye.core.console import print_message, print_table
from roadeye.data.folds import Fold, make_folds
from roadeye.experiments.prepared_data import open_trial_data
from roadeye.stages.training_setup import build_training_components, format_epoch
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.tracking.provenance import get_provenance_tags
from roadeye.tracking.runs import Run, start_run
from roadeye.tracking.store import Store
from roadeye.training.components import TrainingComponents
from roadeye.training.trainer import EpochMetrics, train_network
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace


@dataclass(frozen=True)
class FoldProgress:
    """The state of `FoldTrainer.train_folds` after an epoch."""

    row: EpochMetrics
    cumulative_epoch: int
    """Counted from 1, over all folds."""
    best_scores: list[float]
    """The best validation score of each fold so far, the current fold last."""


class FoldTrainer:
    """Trains one network per fold. A `fold_count` of 1 means the train and val splits."""

    def __init__(
        self, task: Task, params: TaskParams, prepared_directory: Path, home: Path, fold_count: int
    ) -> None:
        self._task, self._params = task, params
        self._prepared_directory, self._home = prepared_directory, home
        self.folds = make_folds(prepared_directory, fold_count)

    def train_folds(
        self,
        run: Run,
        on_epoch: Callable[[FoldProgress], None],
        on_fold_start: Callable[[TrainingComponents, Fold], None] | None = None,
    ) -> list[float]:
        """Return each fold's best validation score. Their curves are concatenated in `run`."""
        best_scores: list[float] = []

        def record_epoch(row: EpochMetrics) -> None:
            best_scores[-1] = max(best_scores[-1], row["val_score"])
            epoch = (len(best_scores) - 1) * self._params.train.epochs + int(row["epoch"])
            run.try_log_epoch(row | {"epoch": epoch})
            on_epoch(FoldProgress(row, epoch, best_scores))

        for fold in self.folds:
            components = build_training_components(
                self._task, self._params, self._prepared_directory, self._home, fold
            )
            if on_fold_start:
                on_fold_start(components, fold)
            best_scores.append(-math.inf)
            train_network(components, self._params.train, record_epoch)
        return best_scores


def cross_validate(
    workspace: Workspace, config: WorkspaceConfig, task: Task, fold_count: int
) -> None:
    """Score the current parameters on `fold_count` folds, then print and log the scores."""
    params = config.get_task_params(task.name)

    def print_epoch(progress: FoldProgress) -> None:
        fold_number = len(progress.best_scores)
        print_message(f"Fold {fold_number}/{fold_count}. {format_epoch(progress.row, params)}")

    with open_trial_data(workspace, task, params) as data:
        prepared_directory = data.get_prepared_directory(params)
        trainer = FoldTrainer(task, params, prepared_directory, workspace.home, fold_count)
        tags = get_provenance_tags(workspace, task.name)
        with start_run(Store(workspace), f"{task.name}-folds", tags) as run:
            run.log_values(params=params.model_dump(mode="json") | {"folds": fold_count})
            scores = trainer.train_folds(run, print_epoch)
            mean, deviation = statistics.mean(scores), statistics.stdev(scores)
            rows = [
                [index + 1, len(fold.train), len(fold.val), scores[index]]
                for index, fold in enumerate(trainer.folds)
            ]
            title = f"{task.title}{' (synthetic)' if config.demo else ''}"
            print_table(title, ["fold", "trained on", "held out", "score"], rows)
            print_message(
                f"Mean score {mean:.4f}; standard deviation between folds {deviation:.4f}."
            )
            fold_scores = {str(number): score for number, score in enumerate(scores, 1)}
            run.log_values(
                metrics={"val.score": mean, "val.spread": deviation, "fold": fold_scores}
            )
