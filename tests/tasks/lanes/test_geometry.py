import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadeye.data.manifest import Frame
from roadeye.data.shards import Shard, write_shard
from roadeye.tasks.lanes.data.dataset import LaneDataset
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.data.targets import draw_segmentation_mask, encode_lane, encode_lanes
from roadeye.tasks.lanes.data.view import (
    ANGLE,
    LENGTH,
    ROW_YS,
    SCORE,
    START_X,
    START_Y,
    XS,
    LaneView,
)
from roadeye.tasks.lanes.decoding import decode_lanes
from roadeye.tasks.lanes.params import LaneThresholds, LaneTrainParams
from roadeye.tasks.lanes.postprocessing import draw_lines

VIEW = LaneView(width_px=800, height_px=320, horizon_cut=0.25, bonnet_cut=0, max_lanes=4)
FRAME_SIZES = st.sampled_from([(1280, 720), (1640, 590), (1920, 1080), (548, 412)])


def make_vertical_lane(x, logit, start=0.0, length=1.0):
    return np.r_[logit, start, x, 0.5, length, np.full(72, x)]


def decode_start_xs(*lane_vectors, threshold=0.4):
    lanes, _ = decode_lanes(
        np.array(lane_vectors), VIEW, (800, 400), LaneThresholds(threshold=threshold, nms_px=50)
    )
    return [round(lane[0, 0]) for lane in lanes]


@given(FRAME_SIZES, st.floats(0.05, 0.95), st.floats(0.4, 0.6), st.floats(-0.1, 0.1), st.booleans())
def test_decoding_inverts_encoding(size, bottom_x, top_x, curvature, top_first):
    def compute_x(y):
        t = (size[1] - y) / (0.6 * size[1])
        return (bottom_x + (top_x - bottom_x) * t + curvature * t * (1 - t)) * size[0]

    ys = np.linspace(size[1], 0.4 * size[1], 40)
    points = np.repeat(np.c_[compute_x(ys), ys], 2, axis=0)[:: -1 if top_first else 1]
    target = encode_lane(VIEW.convert_from_source(points, size))
    (lane,), _ = decode_lanes(target[None], VIEW, size, LaneThresholds(threshold=0.5, nms_px=50))
    assert np.abs(lane[:, 0] - compute_x(lane[:, 1])).max() < 1
    assert lane[0, 1] == size[1]
    assert lane[-1, 1] == pytest.approx(0.4 * size[1], abs=0.011 * size[1])


def test_start_point_is_where_lane_enters_view_from_side():
    target = encode_lane(np.array([[-0.2, 0], [0.2, 799 / 320 * 0.4]]))
    assert target[[START_Y, START_X, ANGLE]] == pytest.approx([0.5, 0, 0.25], abs=0.01)
    assert (target[XS] >= 0).sum() == round(target[LENGTH] * 71)


def test_lane_is_extrapolated_downwards_only():
    xs = encode_lane(np.array([[0.5, 0.3], [0.6, 0.6]]))[XS]
    assert xs[0] == pytest.approx(0.4)
    assert (xs[ROW_YS > 0.6] < 0).all()


def test_lanes_with_under_two_visible_rows_are_encoded_as_padding():
    lanes = [
        np.array([[2.0, 0], [2, 1]]),
        np.array([[0.5, 0.5]]),
        np.array([[0.1, 0.5], [0.9, 0.5]]),
    ]
    assert not encode_lanes(lanes, 3)[:, SCORE].any()


def test_nms_keeps_highest_scores_above_threshold_up_to_max_lanes():
    assert decode_start_xs(
        make_vertical_lane(0.5, 1), make_vertical_lane(0.55, 2), make_vertical_lane(0.62, 0.5)
    ) == [440, 496]
    assert decode_start_xs(make_vertical_lane(0.5, 1), make_vertical_lane(0.1, -1)) == [400]
    assert len(decode_start_xs(*(make_vertical_lane(x / 10, 1) for x in range(1, 9)))) == 4
    assert decode_start_xs(make_vertical_lane(0.5, -9)) == []


def test_nms_keeps_lanes_without_shared_rows():
    assert decode_start_xs(
        make_vertical_lane(0.5, 2, 0, 0.3), make_vertical_lane(0.51, 1, 0.6, 0.3)
    ) == [400, 408]


def test_common_end_is_score_weighted_mean_independent_of_threshold():
    output = np.array(
        [
            make_vertical_lane(0.2, 4, 0, 60 / 71),
            make_vertical_lane(0.5, 4, 20 / 71, 20 / 71),
            make_vertical_lane(0.8, -1, 0, 0.1),
        ]
    )
    for threshold, count in ((0.5, 2), (0.1, 3)):
        lanes, _ = decode_lanes(
            output,
            VIEW,
            (800, 400),
            LaneThresholds(threshold=threshold, nms_px=50, common_end=True),
        )
        assert [lane[-1, 1] for lane in lanes] == pytest.approx(
            [396 - 300 * 49 / 71] * count, abs=0.1
        )


def test_decoded_lane_is_clipped_to_frame_border():
    lane = np.r_[5, 0, 0, 0, 1, ROW_YS - 0.305]
    (points,), _ = decode_lanes(
        lane[None], VIEW, (800, 400), LaneThresholds(threshold=0.4, nms_px=50)
    )
    assert points[0] == pytest.approx([0, 400 - 0.305 * 300], abs=0.01)


def test_segmentation_classes_3_and_4_bound_ego_lane():
    lanes = [np.array([[x, 0], [0.5 + (x - 0.5) / 5, 1]]) for x in (0.7, 0.05, 0.3)]
    bottom = draw_segmentation_mask(lanes, (800, 320))[-1]
    assert bottom[[40, 240, 560, 400]].tolist() == [2, 3, 4, 0]


@pytest.mark.parametrize("augmentation", ["road", "authors"])
def test_augmented_targets_are_aligned_with_pixels(tmp_path, augmentation):
    lane = np.array([[300.0, 400], [420, 110]])
    pixels = VIEW.preprocess_image(
        draw_lines(np.zeros((400, 800, 3), np.uint8), [lane], (255,) * 3)
    )
    truth = np.frombuffer(LaneTruth.from_polylines([lane], (800, 400)).encode(), np.uint8)
    write_shard(tmp_path / "s", [Frame("a", positives=1)], [{"pixels": pixels, "truth": truth}])
    dataset = LaneDataset(Shard(tmp_path / "s"), VIEW, LaneTrainParams(augmentation=augmentation))
    errors_px = []
    for seed in range(30):
        example = dataset.load_example(0, np.random.default_rng(seed))
        row = example["pixels"][round(320 * (1 - ROW_YS[35])), :, 0].astype(float)
        drawn_x = np.flatnonzero(row >= row.max() / 2).mean()
        errors_px.append(abs(example["targets"][0, XS][35] * 800 - drawn_x))
    # An occlusion may cover the row.
    assert np.count_nonzero(np.array(errors_px) < 2) >= (24 if augmentation == "road" else 30)
