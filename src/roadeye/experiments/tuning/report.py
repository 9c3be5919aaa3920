"""A study's table and plots."""

import numpy as np
import optuna
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from roadeye.core.console import print_message, print_table
from roadeye.experiments.tuning.space import SearchSpace
from roadeye.experiments.tuning.study import SharedStudy
from roadeye.experiments.tuning.trials import STATE_NAMES
from roadeye.reporting.plots import render_plot

_MAX_ROWS = 25


def print_trials(trials: list[FrozenTrial], space: SearchSpace) -> None:
    """Print the best trials, finished ones first, and the steps that pruning saved."""

    def make_row(trial: FrozenTrial) -> list[object]:
        values, measurements = trial.user_attrs["values"], trial.user_attrs.get("facts", {})
        return [
            f"{trial.number}{' (current)' if values == space.current_values else ''}",
            STATE_NAMES[trial.state],
            *(measurements.get(name, "") for name in ("val.score", "latency_ms", "parameters")),
            *("null" if values[key] is None else values[key] for key in space.distributions),
        ]

    def get_sort_key(trial: FrozenTrial) -> tuple[bool, float]:
        return trial.state != TrialState.COMPLETE, -_get_measurement(trial, "val.score", -np.inf)

    header = ["trial", "state", "val score", "torch ms", "weights", *space.distributions]
    rows = map(make_row, sorted(trials, key=get_sort_key)[:_MAX_ROWS])
    print_table("Trials, best first", header, rows)
    step_count = sum(_get_measurement(trial, "steps") for trial in trials)
    if unpruned_count := sum(_get_measurement(trial, "full_steps") for trial in trials):
        print_message(
            f"The trials took {step_count:,.0f} steps: {step_count / unpruned_count:.0%} of "
            f"{unpruned_count:,} without pruning."
        )


def render_study(shared: SharedStudy) -> bytes:
    """Return a PNG of the score history and the parameter importances."""
    return render_plot(
        lambda axes: _plot_history(axes, shared.list_trials()),
        lambda axes: _plot_importances(axes, shared.copy_study()),
        width_in=6,
    )


def _plot_history(axes: Axes, trials: list[FrozenTrial]) -> None:
    for state, marker in ((TrialState.COMPLETE, "o"), (TrialState.PRUNED, "x")):
        numbers = [trial.number for trial in trials if trial.state == state]
        scores = [_get_measurement(trial, "val.score") for trial in trials if trial.state == state]
        axes.scatter(numbers, scores, marker=marker, label=STATE_NAMES[state])
        if state == TrialState.COMPLETE:
            axes.step(numbers, np.maximum.accumulate(scores), where="post", label="best so far")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel="validation score", title="History")
    axes.legend()


def _plot_importances(axes: Axes, study: optuna.Study) -> None:
    scores = {trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}
    importances = optuna.importance.get_param_importances(study) if len(scores) > 1 else {}
    axes.barh(list(importances)[::-1], list(importances.values())[::-1])
    axes.set_title("Importance" if importances else "Importance: too few finished trials")


def _get_measurement(trial: FrozenTrial, name: str, default: float = 0) -> float:
    return trial.user_attrs.get("facts", {}).get(name, default)
