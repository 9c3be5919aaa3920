"""Random augmentations of a lane frame, which is (H, W, 3) RGB uint8. No input is modified."""

from collections.abc import Callable

import cv2
import numpy as np

from roadeye.data.formats.images import Size, get_size
from roadeye.tasks.augmentation import compute_tone_curve, sample_log_uniform

_MAX_GAMMA = 1.5
_MAX_EXPOSURE_FACTOR = 1.4
_HORIZON_FRACTION = 0.15  # Of the view height, from the top: the view starts just above the labels.
_MIN_OCCLUSION_SIZE, _MAX_OCCLUSION_SIZE = (0.05, 0.1), (0.2, 0.45)  # Fractions of (width, height).


def jitter_colour(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a channel shuffle, contrast, hue and blur, with the probabilities of CLRNet's code."""
    if rng.random() < 0.1:
        rgb = np.ascontiguousarray(rgb[..., rng.permutation(3)])
    if rng.random() < 0.6:
        gain, offset = rng.uniform(0.85, 1.15), rng.uniform(-10, 10)
        rgb = cv2.addWeighted(rgb, gain, rgb, 0, offset)
    if rng.random() < 0.7:
        rgb = _jitter_hue_and_saturation(rgb, rng)
    if rng.random() < 0.2:
        rgb = _apply_random_blur(rgb, rng)
    return rgb


def _jitter_hue_and_saturation(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hue_shift, saturation_shift = rng.integers(-10, 11, 2)
    levels = np.arange(256)
    curves = [(levels + hue_shift) % 256, (levels + saturation_shift).clip(0, 255), levels]
    lookup_table = np.stack(curves, -1).astype(np.uint8)[None]
    hsv = cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL), lookup_table)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def _apply_random_blur(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a median blur, or a motion blur in one of four directions."""
    kernel_size = int(rng.choice([3, 5]))
    if rng.random() < 0.5:
        return cv2.medianBlur(rgb, kernel_size)
    middle, last = kernel_size // 2, kernel_size - 1
    x, y = [(0, 0), (0, middle), (middle, 0), (0, last)][rng.integers(4)]
    kernel = np.zeros((kernel_size, kernel_size), np.float32)
    cv2.line(kernel, (x, y), (last - x, last - y), 1)
    return cv2.filter2D(rgb, -1, kernel / kernel.sum())


def jitter_lighting(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random gamma and exposure and, with probability 0.4, a polygonal shadow."""
    gamma = sample_log_uniform(_MAX_GAMMA, rng)
    exposure = sample_log_uniform(_MAX_EXPOSURE_FACTOR, rng)
    curve = compute_tone_curve(exposure=exposure, gamma=gamma)
    rgb = cv2.LUT(rgb, curve.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.4:
        vertex_count = rng.integers(3, 6)
        vertices = (rng.uniform(-0.3, 1.3, (vertex_count, 2)) * get_size(rgb)).astype(np.int32)
        shadow_level = rng.uniform(90, 210)
        illumination = cv2.fillPoly(np.full_like(rgb, 255), [vertices], [shadow_level] * 3)
        rgb = cv2.multiply(rgb, cv2.blur(illumination, (3, 3)), scale=1 / 255)
    return rgb


def paste_occlusions(
    rgb: np.ndarray, sample_frame: Callable[[], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Simulate vehicles: paste up to two rectangles from the top rows of `sample_frame()`."""
    rgb, frame_size = rgb.copy(), np.array(get_size(rgb))
    for _ in range(rng.integers(3)):
        box_size = (frame_size * rng.uniform(_MIN_OCCLUSION_SIZE, _MAX_OCCLUSION_SIZE)).astype(int)
        width, height = box_size
        left, top = rng.integers(frame_size - box_size)
        source_left = rng.integers(frame_size[0] - width)
        patch = sample_frame()[:height, source_left : source_left + width]
        rgb[top : top + height, left : left + width] = patch
    return rgb


def sample_similarity_transform(size: Size, rng: np.random.Generator) -> np.ndarray:
    """Return a (3, 3) rotation, zoom and translation in pixels, in the ranges of CLRNet's code."""
    matrix = np.eye(3)
    if rng.random() < 0.7:
        centre = tuple((np.array(size) - 1) / 2)
        degrees, zoom = rng.uniform(-10, 10), rng.uniform(0.8, 1.2)
        matrix[:2] = cv2.getRotationMatrix2D(centre, degrees, zoom)
        matrix[:2, 2] += rng.uniform(-0.1, 0.1, 2) * size
    return matrix


def sample_vehicle_transform(size: Size, rng: np.random.Generator) -> np.ndarray:
    """Return a (3, 3) affine matrix in pixels that simulates another camera pose.

    On a flat road, a lateral displacement is a shear about the horizon.
    """
    roll, lateral, log_scale_x, log_scale_y, yaw, pitch = rng.uniform(-1, 1, 6)
    vanishing_point = np.array([size[0] / 2, size[1] * _HORIZON_FRACTION])
    shear = 0.22 * lateral * size[0] / size[1]
    scale_and_shear = np.array([[1.2**log_scale_x, shear], [0, 1.12**log_scale_y]])
    rotation = cv2.getRotationMatrix2D((0, 0), 3 * roll, 1)[:, :2]
    linear = scale_and_shear @ rotation
    offset_px = np.array([0.08 * yaw, 0.07 * pitch]) * size
    translation = vanishing_point - linear @ vanishing_point + offset_px
    return np.vstack([np.column_stack([linear, translation]), [0, 0, 1]])


def warp_example(
    rgb: np.ndarray, lanes: list[np.ndarray], matrix: np.ndarray, *, flip: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Apply a horizontal `flip`, then the (3, 3) pixel `matrix`, to the frame and its lanes.

    Lanes are (N, 2) view coordinates.
    """
    width, height = get_size(rgb)
    if flip:
        matrix = matrix @ [[-1, 0, width - 1], [0, 1, 0], [0, 0, 1]]
    view_to_pixels = np.array([[width, 0, -0.5], [0, -height, height - 0.5], [0, 0, 1]])
    view_matrix = np.linalg.inv(view_to_pixels) @ matrix @ view_to_pixels
    lanes = [lane @ view_matrix[:2, :2].T + view_matrix[:2, 2] for lane in lanes]
    return cv2.warpAffine(rgb, matrix[:2], (width, height)), lanes
