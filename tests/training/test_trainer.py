import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from roadeye.training.checkpoints import Checkpoint
from roadeye.training.components import Network, TrainingComponents
from roadeye.training.cuda_graph import measure_step_effect
from roadeye.training.data_loading import BatchLoader
from roadeye.training.optimizers import set_learning_rate
from roadeye.training.params import TrainParams
from roadeye.training.trainer import DivergedError, Trainer, compute_learning_rate, train_network
from tests.networks import build_components
from tests.training.gradients import RandomDataset

PARAMS = TrainParams(
    epochs=4, steps_per_epoch=40, learning_rate=0.1, precision="fp32", device="cpu"
)


class LineDataset:
    """Points on y = 3x."""

    def __len__(self):
        return 50

    def load_example(self, index, rng):
        x = rng.normal(size=1).astype(np.float32)
        return {"x": x, "y": 3 * x}


class SequentialNetwork(nn.Sequential, Network):
    pass


class SquaredError(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.dropout = network, nn.Dropout(0.01)

    def forward(self, x, y):
        return {"square": (self.network(self.dropout(x)) - y).square().mean()}


def score_slope(engine):
    return {"score": -abs(engine(np.ones((1, 1), np.float32)).item() - 3)}


def build_regression(validate=score_slope, hidden_sizes=(), layers=None):
    torch.manual_seed(0)
    layers = layers or [nn.Linear(*sizes, bias=False) for sizes in pairwise([1, *hidden_sizes, 1])]
    network = SequentialNetwork(*layers)
    return TrainingComponents(network, SquaredError(network), LineDataset(), validate)


def run_training(components, on_epoch=lambda row: None, checkpoint=None, **overrides):
    return train_network(components, PARAMS.model_copy(update=overrides), on_epoch, checkpoint)


def get_losses(result):
    return [row["loss"] for row in result.history]


def test_training_converges_and_is_deterministic_for_a_seed():
    first, second = (run_training(build_regression()) for _ in range(2))
    assert first.weights["0.weight"].item() == pytest.approx(3, abs=0.1)
    assert get_losses(first) == get_losses(second)
    assert get_losses(run_training(build_regression(), seed=1)) != get_losses(first)


def test_result_has_the_weights_of_the_best_epoch():
    scores, weights = iter([0.1, 0.9, 0.2, 0.3]), []
    components = build_regression(lambda engine: {"score": next(scores)})
    result = run_training(
        components, lambda row: weights.append(components.network[0].weight.item())
    )
    assert result.weights["0.weight"].item() == weights[1] != weights[-1]


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_resumed_run_equals_uninterrupted_run(tmp_path, optimizer):
    checkpoint, reported_rows, validation_scores = Checkpoint(tmp_path, "a"), [], []

    def interrupt_training(row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    def record_validation(engine):
        validation_scores.append(score_slope(engine))
        return validation_scores[-1]

    def train_mlp(validate, *arguments):
        return run_training(build_regression(validate, (16, 16)), *arguments, optimizer=optimizer)

    with pytest.raises(KeyboardInterrupt):
        train_mlp(score_slope, interrupt_training, checkpoint)
    assert Checkpoint(tmp_path, "b").load_state() is None
    resumed = train_mlp(record_validation, reported_rows.append, checkpoint)
    assert get_losses(resumed) == get_losses(train_mlp(score_slope))
    assert (len(reported_rows), len(validation_scores)) == (4, 2)


@pytest.mark.parametrize(("share", "update_count"), [(0, 12), (0.25, 9), (0.5, 6), (1, 1)])
def test_batch_norm_statistics_freeze_for_the_last_share_of_steps(share, update_count):
    norm = nn.BatchNorm2d(1)
    components = build_regression(layers=[nn.Unflatten(1, (1, 1, 1)), norm, nn.Flatten()])
    run_training(components, epochs=2, steps_per_epoch=6, fixed_statistics_share=share)
    assert norm.num_batches_tracked == update_count


def test_divergence_error_names_the_first_non_finite_step():
    with pytest.raises(DivergedError, match=r"at step 2\. Lower train\.learning_rate"):
        run_training(build_regression(), learning_rate=1e30)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"warmup_share": 0.1}, [0.1, 0.5, 0]),
        ({"warmup_share": 0, "schedule": "polynomial"}, [1, 0.5**0.9, 0]),
    ],
)
def test_learning_rate_follows_the_schedule(settings, expected):
    params = TrainParams(learning_rate=1, **settings)
    rates = [compute_learning_rate(params, step, 100) for step in (0, 50, 100)]
    assert rates == pytest.approx(expected)


def test_loader_processes_yield_the_batches_of_the_calling_process():
    local, parallel = (BatchLoader(LineDataset(), 4, 7, count) for count in (0, 1))
    for steps in (range(3), range(12, 15)):
        expected = list(local.iterate_batches(steps))
        assert len(expected) == 3
        torch.testing.assert_close(list(parallel.iterate_batches(steps)), expected, rtol=0, atol=0)


class HostTransferRecorder(TorchDispatchMode):
    """Records the operators that make a GPU step wait for, or copy from, the host."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        has_mask_index = name == "index" and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if has_mask_index or name in ("_local_scalar_dense", "nonzero", "masked_select"):
            self.operators.append(name)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("task", ["cracks", "lanes"])
def test_training_step_does_not_synchronise_with_the_host(task):
    components = build_components(task, RandomDataset(task))
    trainer = Trainer(components, PARAMS.model_copy(update={"optimizer": "muon"}))
    batch = next(BatchLoader(components.dataset, 4, 0).iterate_batches(range(1)))
    with HostTransferRecorder() as recorder:
        losses = trainer._run_step(batch)
        assert recorder.operators == []
        losses[0].item()
    assert recorder.operators == ["_local_scalar_dense"]


def test_graph_check_restores_the_state_and_detects_another_update():
    components = build_components("lanes", RandomDataset("lanes"))
    schedule = {"optimizer": "muon", "steps_per_epoch": 1, "learning_rate": 1e-3}
    trainer = Trainer(components, PARAMS.model_copy(update=schedule))
    trainer.train_epoch(0)
    batch = next(BatchLoader(components.dataset, 4, 0).iterate_batches(range(1)))
    initial_state = copy.deepcopy(trainer.get_state())

    def measure_effect():
        return measure_step_effect(lambda: trainer._run_step(batch), trainer._list_state())

    reference = measure_effect()
    torch.testing.assert_close(trainer.get_state()["objective"], initial_state["objective"])
    torch.testing.assert_close(measure_effect(), reference, rtol=0, atol=0)
    assert measure_effect().matches_reference(reference)
    set_learning_rate(trainer._optimizers, 2e-3)
    assert not measure_effect().matches_reference(reference)
