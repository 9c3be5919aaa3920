"""Exporting a network to ONNX, and quantising it to int8."""

import ast
import logging
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino
import torch

from roadeye.core.errors import RoadeyeError
from roadeye.engines.openvino_engine import INT8_FILES, ONNX_FILE
from roadeye.training.components import Network

_SIZE_MULTIPLE = 32


def write_onnx(network: Network, example: np.ndarray, output_directory: Path) -> None:
    """Write `model.onnx`, traced on the (H, W, C) uint8 `example`.

    The graph's input `pixels` is (1, H, W, C), with H and W free if `network.has_dynamic_size`.
    """
    height, width = (_SIZE_MULTIPLE * torch.export.Dim(name) for name in ("rows", "columns"))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.tensor(example[None]),),
            input_names=["pixels"],
            output_names=["output"],
            dynamic_shapes=({1: height, 2: width},) if network.has_dynamic_size else None,
            verbose=False,
        )
    assert program is not None
    _rename_nodes(program.model.graph)
    program.model.graph.metadata_props.clear()  # Its text differs between identical exports.
    program.save(output_directory / ONNX_FILE, external_data=False)


def _rename_nodes(graph: Any) -> None:
    """Name each node "module.path/Op_N", and drop its metadata, which has local file paths."""
    for index, node in enumerate(graph):
        node.name = f"{_get_module_path(node)}/{node.op_type}_{index}"
        node.metadata_props.clear()
        for position, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = f"{node.name}:{position}"


def _get_module_path(node: Any) -> str:
    if node.op_type == "Conv":  # Once fused with a batch normalisation, it has that layer's scope.
        return node.inputs[1].name.removesuffix(".weight")
    # The scopes run from the root module to the operator, so the innermost module is second last.
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return scopes[-2] if len(scopes) > 1 else ""


def get_stem_patterns(network: Network) -> list[str]:
    """Return node name patterns for the convolutions that read the image."""
    return [
        f"^{re.escape(name)}/"
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Conv2d) and layer.in_channels <= 3
    ]


def write_int8(
    directory: Path, examples: Sequence[np.ndarray], float_patterns: Sequence[str]
) -> None:
    """Quantise the ONNX graph in `directory`, with value ranges from the (H, W, C) `examples`.

    Nodes whose names match one of `float_patterns` stay in floating point. A pattern that matches
    no node is an error.
    """
    model = openvino.Core().read_model(directory / ONNX_FILE)
    node_names = [node.get_friendly_name() for node in model.get_ops()]
    for pattern in float_patterns:
        if not any(re.search(pattern, name) for name in node_names):
            raise RoadeyeError(
                f"The int8 exclusion {pattern!r} matches no node of {directory / ONNX_FILE}. "
                "Correct the network's float_patterns, or set export.precision to fp32."
            )
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    quantised = nncf.quantize(
        model,
        nncf.Dataset([example[None] for example in examples]),
        subset_size=len(examples),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(patterns=list(float_patterns)),
        # 7-bit weights: without VNNI, 8-bit products saturate, so results depend on the processor.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE
        ),
    )
    openvino.save_model(quantised, directory / INT8_FILES[0], compress_to_fp16=False)
