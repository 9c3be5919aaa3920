"""The `roadeye` command. Commands hold no logic, and import what they need when they run."""

import io
import sys
from typing import Annotated

import typer

from roadeye import __version__
from roadeye.cli import experiments, predict, score, stages, survey, workspace
from roadeye.core.errors import RoadeyeError

app = typer.Typer(
    help="Train, tune and ship sealed-crack and lane models for road surveys.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (workspace, experiments, predict, score, survey, stages):
    app.add_typer(group.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"roadeye {__version__}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. Print expected errors without a traceback, and exit with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not cover a file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="roadeye")
    except RoadeyeError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {prefix}{error.strerror or error}. Correct that, then rerun the command.")
