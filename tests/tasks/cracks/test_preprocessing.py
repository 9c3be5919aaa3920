import cv2
import numpy as np
import pytest

from roadeye.demo.cameras import render_downward_frame
from roadeye.demo.road import Road
from roadeye.tasks.cracks.data.labels import CRACK, encode_truth
from roadeye.tasks.cracks.data.preparation import fit_preprocessing
from roadeye.tasks.cracks.data.preprocessing import (
    compute_retinex,
    compute_retinex_image,
    fill_markings,
    preprocess_image,
)
from roadeye.tasks.cracks.params import CrackPrepareParams, CrackPreprocessing
from tests.helpers import make_texture

SIGMAS_PX = [15, 80, 250]


@pytest.mark.parametrize("size", [(32, 32), (333, 257), (640, 480)])
@pytest.mark.parametrize("seed", range(2))
def test_downsampled_retinex_matches_full_resolution_gaussians(size, seed):
    grey = render_downward_frame(Road(seed), 0, np.random.default_rng(seed), size, 6)[0]
    full = grey.astype(np.float32)
    blurs = [
        cv2.GaussianBlur(full, (0, 0), sigma, borderType=cv2.BORDER_REFLECT) for sigma in SIGMAS_PX
    ]
    expected = np.log1p(full) - np.log1p(blurs).mean(0)
    assert np.abs(compute_retinex(grey, SIGMAS_PX) - expected).max() < 0.02


def test_retinex_is_invariant_to_exposure():
    bright = make_texture(0) // 2 * 2
    expected = compute_retinex_image(bright, SIGMAS_PX).astype(int)
    difference = compute_retinex_image(bright // 2, SIGMAS_PX) - expected
    assert np.percentile(np.abs(difference), 99) <= 1


@pytest.mark.parametrize("level", [0, 77, 255])
def test_retinex_of_constant_frame_is_128(level):
    assert (compute_retinex_image(np.full((40, 50), level, np.uint8), SIGMAS_PX) == 128).all()


def test_msr_settings_select_input_channels():
    grey = make_texture(0)
    grey_only = preprocess_image(grey, CrackPreprocessing(scale=1, msr=False))
    retinex_only = preprocess_image(grey, CrackPreprocessing(scale=1, msr_input="alone"))
    assert np.array_equal(grey_only[..., 0], grey)
    assert np.array_equal(retinex_only[..., 0], compute_retinex_image(grey, SIGMAS_PX))
    assert np.array_equal(
        preprocess_image(grey, CrackPreprocessing(scale=1)), np.dstack([grey_only, retinex_only])
    )


def test_fill_markings_removes_markings_and_preserves_cracks():
    road = np.full((300, 300), 100, np.uint8)
    road[200:215] = 40
    marked = road.copy()
    marked[:150, 100:125] = 230
    assert np.array_equal(fill_markings(marked), road)


@pytest.mark.parametrize(
    ("width_px", "fixed_scale", "expected"), [(4, None, 1), (14, None, 0.5), (4, 2, 2)]
)
def test_default_scale_is_half_unless_cracks_are_thin(width_px, fixed_scale, expected):
    truth = np.zeros((100, 400), np.uint8)
    empty_truth = encode_truth(truth)
    truth[20 : 20 + width_px] = CRACK
    truths = [empty_truth, empty_truth, encode_truth(truth)]
    assert fit_preprocessing(CrackPrepareParams(scale=fixed_scale), truths).scale == expected
