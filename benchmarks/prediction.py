"""The networks alone, and whole commands."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks import inputs
from benchmarks.plain_method import SCALES_PX, compute_full_size_retinex, predict_plain_mask
from benchmarks.timing import measure_command_cost, measure_median_seconds, print_ratio
from roadeye.core.parallel import get_core_count
from roadeye.data.formats.images import get_size, read_image
from roadeye.engines.base import Engine
from roadeye.engines.openvino_engine import ONNX_FILE
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.model import Model, load_model, load_network
from roadeye.tasks.cracks.data.preprocessing import compute_retinex


def _load_eager_network(model: Model) -> torch.nn.Module:
    """Return the network in torch's default memory layout, as a user's own code would run it."""
    network = load_network(model.bundle, model.directory)
    network.normalise.register_forward_hook(lambda _, __, x: x.contiguous())
    return network.eval()


def _compare_engines(title: str, model: Model, run_engine: Callable[[Engine], object]) -> None:
    title = f"{title}, {model.precision}"
    seconds = measure_median_seconds(lambda: run_engine(model.engine))
    eager = TorchEngine(_load_eager_network(model))
    eager_seconds = measure_median_seconds(lambda: run_engine(eager))
    print_ratio(title, seconds, "eager fp32 torch", eager_seconds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_core_count()
    session = onnxruntime.InferenceSession(model.directory / ONNX_FILE, options)

    def run_session(pixels: np.ndarray) -> np.ndarray:
        return session.run(None, {"pixels": pixels})[0]

    runtime_seconds = measure_median_seconds(lambda: run_engine(run_session))
    print_ratio(title, seconds, "ONNX Runtime fp32", runtime_seconds)


def time_networks() -> None:
    """Time each network on one frame, beside eager torch and ONNX Runtime."""
    cracks = load_model(inputs.get_quick_crack_workspace() / "models/cracks")
    grey = read_image(inputs.get_crack_frames(200) / "0000.jpg", colour=False)
    crack_input = cracks.task.preprocess_image(grey, cracks.preprocessing)
    _compare_engines(
        "crack network",
        cracks,
        lambda engine: next(cracks.task.compute_logits(engine, [crack_input])),
    )
    lanes = load_model(inputs.get_paper_lane_workspace() / "models/lanes")
    rgb = read_image(inputs.get_lane_frames() / "clips/0000/20.jpg", colour=True)
    lane_batch = lanes.task.preprocess_image(rgb, lanes.preprocessing)[None]
    _compare_engines(
        "lane network with decoding",
        lanes,
        lambda engine: lanes.postprocess_logits(engine(lane_batch)[0], get_size(rgb)),
    )


def time_msr() -> None:
    """Time multi-scale Retinex beside full-size Gaussians, and print its largest error."""
    grey = read_image(inputs.get_crack_frames(200) / "0001.jpg", colour=False)
    error = np.abs(compute_retinex(grey, SCALES_PX) - compute_full_size_retinex(grey)).max()
    baseline_seconds = measure_median_seconds(lambda: compute_full_size_retinex(grey), 3, 0)
    seconds = measure_median_seconds(lambda: compute_retinex(grey, SCALES_PX))
    print_ratio(f"MSR, largest error {error:.4f}", seconds, "full-size Gaussians", baseline_seconds)


def time_predict() -> None:
    """Time `roadeye predict` on 200 frames, beside the plain method."""
    frames, paper_bundle = (
        inputs.get_crack_frames(200),
        inputs.get_paper_crack_workspace() / "models/cracks",
    )
    bundles = {"quick": inputs.get_quick_crack_workspace() / "models/cracks", "paper": paper_bundle}
    network, paths = _load_eager_network(load_model(paper_bundle)), frames.glob("*.jpg")
    with tempfile.TemporaryDirectory() as scratch:
        mask_path = Path(scratch, "plain.png")
        plain_seconds = measure_median_seconds(
            lambda: predict_plain_mask(network, next(paths), mask_path), 3, 1
        )
        for name, bundle in bundles.items():
            cost = measure_command_cost(
                "roadeye", "predict", bundle, frames, "--out", Path(scratch, name)
            )
            rate = f"{200 / cost.seconds:.1f} fps"
            title = f"predict, {name} ({load_model(bundle).precision}), {rate}"
            print_ratio(title, cost.seconds / 200, "the plain method", plain_seconds)


def time_start_up() -> None:
    """Time `--help` and a one-frame `predict`, beside `import torch`."""
    bundle, frame = (
        inputs.get_quick_crack_workspace() / "models/cracks",
        inputs.get_crack_frames(200) / "0000.jpg",
    )
    torch_seconds = measure_command_cost(sys.executable, "-c", "import torch", repeats=7).seconds
    with tempfile.TemporaryDirectory() as output_directory:
        for command in (["--help"], ["predict", bundle, frame, "--out", output_directory]):
            seconds = measure_command_cost("roadeye", *command, repeats=7).seconds
            print_ratio(f"roadeye {command[0]}", seconds, "import torch", torch_seconds)
