"""The frame checks, and the margins. `benchmarks/frame_checks.py` measures the limits."""

from functools import cache

import cv2
import numpy as np
import pytest

from benchmarks.frame_checks import DEGRADATIONS, add_noise, compress_as_jpeg
from roadeye.data.formats.images import get_size, read_image
from roadeye.demo import cameras
from roadeye.demo.road import Road
from roadeye.inference.bundle import Bundle
from roadeye.inference.model import Model
from roadeye.inference.quality import is_identical, is_same_view, measure_frame, summarise_frames
from tests.helpers import get_shared_path, make_crack_frame, make_texture

SIZE = (512, 400)


@cache
def render_road(index):
    rng = np.random.default_rng(index)
    return cameras.render_downward_frame(Road(0), 12.0 * index, rng, SIZE, cameras.MM_PER_PX)[0]


def build_model(training_frames=(), **fields):
    """Return a model that predicts crack wherever the grey level is below 50."""
    if training_frames:
        measures = list(map(measure_frame, training_frames))
        fields["frame_statistics"] = summarise_frames(measures, map(get_size, training_frames))
    bundle = Bundle(
        task="cracks",
        model={},
        label="seal",
        preprocessing={"scale": 1, "msr": False},
        precision="fp32",
        thresholds={"threshold": 0.5},
        **fields,
    )
    stored_bundle = Bundle.model_validate_json(bundle.model_dump_json())
    return Model(stored_bundle, lambda pixels: 50 - pixels[..., 0].astype(np.float32))


def build_trained_model(**fields):
    return build_model([render_road(index) for index in range(1, 9)], **fields)


@pytest.mark.parametrize(
    ("degradation", "kind"),
    [
        ("defocus, sigma 4", "blurred"),
        ("defocus, sigma 6, noise 3", "blurred"),
        ("motion, 25 px at 0 degrees", "blurred"),
        ("motion, 25 px at 45 degrees", "blurred"),
        ("motion, 25 px at 90 degrees", "blurred"),
        ("exposure x0.1, noise 4", "dark"),
        ("exposure x0.3, noise 4", "noisy"),
        ("noise 50", "noisy"),
        ("exposure x3", "blank or washed out"),
        ("30% of the frame black", "blank or washed out"),
        ("haze, 20% transmission", "washed out"),
        ("JPEG quality 8", "over-compressed"),
    ],
)
def test_degraded_frame_is_unusable_with_the_reason(degradation, kind):
    frame = DEGRADATIONS[degradation](render_road(0))
    for model in (build_model(), build_trained_model()):
        assert model.assess_frame(frame).fault.startswith(f"{kind} (")


@pytest.mark.parametrize(
    ("level", "sigma"), [(0, 0), (128, 0), (4, 1.5), (30, 5), (128, 3), (128, 60)]
)
def test_frame_with_only_sensor_noise_is_unusable(level, sigma):
    frame = add_noise(np.full(SIZE[::-1], level), sigma)
    assert build_model().assess_frame(frame).fault


def test_clean_frames_are_usable_and_familiar():
    model = build_trained_model()
    assessments = [model.assess_frame(render_road(index)) for index in range(9, 15)]
    assert {(each.fault, each.warning) for each in assessments} == {(None, None)}


@pytest.mark.parametrize("size", [(160, 128), (320, 256), (211, 97), (400, 400)])
def test_evenly_lit_fine_texture_is_usable(size):
    frames = [
        frame
        for seed in range(40)
        for frame in (make_texture(seed, size), make_crack_frame(seed, size)[0])
    ]
    frames += [compress_as_jpeg(frame, 75) for frame in frames]
    assert {build_model().assess_frame(frame).fault for frame in frames} == {None}


@pytest.mark.parametrize("directory", ["data/paveseg/images", "data/dsps/images"])
def test_no_real_survey_frame_is_unusable(directory):
    frames = (read_image(path, colour=False) for path in get_shared_path(directory).glob("*.jpg"))
    assert {build_model().assess_frame(frame).fault for frame in frames} == {None}


def test_limits_are_relaxed_for_a_model_trained_on_such_frames():
    soft_frames = [cv2.GaussianBlur(render_road(index), (0, 0), 3) for index in range(5)]
    assert build_model().assess_frame(soft_frames[0]).fault
    assert build_model(soft_frames[1:]).assess_frame(soft_frames[0]).fault is None


def test_other_size_scale_or_look_is_usable_but_unfamiliar():
    frame, model = render_road(0), build_trained_model(mm_per_px=2)
    assessments = {
        "size (512x200, but 512x400": model.assess_frame(frame[:200]),
        "size (2048x1600": model.assess_frame(cv2.resize(frame, None, fx=4, fy=4)),
        "look (level": model.assess_frame(frame // 3),
        "scale (pixels 1.6 times": model.assess_frame(frame, mm_per_px=3.2),
    }
    for expected, assessment in assessments.items():
        assert assessment.fault is None
        assert assessment.warning.startswith(f"unfamiliar {expected}")


def test_frame_with_a_known_scale_is_judged_at_the_model_scale():
    enlarged = cv2.resize(render_road(0)[:300], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    model = build_trained_model(mm_per_px=2)
    assert model.assess_frame(enlarged).fault.startswith("blurred")
    assessment = model.assess_frame(enlarged, mm_per_px=0.5)
    assert (assessment.fault, assessment.warning) == (None, None)


def test_signature_distinguishes_identical_repeated_and_different_views():
    def compute_signature(frame):
        # A lane marking and a lamp's falloff, which every frame has in the same position.
        frame = np.where(np.arange(SIZE[0]) % 200 < 40, 230, frame)
        falloff = np.sin(np.linspace(0.6, 2.5, SIZE[1]))[:, None]
        return build_model().assess_frame((frame * falloff).astype(np.uint8)).signature

    frame = render_road(0)
    signature = compute_signature(frame)
    assert is_identical(signature, compute_signature(frame.copy()))
    for repeated in (add_noise(frame, 4), compress_as_jpeg(frame, 50), np.roll(frame, 1, 0)):
        assert is_same_view(signature, compute_signature(repeated))
        assert not is_identical(signature, compute_signature(repeated))
    for other in (np.roll(frame, 20, 0), *map(render_road, range(1, 15))):
        assert not is_same_view(signature, compute_signature(other))


def test_no_crack_is_predicted_in_the_margins():
    frame = np.full(SIZE[::-1], 128, np.uint8)
    frame[:, 100:110] = frame[350:, 200:] = 0  # A crack, and a bonnet.
    assert np.array_equal(build_model().predict(frame).mask > 0, frame == 0)

    model = build_model([frame], ignore_px={"top": 10, "bottom": 50})
    expected = np.zeros_like(frame)
    expected[10:350, 100:110] = 255
    prediction = model.predict(frame)
    assert np.array_equal(prediction.mask, expected)
    assert [crack.area_px for crack in prediction.cracks] == [3400]
    assert model.get_visible_region((1024, 800)) == np.s_[20:700, 0:1024]
    assert model.get_visible_region((512, 800)) == np.s_[10:750, 0:512]


def test_margins_are_not_judged():
    frame = render_road(0).copy()
    frame[250:] = 0
    assert build_model().assess_frame(frame).fault
    assert build_model(ignore_px={"bottom": 150}).assess_frame(frame).fault is None
    assert build_model(ignore_px={"bottom": 500}).assess_frame(frame).fault
