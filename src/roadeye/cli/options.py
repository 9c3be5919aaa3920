"""Arguments that several commands share."""

from typing import Annotated, Literal

import typer

TaskName = Annotated[
    Literal["cracks", "lanes"], typer.Argument(metavar="TASK", help="cracks or lanes.")
]
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A bundle directory, or models:/cracks@champion.")
]
CrackLabels = Annotated[
    list[str] | None,
    typer.Option(
        "--crack-label",
        metavar="VALUE",
        help="A label name, mask value or #rrggbb colour that means sealed crack. Repeatable.",
    ),
]
Device = Annotated[str, typer.Option(help="cpu (the calibrated engine), cuda, cuda:N or mps.")]
