"""The demo's last stage: survey a generated drive with the models just trained."""

import tempfile
from pathlib import Path

from roadeye.core.console import print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import recreate_directory, write_json
from roadeye.data.formats.frames import FrameSource
from roadeye.demo.drive import ADVANCE_M, TrueCracks, write_drive
from roadeye.inference.model import Model, load_model
from roadeye.survey.measurement.aggregation import SurveyResult
from roadeye.survey.params import Mounting, Positions, Rules
from roadeye.survey.runner import Survey, run_survey
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace


def run_stage(workspace: Workspace, config: WorkspaceConfig) -> None:
    """Write the survey, and summary.json with its length and the true length in metres."""
    if config.demo is None:
        raise RoadeyeError("This stage is the demo's. For your own frames, run `roadeye survey`.")
    output_directory = recreate_directory(workspace.demo_survey)
    if "cracks" not in config.models:
        return print_message("There is no crack model, so there is nothing to survey.")
    models: dict[str, Model] = {
        name: load_model(workspace.get_bundle_directory(name), streaming=True)
        for name in config.models
    }
    frame_count, seed = config.demo.drive_frames, config.demo.seed + 1
    result, truth = survey_drive(models, frame_count, seed, output_directory)
    surveyed_m, true_m = result.get_total("length_m"), float(truth.steps_m.sum())
    write_json(output_directory / "summary.json", {"surveyed_m": surveyed_m, "true_m": true_m})
    print_message(f"Surveyed {surveyed_m:.1f} m of sealed crack, of {true_m:.1f} m (synthetic).")


def survey_drive(
    models: dict[str, Model], frame_count: int, seed: int, output_directory: Path
) -> tuple[SurveyResult, TrueCracks]:
    """Generate and survey a drive. Return the result, and the true cracks within its corridor."""
    with tempfile.TemporaryDirectory() as scratch:
        truth = write_drive(Path(scratch), frame_count, seed)
        survey = Survey(
            FrameSource(Path(scratch, "frames")),
            models["cracks"],
            models.get("lanes"),
            Mounting(ground_points=Path(scratch, "ground_points.csv")),
            Positions(frame_length=ADVANCE_M, route="Demo road"),
            Rules(),
        )
        result = run_survey(survey, output_directory)
    from_left_m = truth.points_m[:, 0] - result.camera.left_m
    is_inside = (from_left_m >= 0) & (from_left_m <= result.camera.width_m)
    return result, TrueCracks(truth.points_m[is_inside], truth.steps_m[is_inside])
