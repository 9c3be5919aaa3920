"""The survey command."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from roadeye.cli.options import Device, ModelName
from roadeye.core.errors import RoadeyeError, format_bullet_list

app = typer.Typer()


def _make_option(text: str, metavar: str = "M") -> Any:
    return typer.Option(help=text, metavar=metavar)


@app.command("survey")
def survey_road(
    model: ModelName,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A directory tree or a video.")],
    out: Annotated[Path, typer.Option(help="A new directory, or this survey's own, to resume.")],
    mm_per_px: Annotated[
        float | None, _make_option("Downward camera: a pixel's size.", "MM")
    ] = None,
    mm_per_px_along: Annotated[
        float | None, _make_option("Its size along the road, if that differs.", "MM")
    ] = None,
    ahead: Annotated[
        Literal["top", "bottom"] | None, typer.Option(help="The image edge that leads.")
    ] = None,
    ground_points: Annotated[
        Path | None,
        _make_option("Oblique camera: four rows of x_px, y_px, right_m, ahead_m.", "CSV"),
    ] = None,
    frame_length: Annotated[float | None, _make_option("The advance per frame, in metres.")] = None,
    start: Annotated[
        str | None, _make_option("First chainage: 12300 or K12+300.", "CHAINAGE")
    ] = None,
    falling: Annotated[bool, typer.Option("--falling", help="Chainage counts down.")] = False,
    route: Annotated[str, _make_option("The road's name.", "NAME")] = "",
    index: Annotated[
        Path | None,
        _make_option("Columns frame, chainage and perhaps route, latitude, longitude.", "TABLE"),
    ] = None,
    encoding: Annotated[
        str | None, _make_option("The index's text encoding, such as cp1250.", "NAME")
    ] = None,
    lanes: Annotated[
        str | None, _make_option("A lane model, for an oblique camera.", "MODEL")
    ] = None,
    lane_centre: Annotated[
        float, _make_option("Without --lanes: metres right of the camera.")
    ] = 0.0,
    wheel_path_width: Annotated[float, _make_option("Width of each wheel path.")] = 1.0,
    wheel_path_gap: Annotated[float, _make_option("From the lane centre to a wheel path.")] = 0.375,
    influence_width: Annotated[float, _make_option("For DR: width that a repair affects.")] = 0.2,
    dr_weight: Annotated[float, _make_option("For DR: weight of a strip repair.", "WEIGHT")] = 0.1,
    review: Annotated[int, _make_option("Write the N least certain frames for labelme.", "N")] = 0,
    device: Device = "cpu",
    scheduler: Annotated[
        str | None, _make_option("A Dask scheduler, whose workers then run the models.", "ADDRESS")
    ] = None,
) -> None:
    """Measure sealed cracks by road section.

    Writes cracks.csv, sections.csv and report.html. After an interruption, the same command
    resumes.
    """
    options = dict(locals())
    from roadeye.core.console import print_warning
    from roadeye.core.params import Params, validate_params
    from roadeye.data.formats.frames import FrameSource
    from roadeye.survey.output.summary import list_warnings
    from roadeye.survey.params import Mounting, Positions, Rules
    from roadeye.survey.runner import Survey, run_survey
    from roadeye.tracking.model_uris import load

    def validate_options[Group: Params](group: type[Group]) -> Group:
        values = {name: options[name] for name in group.model_fields}
        return validate_params(group, values, "survey")

    settings = validate_options(Mounting), validate_options(Positions), validate_options(Rules)
    frames, crack_model = FrameSource(source.absolute()), load(model, device, streaming=True)
    lane_model = load(lanes, device, streaming=True) if lanes else None
    start_time = time.perf_counter()
    result = run_survey(Survey(frames, crack_model, lane_model, *settings), out, scheduler)
    frame_rate = len(frames) / (time.perf_counter() - start_time)
    length_m, read_m, unread_m = map(result.get_total, ("length_m", "read_m", "unread_m"))
    typer.echo(
        f"{length_m:,.1f} m of sealed crack on {read_m:,.1f} m of road, with "
        f"{unread_m:,.1f} m unread ({frame_rate:.1f} frames a second).\n"
        f"Report: {out / 'report.html'}"
    )
    for warning in list_warnings(result):
        print_warning(warning)
    if result.unread:
        faults = format_bullet_list(f"{row['frame']}: {row['fault']}" for row in result.unread)
        raise RoadeyeError(
            f"These frames are unread (see unread.csv). Repair them and run this again:\n{faults}"
        )
