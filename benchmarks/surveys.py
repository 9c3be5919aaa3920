"""The survey's rate against `predict`'s, its memory, and its accuracy on generated drives."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.spatial import KDTree

from benchmarks import inputs
from benchmarks.timing import measure_command_cost
from roadeye.data.formats.images import Size
from roadeye.demo.cameras import DOWNWARD_SIZE, MM_PER_PX
from roadeye.inference.model import load_model
from roadeye.stages.demo_survey import survey_drive
from roadeye.survey.geometry.lanes import OFF_CARRIAGEWAY
from roadeye.survey.output.tables import CrackWriter

_DEMO = Path(__file__).parents[1]  # Built by `make repro`.


def _time_command(command: str, model: Path, frames: Path, size: Size, count: int) -> None:
    """Print the frame rate and peak memory of `command` on `count` links to the `frames`."""
    files = sorted(frames.glob("*.jpg"))
    mm_per_px = MM_PER_PX * DOWNWARD_SIZE[0] / size[0]
    scale = [
        "--mm-per-px",
        mm_per_px,
        "--frame-length",
        size[1] * mm_per_px / 1000,
        "--ahead",
        "top",
    ]
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
        for index in range(count):
            Path(source, f"{index}.jpg").symlink_to(files[index % len(files)])
        options = scale if command == "survey" else []
        cost = measure_command_cost("roadeye", command, model, source, "--out", out, *options)
    figures = f"{count / cost.seconds:.1f} fps, {cost.peak_mb:.0f} MB"
    print(f"{command}, {count} frames of {size[0]}x{size[1]}: {figures}", flush=True)


def time_surveys() -> None:
    large = (
        inputs.get_quick_crack_workspace() / "models/cracks",
        inputs.get_crack_frames(89),
        inputs.FRAME_SIZE,
    )
    small = (_DEMO / "models/cracks", _DEMO / "data/raw/cracks", DOWNWARD_SIZE)
    for command in ("predict", "survey"):
        _time_command(command, *large, 1000)
    for count in (1000, 10_000):
        _time_command("survey", *small, count)


def measure_drives() -> None:
    models = {
        name: load_model(_DEMO / "models" / name, streaming=True) for name in ("cracks", "lanes")
    }
    for seed in (201, 202, 203):
        with (
            tempfile.TemporaryDirectory() as out,
            patch.object(
                CrackWriter, "write_crack", autospec=True, side_effect=CrackWriter.write_crack
            ) as write,
        ):
            result, truth = survey_drive(models, 50, seed, Path(out))
        cracks = [call.args[2] for call in write.call_args_list]
        lanes = np.concatenate([crack.lanes for crack in cracks])
        gap_m, nearest = KDTree(np.concatenate([c.points_m for c in cracks])).query(truth.points_m)
        true_lanes = np.where(np.abs(truth.lanes) > 1, OFF_CARRIAGEWAY, truth.lanes)
        correct_share = np.average(
            (gap_m < 0.1) & (lanes[nearest] == true_lanes), weights=truth.steps_m
        )
        error = result.get_total("length_m") / truth.steps_m.sum() - 1
        print(
            f"drive {seed}: length {error:+.1%}; {correct_share:.1%} found in the right lane",
            flush=True,
        )
