import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from roadeye.tasks.cracks.centre_line import compute_polyline_length
from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.params import CrackThresholds
from roadeye.tasks.cracks.postprocessing import (
    measure_elongation_px,
    measure_filter_sizes,
    passes_filter,
)
from tests.helpers import draw_band_mask

T = np.linspace(0, 1, 200)  # The curve parameter.
SHAPES = {
    "curve": [np.c_[50 + 500 * T, 300 + 60 * np.sin(4 * np.pi * T)]],
    "ring": [300 + 200 * np.c_[np.cos(6.3 * T), np.sin(6.3 * T)]],
    "branch": [np.c_[50 + 500 * T, 100 + 0 * T], np.c_[300 + 100 * T, 100 + 400 * T]],
}


def make_straight_line(degrees, length=400):
    angle = np.radians(degrees)
    return 300 + np.array([[-0.5], [0.5]]) * length * [np.cos(angle), np.sin(angle)]


def find_single_component(mask):
    (component,) = find_components(mask)
    return component


@given(st.integers(0, 10_000), st.floats(0.05, 0.9))
def test_components_match_scipy_labelling(seed, density):
    mask = np.random.default_rng(seed).random((24, 31)) < density
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    components = find_components(mask)
    assert sorted(component.area_px for component in components) == sorted(
        np.bincount(labels.ravel())[1:]
    )
    assert len({int(labels[part.box][part.mask].max()) for part in components}) == count
    assert all(1 <= part.length_px <= 2 * part.area_px + 2 for part in components)


@given(st.floats(0, 180), st.integers(3, 35))
def test_straight_band_length_is_within_two_percent_at_any_angle(degrees, width):
    centre_lines = find_single_component(draw_band_mask([make_straight_line(degrees)], width)).lines
    assert sum(map(compute_polyline_length, centre_lines)) == pytest.approx(400, rel=0.02)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("width", [4, 12, 30])
def test_curve_ring_and_branch_lengths_are_within_two_percent(shape, width):
    expected = sum(map(compute_polyline_length, SHAPES[shape]))
    assert find_single_component(draw_band_mask(SHAPES[shape], width)).length_px == pytest.approx(
        expected, rel=0.02
    )


def test_boundary_noise_and_small_holes_do_not_change_length():
    mask = draw_band_mask([make_straight_line(0)], 20).astype(np.uint8)
    for x in range(120, 480, 30):
        cv2.circle(mask, (x, 289), 4, 1, -1)
        cv2.circle(mask, (x + 15, 301), 2, 0, -1)
    assert find_single_component(mask).length_px == pytest.approx(400, rel=0.03)


@pytest.mark.parametrize(
    ("lines", "passing_measures"),
    [
        ([make_straight_line(0)], {"centre_line", "rotated_box", "upright_box"}),
        ([make_straight_line(45)], {"centre_line", "rotated_box"}),
        (SHAPES["ring"], {"centre_line"}),
        ([make_straight_line(30, 25)], set()),
    ],
)
def test_filter_result_depends_on_measure_and_shape(lines, passing_measures):
    component = find_single_component(draw_band_mask(lines, 20))
    for measure in ("centre_line", "rotated_box", "upright_box"):
        thresholds = CrackThresholds(threshold=0.5, min_elongation_px=80, measure=measure)
        assert passes_filter(component, thresholds) == (measure in passing_measures)


def test_filter_requires_both_area_and_elongation_limits():
    strip = find_single_component(np.pad(np.ones((4, 100), bool), 1))
    assert measure_elongation_px(strip, "centre_line") == pytest.approx(96, abs=0.5)
    for area, elongation, expected in [(400, 95, True), (401, 95, False), (400, 97, False)]:
        thresholds = CrackThresholds(threshold=0.5, min_area_px=area, min_elongation_px=elongation)
        assert passes_filter(strip, thresholds) == expected


@pytest.mark.parametrize("margins", [(0, 1, 1, 1), (1, 0, 1, 1), (1, 1, 0, 1), (1, 1, 1, 0)])
def test_filter_sizes_are_doubled_at_each_frame_border(margins):
    strip = find_single_component(np.pad(np.ones((4, 100), bool), np.reshape(margins, (2, 2))))
    assert measure_filter_sizes(strip, "centre_line") == pytest.approx((800, 192), abs=1)
