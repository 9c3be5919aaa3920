"""`roadeye survey`: from frames and models to an output directory."""

from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from statistics import mode

import cv2
import numpy as np

from roadeye.core.console import print_warning, track_progress
from roadeye.core.errors import FileError, RoadeyeError
from roadeye.core.files import compute_hash, write_file_atomically
from roadeye.core.fingerprints import hash_code
from roadeye.data.formats.frames import FrameSource, check_single_camera
from roadeye.data.formats.images import Size, get_size
from roadeye.data.formats.outputs import open_output_directory
from roadeye.data.formats.review import write_review_files
from roadeye.inference.model import Model, load_model
from roadeye.survey.geometry.cameras import Camera, make_camera
from roadeye.survey.measurement.aggregation import SurveyAggregator, SurveyResult
from roadeye.survey.measurement.placement import FramePlacer
from roadeye.survey.output.report import draw_crack, get_middle_range, render_report
from roadeye.survey.output.summary import write_summary_tables
from roadeye.survey.output.tables import CrackWriter
from roadeye.survey.params import Mounting, Positions, Rules
from roadeye.survey.positions.chainage import Route
from roadeye.survey.positions.routes import (
    MIN_ADVANCE_M,
    check_downward_scale,
    check_position_unit,
    compute_typical_step,
    describe_spacing,
    plan_routes,
    remove_position_noise,
)
from roadeye.survey.prediction.frames import FramePredictor
from roadeye.survey.prediction.journal import Journal, open_journal
from roadeye.survey.prediction.scheduling import JobRunner, make_local_runner, predict_routes

_SIZE_SAMPLE_COUNT = 5
_RELEASED_OUTPUTS = (
    *("cracks.csv", "crack_lanes.csv", "sections.csv", "unread.csv"),
    *("cracks.geojson", "report.html"),
)
"""What 0.1.0 wrote, which kept no list of its files."""


@dataclass(frozen=True)
class Survey:
    """The inputs of one survey."""

    source: FrameSource
    cracks: Model
    lanes: Model | None
    mounting: Mounting
    positions: Positions
    rules: Rules


def run_survey(
    survey: Survey, output_directory: Path, scheduler: str | None = None
) -> SurveyResult:
    """Run or resume a survey, and replace the files in `output_directory` together.

    With the address of a Dask `scheduler`, its workers run the models.
    """
    _check_models(survey)
    source = survey.source
    routes = plan_routes(source.names, survey.positions)
    camera = make_camera(survey.mounting, _find_frame_size(source), survey.cracks)
    _check_routes(survey, routes, camera)
    identity = _compute_identity(survey, camera, routes)
    routes = [remove_position_noise(route, camera.length_m) for route in routes]
    notes = _describe_plan(routes, camera)
    predictor = FramePredictor(camera, survey.cracks, survey.lanes)
    cv2.setNumThreads(1)  # Each core already has its own frame.
    with (
        open_output_directory(
            output_directory,
            "survey",
            source.path,
            review_directory="review",
            released_outputs=_RELEASED_OUTPUTS,
        ) as staging,
        open_journal(output_directory / "survey.db", identity, _compute_version(survey)) as journal,
    ):
        print_warning("\n".join(notes))
        result = _measure_routes(survey, routes, predictor, journal, scheduler, staging)
        plan_note_count, result.notes = len(notes), notes + result.notes
        write_summary_tables(result, staging)
        report = render_report(
            result,
            _revisit_frames(source, result, predictor, staging / "review"),
            source=source.path.resolve().name,
            frame_count=len(source),
            run_id=survey.cracks.bundle.run_id,
            synthetic=survey.cracks.bundle.synthetic,
        )
        write_file_atomically(staging / "report.html", report)
    for note in result.notes[plan_note_count:]:
        print_warning(note)
    return result


def _check_models(survey: Survey) -> None:
    if survey.cracks.task.name != "cracks" or (survey.lanes and survey.lanes.task.name != "lanes"):
        raise RoadeyeError("MODEL must be a crack model, and --lanes a lane model.")
    if survey.lanes and not survey.mounting.ground_points:
        raise RoadeyeError(
            "--lanes needs an oblique camera. Give --ground-points, or --lane-centre."
        )


def _find_frame_size(source: FrameSource) -> Size:
    """Return the commonest size of the first frames, so that one stray image cannot set it."""
    sizes = []
    for frame in source.select_frames(source.names[:_SIZE_SAMPLE_COUNT]):
        with suppress(FileError):
            sizes.append(get_size(frame.read(colour=False)))
    return mode(sizes) if sizes else source.read_frame_size()


