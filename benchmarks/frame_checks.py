"""`python -m benchmarks.frame_checks MODEL FRAMES`: the frame checks against the model's losses.

Each frame in which the crack model finds cracks is degraded in many ways. For each degradation,
the table has the crack length that the model keeps, over all frames and over those that pass the
checks. The exit status is 1 if the latter is under 80%, or if a clean frame is unusable.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import typer

from roadeye.core.console import print_message, print_table
from roadeye.data.formats.frames import FrameSource
from roadeye.inference.model import Model, load_model

_MIN_KEPT_FRACTION = 0.8
_HAZE_LEVEL = 200


def add_noise(grey: np.ndarray, sigma: float) -> np.ndarray:
    """Return `grey` plus Gaussian noise of `sigma` grey levels, as uint8."""
    noise = np.random.default_rng(0).standard_normal(grey.shape, np.float32)
    return (grey + sigma * noise).round().clip(0, 255).astype(np.uint8)


def compress_as_jpeg(grey: np.ndarray, quality: int) -> np.ndarray:
    """Return `grey` after a JPEG round trip."""
    content = cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)


def _defocus_frame(sigma_px: float, noise_sigma: float, grey: np.ndarray) -> np.ndarray:
    return add_noise(cv2.GaussianBlur(grey, (0, 0), sigma_px), noise_sigma)


def _add_motion_blur(length_px: int, degrees: float, grey: np.ndarray) -> np.ndarray:
    radius = length_px // 2
    x, y = (round(radius * function(np.radians(degrees))) for function in (np.cos, np.sin))
    kernel = np.zeros((length_px, length_px), np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), 1)
    return cv2.filter2D(grey, -1, kernel / kernel.sum())


def _scale_levels(gain: float, offset: float, noise_sigma: float, grey: np.ndarray) -> np.ndarray:
    return add_noise(grey * np.float32(gain) + offset, noise_sigma)


def _add_compressed_noise(sigma: float, grey: np.ndarray) -> np.ndarray:
    return compress_as_jpeg(add_noise(grey, sigma), 75)


def _cover_rows(fraction: float, grey: np.ndarray) -> np.ndarray:
    covered = grey.copy()
    covered[: round(fraction * len(grey))] = 0
    return covered


DEGRADATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"defocus, sigma {px}": partial(_defocus_frame, px, 0) for px in (2, 3, 4, 6)},
    **{f"defocus, sigma {px}, noise 3": partial(_defocus_frame, px, 3) for px in (2, 6)},
    **{
        f"motion, {px} px at {degrees} degrees": partial(_add_motion_blur, px, degrees)
        for degrees in (0, 45, 90)
        for px in (7, 11, 15, 25)
    },
    **{f"exposure x{gain}": partial(_scale_levels, gain, 0, 0) for gain in (0.1, 0.3, 1.5, 2, 3)},
    **{
        f"exposure x{gain}, noise 4": partial(_scale_levels, gain, 0, 4) for gain in (0.1, 0.3, 0.5)
    },
    **{
        f"haze, {gain:.0%} transmission": partial(_scale_levels, gain, (1 - gain) * _HAZE_LEVEL, 0)
        for gain in (0.2, 0.35, 0.42, 0.5, 0.7)
    },
    **{f"noise {sigma}": partial(add_noise, sigma=sigma) for sigma in (5, 8, 18, 50)},
    **{f"noise {sigma}, then JPEG": partial(_add_compressed_noise, sigma) for sigma in (8, 18)},
    **{f"JPEG quality {each}": partial(compress_as_jpeg, quality=each) for each in (8, 12, 20)},
    **{f"{each:.0%} of the frame black": partial(_cover_rows, each) for each in (0.15, 0.3)},
}


def _measure_length_px(model: Model, grey: np.ndarray) -> float:
    return sum(crack.length_px for crack in model.predict(grey).cracks)


def _measure_cpu_ms(function: Callable[[np.ndarray], object], frames: list[np.ndarray]) -> float:
    start_seconds = time.process_time()
    for frame in frames:
        function(frame)
    return 1000 * (time.process_time() - start_seconds) / len(frames)


def measure_frame_checks(
    model_directory: Path, frame_directory: Path, max_frames: int = 14
) -> None:
    """Print the table for up to `max_frames` frames with cracks, evenly spaced in the directory."""
    cv2.setNumThreads(1)
    model = load_model(model_directory)
    frames = [frame.read(colour=False) for frame in FrameSource(frame_directory)]
    assessments = list(map(model.assess_frame, frames))
    failure_count = sum(bool(each.fault) for each in assessments)
    unfamiliar_count = sum(bool(each.warning) for each in assessments)
    print_message(f"{len(frames)} frames: {failure_count} unusable, {unfamiliar_count} unfamiliar.")

    lengths_px = np.array([_measure_length_px(model, frame) for frame in frames])
    indices = np.flatnonzero(lengths_px)
    if not len(indices):
        sys.exit(f"The model finds no crack in {frame_directory}.")
    indices = indices[np.unique(np.linspace(0, len(indices) - 1, max_frames).astype(int))]
    frames, lengths_px = [frames[index] for index in indices], lengths_px[indices]
    check_ms, predict_ms = (_measure_cpu_ms(f, frames) for f in (model.assess_frame, model.predict))
    print_message(f"CPU time per frame: checks {check_ms:.2f} ms, prediction {predict_ms:.0f} ms.")

    rows = []
    for name, degrade_frame in DEGRADATIONS.items():
        degraded = list(map(degrade_frame, frames))
        is_usable = np.array([not model.assess_frame(frame).fault for frame in degraded])
        # Capped per frame, so that false cracks in one frame cannot offset losses in another.
        kept_px = np.minimum([_measure_length_px(model, frame) for frame in degraded], lengths_px)
        kept_overall, kept_if_usable = kept_px.sum() / lengths_px.sum(), None
        if is_usable.any():
            kept_if_usable = kept_px[is_usable].sum() / lengths_px[is_usable].sum()
            failure_count += kept_if_usable < _MIN_KEPT_FRACTION
        rows.append((name, kept_overall, int((~is_usable).sum()), kept_if_usable))
    header = ("degradation", "length kept", "unusable frames", "length kept in usable frames")
    print_table(f"{len(frames)} frames with cracks", header, rows)
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    typer.run(measure_frame_checks)
