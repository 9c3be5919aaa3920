"""The score command."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from roadeye.cli.options import CrackLabels

app = typer.Typer()


@app.command("score")
def score_predictions(
    kind: Annotated[
        Literal["masks", "tusimple", "culane"],
        typer.Argument(metavar="KIND", help="masks, tusimple or culane."),
    ],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="The labels.")],
    predicted: Annotated[Path, typer.Argument(metavar="PRED", help="The predictions.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH",
            help="The frame size, for culane. Default: that of TRUTH's images, or 1640x590.",
        ),
    ] = None,
    crack_label: CrackLabels = None,
    ignore_label: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="A mask value or colour to leave out. Repeatable."),
    ] = None,
) -> None:
    """Score any tool's predictions against labels.

    Give two directories of masks or of .lines.txt files, or two TuSimple JSON-lines files.
    """
    from roadeye.core.console import print_table

    if kind == "masks":
        from roadeye.tasks.cracks.file_scoring import score_masks
        from roadeye.tasks.cracks.params import CrackDataParams

        data = CrackDataParams(labels=crack_label or [], ignore_labels=ignore_label or [])
        metrics = score_masks(truth, predicted, data)
    elif kind == "tusimple":
        from roadeye.tasks.lanes.file_scoring import score_tusimple

        metrics = score_tusimple(truth, predicted)
    else:
        from roadeye.tasks.lanes.file_scoring import score_culane

        metrics = score_culane(truth, predicted, None if size is None else _parse_size(size))
    if as_json:
        typer.echo(json.dumps(metrics))
    else:
        print_table("", ["metric", "value"], metrics.items())


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise typer.BadParameter(f"{text!r} is not WxH, as in 1640x590", param_hint="--size")
    return int(match[1]), int(match[2])
