import numpy as np
import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.engines.base import run_in_batches
from roadeye.engines.devices import has_cuda_kernels, select_device


def test_consecutive_inputs_of_one_shape_share_a_bounded_batch():
    batch_sizes = []

    def double_pixels(batch):
        batch_sizes.append(len(batch))
        return 2 * batch

    sides = [8, 8, 8, 16, 1024, 1024, 1024, 2048]
    inputs = [np.full((side, side, 1), index, np.uint8) for index, side in enumerate(sides)]
    for pixels, output in zip(inputs, run_in_batches(double_pixels, inputs), strict=True):
        assert np.array_equal(output, 2 * pixels)
    assert batch_sizes == [3, 1, 2, 1, 1]


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((6, 1), ["sm_75", "sm_80", "compute_120"], False),
        ((7, 0), ["sm_75", "sm_80"], False),
        ((8, 9), ["sm_75", "sm_86"], True),
        ((9, 0), ["sm_75", "sm_86"], False),
        ((13, 0), ["sm_100", "sm_120", "compute_120"], True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_gpu_is_usable_only_with_compatible_kernels(capability, architectures, expected):
    assert has_cuda_kernels(capability, architectures) is expected


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "cuda:x"])
def test_unavailable_device_is_an_error_that_names_it(name):
    with pytest.raises(RoadeyeError, match=f"'{name}' is not available"):
        select_device(name)