def _check_routes(survey: Survey, routes: list[Route], camera: Camera) -> None:
    for route in routes:
        steps_m = np.diff(route.distances_m, prepend=-np.inf, append=np.inf)
        shares_position = np.minimum(steps_m[:-1], steps_m[1:]) < MIN_ADVANCE_M
        check_single_camera(compress(route.frames, shares_position))
        check_position_unit(route, camera.length_m, str(survey.positions.index or "--frame-length"))
    if not survey.mounting.ground_points and (step_m := compute_typical_step(routes)):
        check_downward_scale(camera.width_m, camera.length_m, step_m)


def _describe_plan(routes: list[Route], camera: Camera) -> list[str]:
    spacing = describe_spacing(camera.width_m, camera.length_m, compute_typical_step(routes))
    geometry = (
        f"The corridor runs from {camera.left_m:+.2f} to {camera.left_m + camera.width_m:+.2f} m "
        f"to the right of the camera. Within it, {spacing}."
    )
    return list(dict.fromkeys([geometry, *(note for route in routes for note in route.notes)]))


def _compute_identity(survey: Survey, camera: Camera, routes: list[Route]) -> dict[str, str]:
    """Return what makes this one survey. The keys and hashes are stored, and must not change."""

    def hash_model(model: Model | None) -> str:
        fields = {"files", "thresholds", "preprocessing", "mm_per_px"}
        return compute_hash(model and [model.bundle.model_dump(include=fields), model.device])

    if survey.source.is_video and not survey.positions.index:
        # Repairing a truncated video changes its frame count.
        drive: object = [survey.source.names[0], survey.positions.model_dump(mode="json")]
    else:
        # Restoring an absent frame changes neither a route's ends nor its positions.
        drive = [
            [r.name, r.frames[0], r.frames[-1], r.convert_to_chainage(r.distances_m).tolist()]
            for r in routes
        ]
    return {
        "crack model": hash_model(survey.cracks),
        "lane model": hash_model(survey.lanes),
        "camera": camera.identity,
        "drive or set of positions": compute_hash(drive),
    }


def _compute_version(survey: Survey) -> str:
    """Return a hash of what else the predictions depend on."""
    models = [(m.bundle.identity, m.precision) for m in (survey.cracks, survey.lanes) if m]
    return compute_hash([models, hash_code(FramePredictor, make_camera, load_model)])


def _open_job_runner(
    predictor: FramePredictor, source: FrameSource, scheduler: str | None
) -> AbstractContextManager[JobRunner]:
    if scheduler is None:
        return nullcontext(make_local_runner(predictor))
    from roadeye.survey.prediction.cluster import open_cluster_runner

    return open_cluster_runner(scheduler, predictor, is_video=source.is_video)


def _measure_routes(
    survey: Survey,
    routes: list[Route],
    predictor: FramePredictor,
    journal: Journal,
    scheduler: str | None,
    directory: Path,
) -> SurveyResult:
    """Predict and measure every frame, and write the tables of single cracks in `directory`."""
    source, has_index = survey.source, survey.positions.index is not None
    placer = FramePlacer(predictor.camera, has_index=has_index, is_video=source.is_video)
    with ExitStack() as stack:
        run_jobs = stack.enter_context(_open_job_runner(predictor, source, scheduler))
        writer = CrackWriter(stack, directory, with_map=any(r.lon_lat is not None for r in routes))
        aggregator = SurveyAggregator(predictor, survey.rules, writer)
        outcomes = predict_routes(routes, predictor.camera, source, journal, run_jobs)
        stack.callback(outcomes.close)
        for number, route in enumerate(routes, 1):
            title, frame_count = f"Route {number}/{len(routes)}", len(route.frames)
            route_outcomes = track_progress(islice(outcomes, frame_count), title, frame_count)
            aggregator.add_route(route, placer.place_frames(route, route_outcomes))
    result = aggregator.result
    result.left_out = source.left_out + placer.left_out
    result.notes += placer.describe_repeats()
    if survey.lanes:
        share = result.lane_frame_count / max(1, result.measured_frame_count)
        result.notes.append(f"Lanes were found on {share:.0%} of the measured frames.")
    return result


def _revisit_frames(
    source: FrameSource, result: SurveyResult, predictor: FramePredictor, review_directory: Path
) -> dict[int, bytes]:
    """Write the least certain frames for review. Return JPEGs of the longest cracks, by id."""
    cracks_by_frame = defaultdict(list)
    for _, crack_id, _, crack in result.longest_cracks:
        cracks_by_frame[get_middle_range(crack).frame].append((crack_id, crack))
    uncertain = {name for _, name in result.uncertain_frames}
    names = [name for name in source.names if name in uncertain or name in cracks_by_frame]
    images = {}
    for frame in source.select_frames(names):
        for crack_id, crack in cracks_by_frame[frame.name]:
            images[crack_id] = draw_crack(frame, crack, predictor.camera)
        if frame.name in uncertain:
            write_review_files(review_directory, frame, *predictor.predict_shapes(frame))
    return images
