import pytest
import torch

from roadeye.training.optimizers import Muon, build_optimizers, set_learning_rate
from roadeye.training.params import TrainParams
from tests.networks import build_components


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 8, 3, 3)])
def test_muon_matches_torch_muon_on_the_flattened_weight(shape):
    torch.manual_seed(0)
    initial = torch.randn(shape)
    weight, flat = initial.clone().requires_grad_(), initial.flatten(1).clone().requires_grad_()
    optimizer = Muon([{"params": [weight], "lr": torch.tensor(0.01)}], weight_decay=0.1)
    reference = torch.optim.Muon([flat], 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(5, *shape):
        weight.grad, flat.grad = gradient, gradient.flatten(1)
        optimizer.step()
        reference.step()
    assert (weight.flatten(1) - flat).norm() < 0.03 * (flat - initial.flatten(1)).norm()


@pytest.mark.parametrize(
    ("task", "model", "hidden", "output"),
    [
        ("cracks", {}, "decoder.fusions.0.0.weight", "decoder.classify.weight"),
        ("cracks", {"network": "bisenet"}, "fuse.0.weight", "classify.1.weight"),
        ("lanes", {}, "head.regress.2.weight", "head.regress.4.weight"),
    ],
)
def test_parameter_groups_separate_encoder_hidden_and_output_layers(task, model, hidden, output):
    components = build_components(task, **model)
    names = {
        weight: name.removeprefix("network.")
        for name, weight in components.objective.named_parameters()
    }
    params = TrainParams(optimizer="muon", encoder_rate_factor=0.25)
    optimizers = build_optimizers(components, params)
    set_learning_rate(optimizers, 2)
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    adam, encoder, muon = ([names[weight] for weight in group["params"]] for group in groups)
    assert [group["lr"].item() for group in groups] == [2, 0.5, 2]
    assert sorted(adam + encoder + muon) == sorted(names.values())
    assert encoder == [name for name in names.values() if name.startswith("encoder.")]
    assert hidden in muon
    assert output in adam
