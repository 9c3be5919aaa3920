import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from roadeye.tasks.cracks.components import find_components
from roadeye.tasks.cracks.params import CrackThresholds
from roadeye.tasks.cracks.postprocessing import (
    filter_components,
    measure_filter_sizes,
    passes_filter,
    threshold_logits,
)
from roadeye.tasks.cracks.tiling import resize_logits


@pytest.mark.parametrize("size", [(62, 48), (61, 48), (62, 47), (94, 73)])
@given(st.integers(0, 10_000), st.integers(0, 23), st.integers(0, 24))
def test_mask_equals_threshold_of_fully_resized_logits(size, seed, first_row, row_count):
    rng = np.random.default_rng(seed)
    logits = rng.uniform(-1, 0, (24, 31)).astype(np.float32)
    positive_rows = logits[first_row : first_row + row_count]
    positive_rows[:] = rng.normal(0, 5, positive_rows.shape)
    expected = (resize_logits(logits, size) > 0) * 255
    assert np.array_equal(threshold_logits(logits, 0.5, size), expected)


def check_filter_boundary(component):
    area_px, elongation_px = measure_filter_sizes(component, "centre_line")
    for excess_px, expected in [(0, True), (0.01, False)]:
        limits = {"min_area_px": area_px, "min_elongation_px": elongation_px + excess_px}
        assert passes_filter(component, CrackThresholds(threshold=0.5, **limits)) == expected


@given(st.integers(0, 10_000), st.floats(0.1, 0.7))
def test_filter_bounds_agree_with_exact_sizes_on_random_components(seed, density):
    for component in find_components(np.random.default_rng(seed).random((12, 12)) < density):
        check_filter_boundary(component)


def test_filter_bounds_agree_with_exact_sizes_on_chequerboard():
    # A chequerboard has the most centre-line length per pixel.
    (component,) = find_components(np.indices((30, 30)).sum(0) % 2 == 0)
    check_filter_boundary(component)


def test_mask_file_is_8_bit_png_of_filtered_mask():
    expected = np.zeros((40, 61), np.uint8)
    expected[10:14, 5:55] = 255
    mask = expected.copy()
    mask[30:32, 30:32] = 255
    prediction = filter_components(mask, CrackThresholds(threshold=0.5, min_area_px=10))
    name, content = prediction.encode_file("a")
    image = Image.open(io.BytesIO(content))
    assert (name, image.format, image.mode) == ("masks/a.png", "PNG", "L")
    assert np.array_equal(image, expected)
