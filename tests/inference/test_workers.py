import os
import signal

import numpy as np
import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.inference.bundle import Bundle
from roadeye.inference.model import Model, check_agreement
from roadeye.inference.workers import map_in_processes

BUNDLE = Bundle(
    task="cracks",
    model={},
    label="",
    preprocessing={"scale": 1, "msr": False},
    precision="fp32",
    thresholds={"threshold": 0.5},
)


def segment_dark_pixels(pixels):
    return 127.5 - pixels[..., 0].astype(np.float32)


def kill_own_process(model, item):
    os.kill(os.getpid(), signal.SIGKILL)


def test_workers_return_each_frames_mask_in_order():
    # The logits of the last size exceed the shared buffer.
    sizes = [(40 + index, 64) for index in range(20)] + [(1600, 1600)]
    images = [np.full(size, 200, np.uint8) for size in sizes]
    for index, image in enumerate(images):
        image[index : index + 5] = 10
    model = Model(BUNDLE, segment_dark_pixels, thread_count=2)
    predictions = map_in_processes(model, Model.predict, images)
    for image, prediction in zip(images, predictions, strict=True):
        assert np.array_equal(prediction.mask > 0, image == 10)


def test_engine_error_reaches_the_caller():
    def raise_error(pixels):
        raise MemoryError("out of device memory")

    with pytest.raises(MemoryError, match="out of device memory"):
        list(map_in_processes(Model(BUNDLE, raise_error), Model.predict, [np.zeros((8, 8))]))


def test_killed_worker_raises_an_error_with_a_remedy():
    with pytest.raises(RoadeyeError, match="OMP_NUM_THREADS"):
        list(map_in_processes(Model(BUNDLE, segment_dark_pixels), kill_own_process, [0]))


@pytest.mark.parametrize(("factor", "expected"), [(1.001, True), (1.05, False), (np.inf, False)])
def test_precision_check_rejects_inaccurate_and_overflowing_engines(factor, expected):
    def scale_output(pixels):
        return segment_dark_pixels(pixels) * factor

    assert check_agreement(BUNDLE, scale_output, segment_dark_pixels) is expected
