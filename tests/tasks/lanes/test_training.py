import numpy as np
import pytest
import torch
from torch.nn import functional

from roadeye.tasks.lanes.data.targets import encode_lanes
from roadeye.tasks.lanes.data.view import ANGLE, LENGTH, ROW_YS, SCORE, XS
from roadeye.tasks.lanes.models.assignment import assign_targets
from roadeye.tasks.lanes.models.clrnet import compute_line_xs, make_initial_priors
from roadeye.tasks.lanes.models.objective import LaneObjective, compute_lane_losses
from roadeye.tasks.lanes.models.overlap import (
    compute_lane_iou,
    compute_line_iou,
    compute_mean_distance,
)
from roadeye.tasks.lanes.models.roi_gather import sample_lines
from roadeye.tasks.lanes.params import LaneTrainParams
from tests.networks import build_network


def make_vertical_lanes(*xs_px, padded_count=None):
    lanes = [np.array([[x / 799, 0], [x / 799, 1]]) for x in xs_px]
    return torch.from_numpy(encode_lanes(lanes, padded_count or len(lanes)))[None]


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_match_reference_implementation():
    network = build_network("lanes", levels=(32, 16, 8), sample_points=36)
    culane_segmentation_parameter_count = 192 * 5 + 5
    assert (count_parameters(network.encoder), count_parameters(network.pyramid)) == (
        11_176_512,
        168_320,
    )
    assert count_parameters(network.head) + culane_segmentation_parameter_count == 429_555


def test_initial_priors_start_on_left_bottom_and_right_edges():
    priors = make_initial_priors()
    assert (len(priors), (priors[:, 1] == 0).sum(), (priors[:, 1] == 1).sum()) == (192, 24, 24)
    top = compute_line_xs(torch.tensor([0, 0.1, 0.25]), torch.tensor([1.0]))
    assert top.item() == pytest.approx(0.1 + 320 / 799, abs=1e-4)


def test_sample_lines_matches_grid_sample_values_and_gradients():
    torch.manual_seed(0)
    features = torch.randn(2, 5, 7, 11, requires_grad=True)
    xs, ys = (torch.rand(2, 9, 6) * 1.4 - 0.2).requires_grad_(), torch.linspace(1, 0, 6)
    grid = torch.stack([xs, (1 - ys).expand_as(xs)], -1) * 2 - 1
    actual = sample_lines(features, xs, ys)
    expected = functional.grid_sample(features, grid, align_corners=True).transpose(2, 3)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(x.square().sum(), [features, xs]) for x in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("offset_px", "iou"), [(0, 1), (10, 0.5), (30, 0), (90, -0.5)])
def test_line_iou_matches_analytic_values(offset_px, iou):
    distance = compute_mean_distance(
        make_vertical_lanes(100 + offset_px)[..., XS], make_vertical_lanes(100)[..., XS]
    )
    assert compute_line_iou(distance).item() == pytest.approx(iou, abs=1e-4)


def test_lane_iou_is_higher_for_slanted_lane_at_equal_offset():
    vertical, slanted = torch.full((72,), 0.3), torch.tensor(0.1 + 0.8 * ROW_YS).float()
    assert compute_lane_iou(vertical + 0.01, vertical, 0.01).item() == pytest.approx(
        1 / 3, abs=1e-4
    )
    assert compute_lane_iou(slanted + 0.01, slanted, 0.01) > 0.7


def test_lane_iou_adds_unpredicted_rows_to_union():
    xs, lower_half = torch.full((72,), 0.3), torch.arange(72) < 36
    assert compute_lane_iou(xs, xs, 0.01, lower_half).item() == pytest.approx(0.5)


@pytest.mark.parametrize("by_lane_iou", [False, True])
def test_dynamic_k_increases_with_iou(by_lane_iou):
    predictions = make_vertical_lanes(100, 100.2, 100.4, 100.6, 560, 700, 300)
    assigned = assign_targets(
        predictions, make_vertical_lanes(100, 500, padded_count=3), by_lane_iou=by_lane_iou
    )
    assert assigned.tolist() == [[0, 0, 0, -1, 1, -1, -1]]


