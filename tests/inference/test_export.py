import subprocess
import sys

import numpy as np
import openvino
import pytest
from torch import nn

from roadeye.core.errors import RoadeyeError
from roadeye.engines.openvino_engine import supports_bf16
from roadeye.engines.params import ExportParams
from roadeye.inference.export import get_stem_patterns, write_int8, write_onnx
from roadeye.stages.export import export_network
from roadeye.training.components import Network
from roadeye.training.layers import Normalise, build_conv_bn_relu
from tests.networks import build_network

EXAMPLES = list(np.random.default_rng(0).integers(0, 255, (2, 64, 96, 3), np.uint8))


class TinyNetwork(Network):
    float_patterns = ("^classify/",)

    def __init__(self):
        super().__init__()
        self.normalise = Normalise([0.5] * 3, [0.25] * 3)
        self.stem, self.hidden = build_conv_bn_relu(3, 8), build_conv_bn_relu(8, 8)
        self.classify = nn.Conv2d(8, 1, 1)

    def forward(self, pixels):
        return self.classify(self.hidden(self.stem(self.normalise(pixels))))[:, 0]


def list_quantised_modules(directory):
    """Return the module paths of the convolutions and matrix products with quantised inputs."""
    return {
        node.get_friendly_name().partition("/")[0]
        for node in openvino.Core().read_model(directory / "int8.xml").get_ops()
        if node.get_type_name() in ("Convolution", "MatMul")
        and node.input_value(0).get_node().get_type_name() == "FakeQuantize"
    }


@pytest.fixture(scope="module")
def onnx_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onnx")
    write_onnx(TinyNetwork(), EXAMPLES[0], directory)
    return directory


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], {"stem.0", "hidden.0", "classify"}),
        (["^classify/"], {"stem.0", "hidden.0"}),
        (["^classify/", *get_stem_patterns(TinyNetwork())], {"hidden.0"}),
    ],
)
def test_excluded_layers_stay_in_floating_point(onnx_directory, patterns, expected):
    write_int8(onnx_directory, EXAMPLES, patterns)
    assert list_quantised_modules(onnx_directory) == expected


def test_exclusion_that_matches_no_node_is_an_error(onnx_directory):
    with pytest.raises(RoadeyeError, match="'renamed' matches no node"):
        write_int8(onnx_directory, EXAMPLES, ["^classify/", "renamed"])


@pytest.mark.slow
def test_lane_head_quantises_only_the_convolutions_along_priors(tmp_path):
    network = build_network("lanes")
    write_onnx(network, EXAMPLES[0], tmp_path)
    write_int8(tmp_path, EXAMPLES, network.float_patterns)
    modules = list_quantised_modules(tmp_path)
    assert {"encoder.layer2.0.conv1", "pyramid.outputs.0", "head.gather.merge.2.0"} <= modules
    head_modules = {name for name in modules if name.startswith("head")}
    assert all(name.startswith(("head.gather.along", "head.gather.merge")) for name in head_modules)


@pytest.mark.parametrize(
    ("lowest", "scores", "expected_precision", "expected_modules"),
    [
        ("int8", [0.8, 0.796], "int8", {"stem.0", "hidden.0"}),
        ("int8", [0.8, 0.794, 0.796], "int8", {"hidden.0"}),
        ("int8", [0.8, 0.7, 0.7, 0.7], "fp32", None),
        ("bf16", [0.8, 0.8], "bf16" if supports_bf16() else "fp32", None),
        ("fp32", [0.8], "fp32", None),
    ],
)
def test_export_falls_back_until_the_score_drop_is_within_the_limit(
    tmp_path, lowest, scores, expected_precision, expected_modules
):
    remaining_scores, params = iter(scores), ExportParams(precision=lowest, max_score_drop=0.005)
    record = export_network(
        TinyNetwork(), EXAMPLES, lambda engine: next(remaining_scores), params, tmp_path
    )
    assert record.precision == expected_precision
    if expected_modules:
        assert list_quantised_modules(tmp_path) == expected_modules
    else:
        assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "engine.json"}


CONCURRENT_FIRST_CALLS = """
import pathlib, sys, threading, numpy
from concurrent.futures import ThreadPoolExecutor
from roadeye.engines.openvino_engine import OpenVinoEngine
engine, barrier = OpenVinoEngine(pathlib.Path(sys.argv[1]), "fp32", 2), threading.Barrier(16)
sys.setswitchinterval(1e-6)
def call_engine(_):
    barrier.wait()
    return engine(numpy.zeros((1, 64, 96, 3), "uint8")).shape
print(list(ThreadPoolExecutor(16).map(call_engine, range(16))).count((1, 64, 96)))
"""


def test_concurrent_first_calls_all_return(onnx_directory):
    command = [sys.executable, "-c", CONCURRENT_FIRST_CALLS, onnx_directory]
    for _ in range(8):
        assert subprocess.check_output(command, text=True, timeout=60) == "16\n"
