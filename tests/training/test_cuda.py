"""The GPU's results against the CPU's. With --noconftest, these need no DVC, MLflow or OpenVINO."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.tusimple import get_standard_rows, sample_lanes
from roadeye.data.ledger import Ledger
from roadeye.data.shards import Shard
from roadeye.demo.datasets import write_crack_set, write_lane_set
from roadeye.engines.torch_engine import CudaGraphEngine, TorchEngine
from roadeye.inference.bundle import WEIGHTS_FILE, Bundle, assemble_bundle
from roadeye.inference.model import Model, load_model, load_network
from roadeye.inference.workers import map_in_processes
from roadeye.stages.prepare import prepare_dataset
from roadeye.stages.records import read_preprocessing
from roadeye.stages.training_setup import build_training_components
from roadeye.tasks.registry import TASKS
from roadeye.training.checkpoints import Checkpoint
from roadeye.training.cuda_graph import GraphedStep
from roadeye.training.trainer import train_network
from roadeye.workspace.config import WorkspaceConfig
from tests.networks import CHANNEL_COUNTS, build_components, build_network
from tests.training.gradients import RandomDataset

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]
each_task = pytest.mark.parametrize("task", TASKS)


def train_briefly(task, checkpoint=None, on_epoch=lambda row: None, dropout=True, **overrides):
    schedule = {"epochs": 3, "steps_per_epoch": 5, "batch_size": 4, "precision": "fp32"}
    params = WorkspaceConfig().get_task_params(task).train.model_copy(update=schedule | overrides)
    components = build_components(task, RandomDataset(task))
    for layer in components.objective.modules():
        if not dropout and isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.p = 0
    return train_network(components, params, on_epoch, checkpoint), components.objective


def get_losses(result):
    return [row["loss"] for row in result.history]


@pytest.fixture(autouse=True)
def _disable_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True):
        yield


@each_task
def test_losses_gradients_and_statistics_match_cpu(task, capsys):
    # With a negligible learning rate, rounding errors do not grow from step to step.
    (cpu_result, cpu_objective), (gpu_result, gpu_objective) = (
        train_briefly(task, device=device, dropout=False, learning_rate=1e-12)
        for device in ("cpu", "cuda")
    )
    assert "capture failed" not in capsys.readouterr().err
    assert get_losses(gpu_result) == pytest.approx(get_losses(cpu_result), rel=1e-3)
    torch.testing.assert_close(gpu_result.weights, cpu_result.weights, rtol=1e-3, atol=1e-3)
    actual, expected = (
        torch.cat([weight.grad.cpu().flatten() for weight in objective.parameters()])
        for objective in (gpu_objective, cpu_objective)
    )
    assert (actual - expected).norm() < 0.03 * expected.norm()


@each_task
def test_graphed_updates_match_eager_updates(task, monkeypatch, capsys):
    settings = {"device": "cuda", "learning_rate": 1e-5, "fixed_statistics_share": 0.5}
    graphed, _ = train_briefly(task, **settings)
    assert "capture failed" not in capsys.readouterr().err
    monkeypatch.setattr("roadeye.training.cuda_graph._WARM_UP_STEPS", 10**6)
    eager, _ = train_briefly(task, **settings)
    initial = build_components(task).network.named_parameters()
    updates = torch.cat(
        [
            torch.stack([(run.weights[name] - weight).flatten() for run in (graphed, eager)])
            for name, weight in initial
        ],
        1,
    )
    assert get_losses(graphed) == pytest.approx(get_losses(eager), rel=1e-3)
    assert (updates[0] - updates[1]).norm() < 0.05 * updates[1].norm()


def test_step_that_synchronises_runs_eagerly(capsys):
    total = torch.zeros((), device="cuda")
    step = GraphedStep(
        lambda batch: total.add_(batch["x"].cuda().item()), lambda: [total], total.device
    )
    assert [step({"x": torch.tensor(1.0)}).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert "capture failed" in capsys.readouterr().err
    assert 0 <= torch.rand((), device="cuda").item() < 1


@each_task
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_loss_decreases(task, precision, capsys):
    result, _ = train_briefly(task, device="cuda", precision=precision, steps_per_epoch=30)
    assert "capture failed" not in capsys.readouterr().err
    assert get_losses(result)[-1] < 0.95 * get_losses(result)[0]


@each_task
@pytest.mark.parametrize("first_device", ["cpu", "cuda"])
def test_resumed_run_matches_uninterrupted_run(task, first_device, tmp_path):
    def interrupt_training(row):
        raise KeyboardInterrupt

    settings = {"learning_rate": 1e-6, "dropout": first_device == "cuda"}
    checkpoint = Checkpoint(tmp_path, "a")
    with pytest.raises(KeyboardInterrupt):
        train_briefly(task, checkpoint, interrupt_training, device=first_device, **settings)
    resumed, _ = train_briefly(task, checkpoint, device="cuda", **settings)
    uninterrupted, _ = train_briefly(task, device="cuda", **settings)
    assert get_losses(resumed) == pytest.approx(get_losses(uninterrupted), rel=1e-3)
    torch.testing.assert_close(resumed.weights, uninterrupted.weights, rtol=1e-3, atol=1e-3)


@each_task
def test_graph_engine_matches_eager_engine_for_many_shapes_and_threads(task, capsys):
    eager, rng = TorchEngine(build_network(task).cuda()), np.random.default_rng(0)
    shapes = [(1, 64, 64 + 32 * (index // 30), CHANNEL_COUNTS[task]) for index in range(210)]
    batches = [rng.integers(0, 255, shape, np.uint8) for shape in shapes * 2]
    outputs = list(map_in_threads(CudaGraphEngine(eager), batches, 8))
    assert "capture failed" not in capsys.readouterr().err
    for batch, output in zip(batches, outputs, strict=True):
        np.testing.assert_allclose(output, eager(batch), rtol=1e-3, atol=1e-4)


def train_bundle(task_name, directory):
    """Train on generated frames; return the bundle's directory and the frames' directory."""
    task, raw, prepared = TASKS[task_name], directory / "raw", directory / "prepared"
    (write_crack_set if task_name == "cracks" else write_lane_set)(raw, 60, 0)
    overrides = {"model": {"pretrained": None}, "train": {"epochs": 4, "steps_per_epoch": 300}}
    config = WorkspaceConfig().apply_overrides({task_name: overrides}, "test")
    params = config.get_task_params(task_name)
    prepare_dataset(task, params, raw, Ledger(directory / "ledger.jsonl"), prepared)
    components = build_training_components(task, params, prepared, directory)
    result = train_network(components, params.train, lambda row: None)
    assert max(row["val_score"] for row in result.history) > 0.7
    components.network.load_state_dict(result.weights)
    preprocessing, engine = read_preprocessing(prepared, task), TorchEngine(components.network)
    calibration = task.calibrate_thresholds(engine, Shard(prepared / "val"), preprocessing, params)
    bundle = Bundle(
        task=task_name,
        model=params.model.model_dump(),
        preprocessing=preprocessing.model_dump(),
        precision="fp32",
        thresholds=calibration.thresholds.model_dump(),
        label="",
    )
    save_file(result.weights, directory / WEIGHTS_FILE)
    assemble_bundle(directory / "bundle", bundle, [directory / WEIGHTS_FILE], {})
    return directory / "bundle", raw


@each_task
def test_trained_model_predicts_the_cpu_masks_and_lanes(task, tmp_path):
    bundle_directory, raw = train_bundle(task, tmp_path)
    gpu_model = load_model(bundle_directory, "cuda", streaming=True)
    cpu_network = load_network(gpu_model.bundle, bundle_directory)
    cpu_model = Model(gpu_model.bundle, TorchEngine(cpu_network))
    paths = sorted(raw.rglob("*.jpg"))
    actual = [each.result for each in map_in_processes(gpu_model, Model.predict, paths)]
    expected = [cpu_model.predict(path).result for path in paths]
    assert gpu_model.precision == "fp16"
    if task == "cracks":
        assert np.count_nonzero(np.not_equal(actual, expected)) < 0.01 * np.count_nonzero(expected)
        return
    rows, matches = get_standard_rows(720), []
    for lanes in zip(actual, expected, strict=True):
        xs = [np.sort(sample_lanes(each, rows, 1280), 0) for each in lanes]
        matches.append(xs[0].shape == xs[1].shape and np.mean(np.abs(xs[0] - xs[1]) < 2) > 0.95)
    assert sum(map(len, expected)) > 2 * len(paths)
    assert np.mean(matches) > 0.9