def test_prediction_selected_by_two_targets_takes_lowest_cost_target():
    assigned = assign_targets(
        make_vertical_lanes(130, 700, 720, 740), make_vertical_lanes(100, 140)
    )
    assert assigned.tolist() == [[1, -1, -1, -1]]


@pytest.mark.parametrize("overlap", ["line_iou", "lane_iou", "smooth_l1"])
def test_lane_losses_are_zero_for_exact_prediction(overlap):
    predictions = make_vertical_lanes(100, 300, 500, 700)
    predictions[..., SCORE] = torch.tensor([-30.0, 30, -30, -30])
    losses = compute_lane_losses(
        predictions, make_vertical_lanes(300, padded_count=2), LaneTrainParams(overlap=overlap)
    )
    assert sum(losses.values()).item() == pytest.approx(0, abs=1e-5)


def test_frame_without_lanes_has_only_class_loss():
    predictions = make_vertical_lanes(100, 300, 500, 700)
    predictions[..., SCORE] = 0
    losses = compute_lane_losses(
        predictions, make_vertical_lanes(padded_count=2), LaneTrainParams()
    )
    expected = {"class": 4 * 0.25 * 0.25 * np.log(2), "anchor": 0, "overlap": 0}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_length_factor_scales_only_length_error():
    predictions = make_vertical_lanes(100, 300, 500, 700)
    predictions[..., LENGTH] -= 10 / 71
    predictions[..., ANGLE] += 4 / 180
    losses = compute_lane_losses(
        predictions, make_vertical_lanes(300), LaneTrainParams(length_factor=5)
    )
    assert losses["anchor"].item() == pytest.approx((5 * 9.5 + 3.5) / 4, abs=1e-3)


def build_objective(**model):
    torch.manual_seed(0)
    return LaneObjective(build_network("lanes", sample_points=4, **model), LaneTrainParams())


def compute_gradients(objective, lane_xs_px):
    pixels = torch.randint(0, 255, (2, 64, 96, 3), dtype=torch.uint8)
    targets = make_vertical_lanes(*lane_xs_px, padded_count=2).repeat(2, 1, 1)
    objective.zero_grad()
    sum(objective(pixels, targets, torch.zeros(2, 16, 24)).values()).backward()
    return {name: parameter.grad for name, parameter in objective.named_parameters()}


@pytest.mark.parametrize("levels", [(32, 16, 8), (16, 16, 8), (8,)])
def test_every_parameter_has_finite_non_zero_gradient_after_one_update(levels):
    # Each ResNet block's last batch norm and the attention gate are zero-initialised, so the
    # layers before them have no gradient until the first update has changed those count_parameters.
    objective = build_objective(levels=levels)
    compute_gradients(objective, (200, 600))
    torch.optim.SGD(objective.parameters(), lr=1e-3).step()
    gradients = compute_gradients(objective, (200, 600))
    assert [name for name, gradient in gradients.items() if not gradient.isfinite().all()] == []
    assert [name for name, gradient in gradients.items() if not gradient.any()] == []


def test_batch_without_lanes_has_finite_gradients_that_are_zero_for_regression():
    gradients = compute_gradients(build_objective(), ())
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    assert gradients["network.head.classify.4.weight"].any()
    assert not gradients["network.head.regress.4.weight"].any()


def test_only_first_stage_propagates_anchor_gradients_to_priors():
    network = build_network("lanes", sample_points=4)
    stages, _ = network.predict_stages(torch.zeros(2, 64, 96, 3, dtype=torch.uint8))
    prior_gradients = [
        torch.autograd.grad(stage[..., 1:4].sum(), network.head.priors, retain_graph=True)[0].mean()
        for stage in stages
    ]
    assert prior_gradients == pytest.approx([2, 0, 0], abs=0.05)
