"""Commands that create, extend, migrate and browse a workspace."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from roadeye.cli.options import CrackLabels, TaskName

app = typer.Typer()


@app.command("init")
def run_init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    cracks: Annotated[
        Path | None, typer.Option(help="Frames with masks, labelme or COCO labels.")
    ] = None,
    crack_label: CrackLabels = None,
    lanes: Annotated[
        Path | None, typer.Option(help="Frames with TuSimple, CULane or labelme labels.")
    ] = None,
    preset: Annotated[
        Literal["quick", "accurate", "paper"], typer.Option(help="The training recipe.")
    ] = "quick",
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="As in cracks.train.epochs=20. Repeatable."
        ),
    ] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Save disk space: keep no second copy in DVC's cache.")
    ] = False,
) -> None:
    """Create a workspace for your data, or for the demo.

    With neither --cracks nor --lanes, the workspace trains on a generated road.
    """
    from roadeye.data.formats.text import parse_yaml
    from roadeye.workspace.init import init_workspace

    if crack_label and not cracks:
        raise typer.BadParameter("it needs --cracks", param_hint="--crack-label")
    overrides = {"cracks.data.labels": crack_label} if crack_label else {}
    for assignment in assignments or []:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise typer.BadParameter(f"{assignment!r} is not KEY=VALUE", param_hint="--set")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    data = {task: path for task, path in {"cracks": cracks, "lanes": lanes}.items() if path}
    init_workspace(directory, data, preset, overrides, link=link)
    typer.echo(f"The workspace is ready. Next:\n  cd {shlex.quote(str(directory))} && dvc repro")


@app.command("add")
def run_add(
    task: TaskName,
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="Frames with labels, as for `init`.")
    ],
) -> None:
    """Add a batch of labelled frames, store it in DVC, and commit."""
    from functools import partial

    from roadeye.stages.runner import run_task_stage
    from roadeye.workspace.add import add_batch

    run_task_stage(partial(add_batch, source=directory), task)


@app.command("upgrade")
def run_upgrade() -> None:
    """Migrate a workspace that an earlier release made."""
    from roadeye.workspace.layout import Workspace
    from roadeye.workspace.upgrade import upgrade_workspace

    conclusion = "The workspace is up to date."
    for change in upgrade_workspace(Workspace.find_current()):
        typer.echo(change)
        conclusion = (
            "Review the changes with `git diff`, run `dvc repro`, which retrains, and commit. "
            "Edit no image before that run: it adds each frame's pixel hash to the ledger."
        )
    typer.echo(conclusion)


@app.command("ui")
def run_ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serve MLflow's UI, and link to the runs tables."""
    from roadeye.stages.runner import open_workspace
    from roadeye.tracking.ui import serve_ui

    serve_ui(*open_workspace(), port)
