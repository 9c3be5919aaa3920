"""Small networks, trained from random weights on generated frames, against known geometry."""

from functools import partial

import numpy as np
import pytest
import torch

from roadeye.core.metrics import sum_counts
from roadeye.data.manifest import Frame
from roadeye.data.shards import Shard, write_shard
from roadeye.demo.cameras import FORWARD_SIZE, render_downward_frame, render_forward_frame
from roadeye.demo.road import Road
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.bundle import Bundle
from roadeye.inference.model import Model
from roadeye.stages.demo_survey import survey_drive
from roadeye.tasks.cracks.data.labels import CRACK, encode_truth
from roadeye.tasks.cracks.params import CrackParams
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.params import LaneParams
from roadeye.tasks.lanes.postprocessing import LanePrediction
from roadeye.tasks.registry import get_task
from roadeye.training.components import TrainingComponents
from roadeye.training.trainer import train_network

pytestmark = pytest.mark.slow

TRAIN = {"epochs": 1, "batch_size": 4, "learning_rate": 0.002, "device": "cpu", "precision": "fp32"}
CRACK_MM_PER_PX = 15


def generate_crack_example(seed):
    """Return a frame, its truth and its count of crack pixels."""
    rng = np.random.default_rng(seed)
    grey, mask = render_downward_frame(Road(seed), 0, rng, (384, 384), CRACK_MM_PER_PX)
    return grey, encode_truth(mask * np.uint8(CRACK)), int(mask.sum())


def generate_lane_example(seed):
    """Return a frame, its truth and its count of lanes."""
    rng = np.random.default_rng(seed)
    rgb, lanes = render_forward_frame(Road(seed, 0, 0), 0, rng)
    return rgb, LaneTruth.from_polylines(lanes, FORWARD_SIZE).encode(), len(lanes)


def build_shard(directory, task, examples, preprocessing):
    frames = [Frame(str(index), positives=count) for index, (*_, count) in enumerate(examples)]
    records = (
        task.pack_example(image, truth, preprocessing) | {"truth": np.frombuffer(truth, np.uint8)}
        for image, truth, _ in examples
    )
    write_shard(directory, frames, records)
    return Shard(directory)


def train_model(directory, task, params, train_examples, val_examples, **bundle_fields):
    """Prepare, train and calibrate in this process, and return the model on a torch engine."""
    preprocessing = task.fit_preprocessing(params, [truth for _, truth, _ in train_examples])
    train = build_shard(directory / "train", task, train_examples, preprocessing)
    val = build_shard(directory / "val", task, val_examples, preprocessing)
    torch.manual_seed(params.train.seed)
    network = task.build_network(params.model, preprocessing)
    components = TrainingComponents(
        network,
        task.build_objective(network, params),
        task.build_dataset(train, preprocessing, params),
        partial(task.score_network, shard=val, preprocessing=preprocessing),
    )
    train_network(components, params.train, on_epoch=lambda _: None)
    engine = TorchEngine(network)
    bundle = Bundle(
        task=task.name,
        model=params.model.model_dump(),
        preprocessing=preprocessing.model_dump(),
        precision="fp32",
        thresholds=task.calibrate_thresholds(
            engine, val, preprocessing, params
        ).thresholds.model_dump(),
        label=task.default_label,
        **bundle_fields,
    )
    return Model(bundle, engine)


def compute_lane_metrics(predictions, examples):
    task = get_task("lanes")
    pairs = zip(predictions, examples, strict=True)
    counts = (task.count_errors(prediction, truth) for prediction, (_, truth, _) in pairs)
    return task.compute_metrics(sum_counts(counts))


def test_trained_lane_model_outperforms_constant_predictions(tmp_path):
    examples = [generate_lane_example(seed) for seed in range(56)]
    train, val, test = examples[:32], examples[32:40], examples[40:]
    params = LaneParams(
        prepare={"width_px": 128, "height_px": 64},
        model={"encoder": "resnet10t", "sample_points": 6, "levels": [8, 8]},
        train=TRAIN | {"steps_per_epoch": 200, "optimizer": "muon", "augment": False},
    )
    model = train_model(tmp_path, get_task("lanes"), params, train, val)
    metrics = compute_lane_metrics([model.predict(rgb) for rgb, _, _ in test], test)
    # A network that ignores its input can only learn the lanes of a typical training frame.
    constant_predictions = [
        LanePrediction(LaneTruth.decode(truth).lanes, []) for _, truth, _ in train[:8]
    ]
    constant_accuracy = max(
        compute_lane_metrics([prediction] * len(test), test)["accuracy"]
        for prediction in constant_predictions
    )
    assert metrics["accuracy"] > max(0.75, constant_accuracy + 0.2)
    assert metrics["f1_50"] > 0.5


def test_survey_with_trained_model_measures_true_crack_length(tmp_path):
    examples = [generate_crack_example(seed) for seed in range(56)]
    params = CrackParams(
        model={"encoder": "resnet10t", "decoder_width": 16},
        prepare={"scale": 0.5},
        train=TRAIN | {"steps_per_epoch": 400, "crop_px": 64, "learning_rate": 0.004},
    )
    task, train, val = get_task("cracks"), examples[:40], examples[40:]
    model = train_model(tmp_path, task, params, train, val, mm_per_px=CRACK_MM_PER_PX)
    result, truth = survey_drive({"cracks": model}, 20, 1000, tmp_path / "survey")
    assert truth.steps_m.sum() > 50
    assert result.get_total("length_m") == pytest.approx(truth.steps_m.sum(), rel=0.1)
