"""Generated drives with known cracks, and a stand-in network that segments them exactly."""

import csv

import cv2
import numpy as np

from roadeye.data.formats.frames import FrameSource
from roadeye.demo.cameras import ForwardCamera
from roadeye.demo.road import Band
from roadeye.inference.bundle import Bundle
from roadeye.inference.model import Model
from roadeye.survey.params import Mounting, Positions, Rules
from roadeye.survey.runner import Survey, run_survey
from tests.helpers import save_image
from tests.networks import PREPROCESSING

DOWNWARD = {"mm_per_px": 5, "ahead": "top"}
OBLIQUE_CAMERA = ForwardCamera((1600, 1200), horizon_px=100, height_m=4)
OBLIQUE_NEAR_M = 9


def segment_dark_pixels(pixels):
    return (127.5 - pixels[..., 0].astype(np.float32)) / 10


def build_model(task="cracks", min_elongation_px=0, bundle_fields=None, **attributes):
    is_cracks = task == "cracks"
    limits = {"min_elongation_px": min_elongation_px} if is_cracks else {"nms_px": 50}
    bundle = Bundle(
        task=task,
        model={},
        label="seal",
        preprocessing={"scale": 1, "msr": False} if is_cracks else dict(PREPROCESSING[task]),
        precision="fp32",
        thresholds={"threshold": 0.5} | limits,
        **bundle_fields or {},
    )
    model = Model(bundle, segment_dark_pixels)
    vars(model).update(attributes)
    return model


def make_segment(start, end):
    return np.linspace(start, end, 200)


def render_frame(lines, size, to_pixels, position_m, width_m=0.1):
    """Draw dark cracks on a texture that depends on `position_m` and never crosses grey 127.5.

    `to_pixels` maps (x, metres ahead of the frame's position) to pixel coordinates.
    """
    supersampled = np.zeros((size[1] * 2, size[0] * 2), np.uint8)
    for line in lines:
        corners = to_pixels(Band(line, width_m, 0).outline - (0, position_m))
        cv2.fillPoly(
            supersampled, [((corners * 2 + 0.5) * 16).round().astype(np.int32)], 255, shift=4
        )
    coverage = cv2.resize(supersampled, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    rng = np.random.default_rng(round(position_m * 1000) % 2**32)
    grain = 0.2 + 1.6 * rng.random((size[1] // 3, size[0] // 3), np.float32)
    contrast = 60 * cv2.resize(grain, size)
    return (127.5 + (1 - 2 * coverage) * contrast).round().astype(np.uint8)


def write_frames(directory, lines, size, to_pixels, positions_m, noise_sigma=0):
    for index, position_m in enumerate(positions_m):
        frame = render_frame(lines, size, to_pixels, position_m)
        if noise_sigma:
            noise = np.random.default_rng(index).normal(0, noise_sigma, frame.shape)
            frame = (frame + noise).round().astype(np.uint8)
        save_image(directory / f"{index}.png", frame, compress_level=0)
    return directory


def write_downward(
    directory, lines, positions_m=(0, 2, 4), across=5, along=5, ahead="top", noise_sigma=0
):
    """Write frames 4 m wide and 2 m long, with pixels of `across` by `along` millimetres."""
    size, sign = (round(4000 / across), round(2000 / along)), 1 if ahead == "top" else -1

    def to_pixels(points):
        return (points - (0, 1)) * (sign, -sign) * 1000 / (across, along) + np.divide(size, 2) - 0.5

    return write_frames(directory, lines, size, to_pixels, positions_m, noise_sigma)


def write_oblique(directory, lines, positions_m=(0, 2, 4), length_m=3):
    """Return the frames' directory and the mounting. `lines` are measured from the near edge."""
    camera = OBLIQUE_CAMERA
    corners = np.array([(x, OBLIQUE_NEAR_M + y) for x in (-3, 3) for y in (0, length_m)], float)

    def to_pixels(points):
        return camera.project_points(points[:, 0], (points[:, 1] + OBLIQUE_NEAR_M).clip(2))

    frames = write_frames(directory / "in", lines, camera.size, to_pixels, positions_m)
    rows = np.c_[camera.project_points(*corners.T), corners]
    path = write_rows(directory / "points.csv", "x_px,y_px,right_m,ahead_m", rows)
    return frames, {"ground_points": path}


def write_rows(path, header, rows, encoding="utf-8"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding)
    return path


def write_index(directory, chainages_m):
    return write_rows(directory / "index.csv", "frame,chainage", enumerate(chainages_m))


def survey_frames(frames, mounting=DOWNWARD, model=None, lanes=None, rules=None, **positions):
    """Run a survey, and return its output directory, which is beside `frames`."""
    options = (
        Mounting(**mounting),
        Positions(**positions or {"frame_length": 2}),
        Rules(**rules or {}),
    )
    survey = Survey(FrameSource(frames), model or build_model(), lanes, *options)
    run_survey(survey, frames.parent / "out")
    return frames.parent / "out"


def read_rows(path):
    def parse_cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.DictReader(stream)
        return [{name: parse_cell(text) for name, text in row.items()} for row in rows]


def read_column(path, name):
    return [row[name] for row in read_rows(path)]
