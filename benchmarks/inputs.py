"""Generated frames and briefly trained models, built once and kept."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from roadeye.demo.datasets import write_crack_set, write_lane_set

CACHE_DIRECTORY = Path(__file__).parents[1] / ".roadeye" / "benchmarks"
FRAME_SIZE = (1688, 1874)


def _build_once(name: str, build_directory: Callable[[Path], object]) -> Path:
    directory, marker = CACHE_DIRECTORY / name, CACHE_DIRECTORY / f"{name}.done"
    if not marker.exists():
        print(f"(building {name})", flush=True)
        shutil.rmtree(directory, ignore_errors=True)
        build_directory(directory)
        marker.touch()
    return directory


def get_crack_frames(count: int) -> Path:
    """Each count has its own road, so no model is timed on frames that it learned from."""
    return _build_once(
        f"frames-{count}", lambda directory: write_crack_set(directory, count, count, FRAME_SIZE)
    )


def get_lane_frames() -> Path:
    return _build_once("lane-frames", lambda directory: write_lane_set(directory, 60, 0))


def get_workspace(name: str, task: str, data: Path, preset: str, steps: int, *more: str) -> Path:
    def build_directory(directory: Path) -> None:
        train = ["train.epochs=1", f"train.steps_per_epoch={steps}", "train.batch_size=8", *more]
        options = ["--preset", preset, f"--{task}", data, *(f"--set={task}.{s}" for s in train)]
        subprocess.run(
            ["roadeye", "init", directory, *options], check=True, stdout=subprocess.DEVNULL
        )
        subprocess.run(["dvc", "repro"], cwd=directory, check=True, stdout=subprocess.DEVNULL)

    return _build_once(name, build_directory)


def get_quick_crack_workspace() -> Path:
    return get_workspace("quick-89", "cracks", get_crack_frames(89), "quick", 150)


def get_full_lane_workspace() -> Path:
    """The whole ResNet under AdamW, so that roadeye and a plain loop do the same work."""
    size = ["prepare.width_px=416", "prepare.height_px=160"]
    model = ["model.levels=[32,16,8]", "model.sample_points=18"]
    train = ["train.optimizer=adamw", "train.frozen_stages=0"]
    return get_workspace(
        "whole-lanes", "lanes", get_lane_frames(), "quick", 10, *size, *model, *train
    )


def get_paper_crack_workspace() -> Path:
    return get_workspace("paper-cracks", "cracks", get_crack_frames(12), "paper", 60)


def get_paper_lane_workspace() -> Path:
    return get_workspace("paper-lanes", "lanes", get_lane_frames(), "paper", 40)
