"""Commands that search for, rank and ship models."""

from typing import Annotated

import typer

from roadeye.cli.options import TaskName

app = typer.Typer()


@app.command()
def tune(
    task: TaskName,
    trials: Annotated[
        int, typer.Option(min=1, help="The study's total, earlier ones included.")
    ] = 20,
    timeout: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="Start no trial after this.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Processes, which share the cores.")] = 1,
    folds: Annotated[
        int, typer.Option(min=1, help="Score each trial by cross-validation; 1 uses the val split.")
    ] = 1,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="SQLite or PostgreSQL, in place of optuna.db.")
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Write the best to params.yaml.")] = False,
) -> None:
    """Search the settings listed in tune.yaml.

    Trial 0 is the current settings. After an interruption, the same command resumes.
    """
    from roadeye.experiments.tuning import runner
    from roadeye.stages.runner import open_workspace
    from roadeye.tasks.registry import get_task

    budget = runner.Budget(trials, timeout, jobs, folds)
    runner.tune_parameters(*open_workspace(), get_task(task), budget, storage, apply=apply)


@app.command()
def cross_validate(
    task: TaskName, folds: Annotated[int, typer.Option(min=2, help="Models to train.")] = 5
) -> None:
    """Score the current settings on k folds of whole groups.

    The folds cover the training and validation frames. The test split is not used.
    """
    from roadeye.experiments import cross_validation
    from roadeye.stages.runner import open_workspace
    from roadeye.tasks.registry import get_task

    cross_validation.cross_validate(*open_workspace(), get_task(task), folds)


@app.command()
def compare(
    task: TaskName,
    test: Annotated[bool, typer.Option("--test", help="Also show test scores.")] = False,
    top: Annotated[int, typer.Option(min=1, help="Runs shown for each set of frames.")] = 10,
) -> None:
    """Rank evaluated runs by their validation score."""
    from roadeye.experiments import comparison
    from roadeye.tasks.registry import get_task
    from roadeye.tracking.store import Store

    comparison.compare_runs(Store(None), get_task(task), with_test=test, max_runs=top)


@app.command()
def promote(
    task: TaskName,
    margin: Annotated[
        float, typer.Option(min=0, max=1, help="The loss of score that still counts as no worse.")
    ] = 0.01,
    force: Annotated[bool, typer.Option("--force", help="Promote whatever the verdict.")] = False,
) -> None:
    """Make this model the champion, if it is no worse.

    Both are scored on test frames that neither learned from. A refusal exits with 1.
    """
    from roadeye.experiments import promotion
    from roadeye.stages.runner import open_workspace
    from roadeye.tasks.registry import get_task

    promotion.promote_model(open_workspace()[0], get_task(task), margin, force=force)
