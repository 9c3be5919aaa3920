"""The predict command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from roadeye.cli.options import Device, ModelName
from roadeye.core.errors import format_bullet_list

app = typer.Typer()


@app.command()
def predict(
    model: ModelName,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, a directory or a video.")
    ],
    out: Annotated[Path, typer.Option(help="A new directory, or one that `predict` wrote.")],
    overlays: Annotated[bool, typer.Option("--overlays", help="Also draw on the frames.")] = False,
    labelme: Annotated[bool, typer.Option("--labelme", help="Also write labelme files.")] = False,
    tusimple: Annotated[bool, typer.Option("--tusimple", help="Also write tusimple.json.")] = False,
    device: Device = "cpu",
) -> None:
    """Write each frame's crack mask or lanes.

    They go to OUT/masks/<name>.png or OUT/lanes/<name>.lines.txt, keeping subdirectories.
    """
    from roadeye.core.console import print_warning
    from roadeye.data.formats.frames import FrameSource
    from roadeye.inference.runner import OutputOptions, make_unreadable_frames_error, predict_frames
    from roadeye.tracking.model_uris import load

    frames = FrameSource(source)
    if frames.left_out:
        print_warning(f"Left out of the input:\n{format_bullet_list(frames.left_out)}")
    loaded_model = load(model, device, streaming=len(frames) > 1)
    start_time = time.perf_counter()
    summary = predict_frames(loaded_model, frames, out, OutputOptions(overlays, labelme, tusimple))
    frame_count = len(frames) - len(summary.errors)
    rate = frame_count / (time.perf_counter() - start_time)
    if summary.warnings:
        print_warning(
            f"The masks of {len(summary.warnings)} frames may miss cracks:\n"
            f"{format_bullet_list(summary.warnings, 5)}"
        )
    typer.echo(f"{frame_count} frames, {rate:.1f} a second in {loaded_model.precision}, in {out}")
    if summary.errors:
        raise make_unreadable_frames_error(summary.errors)
