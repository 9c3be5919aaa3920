"""The commands that dvc.yaml runs."""

from typing import Annotated

import typer

from roadeye.cli.options import TaskName
from roadeye.core.errors import RoadeyeError

app = typer.Typer()


@app.command("fingerprint")
def run_fingerprint() -> None:
    """Stage: hash the code and the initial weights that each stage depends on."""
    from roadeye.stages import fingerprint
    from roadeye.workspace.layout import Workspace

    fingerprint.run_stage(Workspace.find_current())


@app.command("prepare")
def run_prepare(task: TaskName) -> None:
    """Stage: read, split and pack the labelled frames."""
    from roadeye.stages import prepare, runner

    runner.run_task_stage(prepare.run_stage, task)


@app.command("validate")
def run_validate(task: TaskName) -> None:
    """Stage: check the prepared data."""
    from roadeye.stages import runner, validate

    runner.run_task_stage(validate.run_stage, task)


@app.command("train")
def run_train(
    task: TaskName,
    node: Annotated[
        int, typer.Option(min=0, metavar="N", help="This machine's index, if train.nodes > 1.")
    ] = 0,
) -> None:
    """Stage: train, or resume from the last checkpoint."""
    from roadeye.stages import runner, train
    from roadeye.tasks.registry import get_task

    if node == 0:
        return runner.run_task_stage(train.run_stage, task)
    # Other nodes take no lock, because they may share node 0's workspace.
    workspace, config = runner.open_workspace()
    train.run_stage(workspace, get_task(task), config.get_task_params(task), node)


@app.command("export")
def run_export(task: TaskName) -> None:
    """Stage: write ONNX, and int8 if it keeps the validation score."""
    from roadeye.stages import export, runner

    runner.run_task_stage(export.run_stage, task)


@app.command("calibrate")
def run_calibrate(task: TaskName) -> None:
    """Stage: choose thresholds on validation frames."""
    from roadeye.stages import calibrate, runner

    runner.run_task_stage(calibrate.run_stage, task)


@app.command("evaluate")
def run_evaluate(task: TaskName) -> None:
    """Stage: assemble the bundle, score it and log it."""
    from roadeye.stages import evaluate, runner

    runner.run_task_stage(evaluate.run_stage, task)


@app.command("demo")
def run_demo(
    survey: Annotated[bool, typer.Option("--survey", help="Survey a generated drive.")] = False,
) -> None:
    """Stage: generate the demo road."""
    from roadeye.stages import runner

    if survey:
        from roadeye.stages import demo_survey

        return runner.run_workspace_stage(demo_survey.run_stage, "demo_survey")
    from roadeye.stages import demo

    runner.run_workspace_stage(demo.run_stage, "demo")


@app.command("report")
def run_report(
    show: Annotated[bool, typer.Option("--show", help="Only print the main figures.")] = False,
) -> None:
    """Stage: write reports/index.html."""
    from roadeye.stages import report, runner

    if show:
        return report.print_results(*runner.open_workspace())
    runner.run_workspace_stage(report.run_stage, "report")


@app.command("link", hidden=True)
def require_upgrade() -> None:
    """Fail as the first stage of a 0.1 workspace, before DVC removes any other stage's outputs."""
    raise RoadeyeError("An earlier release made this workspace. Run `roadeye upgrade` in it.")
