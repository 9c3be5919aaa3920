"""The checks that every network must pass: input sizes, gradients, stored weights and export."""

import re

import numpy as np
import onnx
import pytest
import torch

from roadeye.engines.openvino_engine import ONNX_FILE, OpenVinoEngine
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.export import get_stem_patterns, write_onnx
from tests.networks import CHANNEL_COUNTS, build_components, build_network
from tests.training.gradients import RandomDataset

NETWORKS = {
    "cracks": ("cracks", {}),
    "lanes": ("lanes", {}),
    "linear": ("cracks", {"encoder_stride": 32, "decoder": "linear", "decoder_width": 2}),
    "detailed": ("cracks", {"decoder": "detailed"}),
    "efficientnet": ("cracks", {"decoder": "detailed", "encoder": "efficientnet_lite0"}),
    "convnext": ("cracks", {"encoder": "convnext_atto", "encoder_stride": 32}),
    "segnet": ("cracks", {"network": "segnet"}),
    "bisenet": ("cracks", {"network": "bisenet"}),
    "lanes-efficientnet": ("lanes", {"encoder": "efficientnet_lite0", "levels": [32, 16, 8]}),
    "lanes-sigmoid": ("lanes", {"levels": [8, 32], "attention": "sigmoid", "normalisation": "bgr"}),
    "lanes-no-attention": ("lanes", {"levels": [16], "attention": "none"}),
}
each_network = pytest.mark.parametrize(("task", "model"), NETWORKS.values(), ids=NETWORKS)


def randomise_zero_weights(module):
    """Gates and residual scales start at zero, which would hide the layers before them."""
    for parameter in module.parameters():
        if parameter.abs().max() < 1e-5:
            torch.nn.init.normal_(parameter, std=0.05)


def make_batch(task, height, width, batch_size=1):
    shape = (batch_size, height, width, CHANNEL_COUNTS[task])
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


@each_network
def test_output_shape_follows_input_and_is_independent_of_batch(task, model):
    engine = TorchEngine(build_network(task, **model))
    for size in [(64, 64), (96, 160)]:
        batch = make_batch(task, *size, batch_size=2)
        output = engine(batch)
        assert output.shape == (2, *(size if task == "cracks" else (192, 77)))
        np.testing.assert_allclose(engine(batch[1:])[0], output[1], rtol=1e-3, atol=1e-3)


@each_network
def test_every_weight_gets_a_finite_nonzero_gradient(task, model):
    objective = build_components(task, **model).objective
    randomise_zero_weights(objective)
    examples = [RandomDataset(task).load_example(i, np.random.default_rng(i)) for i in range(4)]
    batch = torch.utils.data.default_collate(examples)
    sum(objective(**batch).values()).backward()
    for name, parameter in objective.named_parameters():
        assert parameter.grad.isfinite().all(), name
        # A bias directly before a batch normalisation has a zero gradient by construction.
        assert name.endswith("bias") or parameter.grad.any(), name


@each_network
def test_state_dict_restores_the_output(task, model):
    source, target = build_network(task, **model), build_network(task, **model)
    batch = make_batch(task, 64, 64)
    assert not np.array_equal(TorchEngine(target)(batch), TorchEngine(source)(batch))
    target.load_state_dict(source.state_dict())
    assert np.array_equal(TorchEngine(target)(batch), TorchEngine(source)(batch))


@pytest.mark.parametrize(
    ("task", "model"),
    [
        pytest.param(*network, id=name, marks=[] if name in CHANNEL_COUNTS else pytest.mark.slow)
        for name, network in NETWORKS.items()
    ],
)
def test_onnx_graph_is_portable_and_matches_torch(tmp_path, task, model):
    network = build_components(task, **model).network
    randomise_zero_weights(network)
    write_onnx(network, make_batch(task, 64, 96)[0], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [ONNX_FILE]
    assert b"site-packages" not in (tmp_path / ONNX_FILE).read_bytes()
    nodes = onnx.load(tmp_path / ONNX_FILE).graph.node
    assert {node.domain for node in nodes} == {""}
    stem_patterns = get_stem_patterns(network)
    assert stem_patterns
    for pattern in [*network.float_patterns, *stem_patterns]:
        assert any(re.search(pattern, node.name) for node in nodes), pattern
    engine = OpenVinoEngine(tmp_path, "fp32")
    for size in [(96, 160), (32, 32)] if network.has_dynamic_size else [(64, 96)]:
        batch = make_batch(task, *size, batch_size=2)
        expected = TorchEngine(network)(batch)
        assert np.abs(engine(batch) - expected).max() < 0.02 * expected.std()
