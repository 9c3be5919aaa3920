"""Small data sets, and running the real commands."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image

from roadeye.demo.road import Band

REPOSITORY = Path(__file__).parents[1]
SHARED_DIRECTORY = REPOSITORY.parent / "shared"

TINY_SETTINGS = {
    "cracks": {
        "model.pretrained": "null",
        "train.epochs": 2,
        "train.steps_per_epoch": 20,
        "train.batch_size": 4,
        "train.crop_px": 64,
        "export.calibration_examples": 8,
    },
    "lanes": {
        "model.pretrained": "null",
        "model.sample_points": 6,
        "prepare.width_px": 128,
        "prepare.height_px": 64,
        "train.epochs": 2,
        "train.steps_per_epoch": 3,
        "train.batch_size": 2,
        "export.calibration_examples": 4,
        "calibrate.threshold": 0.05,
    },
}


def get_shared_path(relative):
    if not (SHARED_DIRECTORY / relative).exists():
        pytest.skip(f"needs third-party data that is not in the repository: {relative}")
    return SHARED_DIRECTORY / relative


def build_environment(**extra):
    inherited = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("MLFLOW_TRACKING", "MLFLOW_REGISTRY", "DVC_R"))
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return inherited | {"PATH": path, "OMP_NUM_THREADS": "1", **extra}


def run_command(*command, cwd=None, ok=True, **extra):
    """Everything that the command printed. It must exit as `ok` says, without a traceback."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=build_environment(**extra),
        capture_output=True,
        text=True,
        timeout=600,
    )
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == ok, output
    assert "Traceback" not in output, output
    return output


def start_command(*command, cwd=None, quiet=False, **extra):
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=build_environment(**extra),
        stdout=subprocess.DEVNULL if quiet else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_for_line(process, text):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if text in line:
            return
    pytest.fail(f"never printed {text!r}:\n{''.join(seen)}")


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for_port(port, seconds=90):
    for _ in range(seconds * 5):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail(f"nothing listens on port {port}")


def format_tiny_settings(*tasks):
    return [
        f"--set={task}.{key}={value}"
        for task in tasks
        for key, value in TINY_SETTINGS[task].items()
    ]


def list_stages_run(output):
    return {line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")}


def open_mlflow_client(workspace):
    return MlflowClient(f"sqlite:///{workspace}/mlflow.db")


def list_runs(workspace, experiment):
    """Oldest first."""
    client = open_mlflow_client(workspace)
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])[::-1]


def read_metrics(workspace, task):
    return json.loads((workspace / "reports" / task / "metrics.json").read_text())


def make_texture(seed, size=(160, 128)):
    return np.random.default_rng(seed).normal(130, 25, size[::-1]).clip(0, 255).astype(np.uint8)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def make_crack_frame(seed, size=(160, 128)):
    """A dark band across grey noise, and its 0/255 mask."""
    rng = np.random.default_rng(seed)
    ends = [
        (5, int(rng.integers(10, size[1] - 10))),
        (size[0] - 5, int(rng.integers(10, size[1] - 10))),
    ]
    mask = cv2.line(np.zeros(size[::-1], np.uint8), *ends, 255, 10)
    return np.where(mask, make_texture(seed, size) // 4, make_texture(seed, size)), mask


def write_mask_set(root, seeds=range(30)):
    for seed in seeds:
        image, mask = make_crack_frame(seed)
        save_image(root / "images" / f"{seed}.png", image)
        save_image(root / "masks" / f"{seed}.png", mask)
    return root


def write_labelme(path, shapes, image_path=None, size=(160, 128), encoding="utf-8", **more):
    document = {
        "shapes": shapes and [{"label": a, "shape_type": b, "points": c} for a, b, c in shapes],
        "imagePath": image_path or f"{path.stem}.png",
        "imageWidth": size[0],
        "imageHeight": size[1],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(json.dumps(document | more, ensure_ascii=False).encode(encoding))
    return path


def draw_band_mask(lines, width_px, side=600):
    """Flat-ended bands around (N, 2) centre lines, drawn at four times the size for exact edges."""
    fine = np.zeros((4 * side, 4 * side), np.uint8)
    for line in lines:
        outline = (Band(np.array(line, float), width_px, 0).outline + 0.5) * 4 - 0.5
        cv2.fillPoly(fine, [(outline * 16).round().astype(np.int32)], 255, shift=4)
    return cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA) > 127
