"""Files that the released commit writes, built from the git history once per session."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from filelock import FileLock

from roadeye.workspace.params_file import update_params
from tests.compatibility.release import SURVEY_OPTIONS, run_released
from tests.helpers import REPOSITORY, make_crack_frame, save_image, write_mask_set

RELEASED_COMMIT = "1353352"
# Written out, because the released keys must not follow later changes to `tests.helpers.TINY`.
SETTINGS = """
    cracks.model.pretrained=null cracks.train.epochs=2 cracks.train.steps_per_epoch=20
    cracks.train.batch_size=4 cracks.train.crop_px=64 cracks.export.calibration_examples=8
    lanes.model.pretrained=null lanes.model.sample_points=6 lanes.prepare.width_px=128
    lanes.prepare.height_px=64 lanes.train.epochs=1 lanes.train.steps_per_epoch=3
    lanes.train.batch_size=2 lanes.export.precision=fp32 lanes.calibrate.threshold=0.05
""".split()  # noqa: SIM905
WRITE_LANE_SET = """
from pathlib import Path
from roadeye.demo.datasets import write_lane_set
write_lane_set(Path("lanes"), 12, 0)
"""
EFFICIENTNET_SETTINGS = {
    "cracks.model.encoder": "efficientnet_lite0",
    "cracks.model.encoder_stride": 32,
    "cracks.model.decoder": "detailed",
    "cracks.export.precision": "fp32",
}
SAVE_PREDICTIONS = """
import numpy as np, roadeye
from pathlib import Path
for name, bundle in (("cracks", "ws"), ("efficientnet", "efficientnet")):
    np.savez(name, roadeye.load(f"{bundle}/models/cracks").predict("drive/0.png").mask)
frame = min(Path("lanes").rglob("*.jpg"))
np.savez("lanes", *roadeye.load("ws/models/lanes").predict(frame).lanes)
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A directory with the released `code`, and what it wrote. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "release"
    with FileLock(f"{directory}.lock"):
        if not (directory / "lanes.npz").exists():
            shutil.rmtree(directory, ignore_errors=True)
            extract_released_code(directory / "code")
            write_released_files(directory)
    return directory


@pytest.fixture
def released_workspace(release, tmp_path):
    """A copy of the workspace, with trained and promoted models and a study of one trial."""
    return shutil.copytree(release / "ws", tmp_path / "ws", symlinks=True)


def extract_released_code(directory):
    result = subprocess.run(
        ["git", "archive", RELEASED_COMMIT], cwd=REPOSITORY, capture_output=True
    )
    if result.returncode:
        pytest.skip(f"needs commit {RELEASED_COMMIT}, which a shallow clone or a ZIP file lacks")
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
        archive.extractall(directory)


def write_released_files(release):
    write_mask_set(release / "cracks")
    for index in range(4):
        save_image(release / f"drive/{index}.png", make_crack_frame(100 + index)[0])
    run_released(release, sys.executable, "-c", WRITE_LANE_SET)
    options = ["--cracks=cracks", "--lanes=lanes", *(f"--set={item}" for item in SETTINGS)]
    run_released(release, "roadeye", "init", "ws", *options)
    run_released(release, "dvc", "repro", cwd=release / "ws")
    run_released(release, "roadeye", "promote", "cracks", cwd=release / "ws")
    run_released(release, "roadeye", "tune", "cracks", "--trials=1", cwd=release / "ws")
    run_released(
        release, "roadeye", "survey", "ws/models/cracks", "drive", *SURVEY_OPTIONS, "--out=survey"
    )
    variant = shutil.copytree(release / "ws", release / "efficientnet", symlinks=True)
    update_params(variant / "params.yaml", EFFICIENTNET_SETTINGS)
    run_released(release, "dvc", "repro", "evaluate@cracks", cwd=variant)
    run_released(release, sys.executable, "-c", SAVE_PREDICTIONS)
