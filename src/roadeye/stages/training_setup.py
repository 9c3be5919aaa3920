"""The setup of a training run, shared by the train stage, cross-validation and tuning."""

from functools import partial
from pathlib import Path

import torch

from roadeye.core.files import compute_hash
from roadeye.core.fingerprints import hash_code
from roadeye.data.folds import Fold, load_default_fold
from roadeye.data.leakage import check_split_leakage
from roadeye.stages.records import read_preprocessing
from roadeye.stages.warm_start import load_warm_start
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.training.components import TrainingComponents
from roadeye.training.encoders import freeze_stages, get_encoder
from roadeye.training.pretrained import load_pretrained
from roadeye.training.trainer import EpochMetrics

TRAINING_SECTIONS = ("prepare", "model", "train")
"""The sections of a task's parameters that affect training."""
PLACEMENT_KEYS = ("train.device", "train.processes", "train.nodes", "train.address")
"""The keys that select where training runs. They change its result only by rounding."""


def build_training_components(
    task: Task, params: TaskParams, prepared_directory: Path, home: Path, fold: Fold | None = None
) -> TrainingComponents:
    """Build the seeded and initialised network, with its objective, data and validation.

    `fold` defaults to the train and val splits. Relative weight paths are resolved against `home`.
    """
    preprocessing = read_preprocessing(prepared_directory, task)
    train_shard, val_shard = fold or load_default_fold(prepared_directory)
    torch.manual_seed(params.train.seed)
    network = task.build_network(params.model, preprocessing)
    if warm_start := load_warm_start(params.train.start_from, home):
        check_split_leakage(val_shard.frames, "val", warm_start.learned)
        warm_start.check_settings(task, params.model, preprocessing)
        warm_start.load_into(network)
    else:
        load_pretrained(network, params.model, home)
    if (warm_start or params.model.pretrained) and (encoder := get_encoder(network)):
        freeze_stages(encoder, params.train.frozen_stages)
    return TrainingComponents(
        network,
        task.build_objective(network, params),
        task.build_dataset(train_shard, preprocessing, params),
        partial(task.score_network, shard=val_shard, preprocessing=preprocessing),
    )


def format_epoch(row: EpochMetrics, params: TaskParams) -> str:
    """Return the progress line for one epoch."""
    return (
        f"Epoch {row['epoch']}/{params.train.epochs}: loss {row['loss']:.3f}, "
        f"validation score {row['val_score']:.3f} ({row['seconds']:.0f} s)"
    )


def compute_training_fingerprint(task: Task, prepared_directory: Path) -> str:
    """Return a hash of the train and val frames, their labels, and the training code."""
    frames = [frame for shard in load_default_fold(prepared_directory) for frame in shard.frames]
    code_hash = hash_code(build_training_components, "roadeye.training.trainer", task=task.name)
    return compute_hash([[(f.image_hash, f.label_hash, f.split) for f in frames], code_hash])
