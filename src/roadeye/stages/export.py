"""The export stage: write the network in the fastest precision that keeps its validation score."""

from collections.abc import Callable
from itertools import dropwhile
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from roadeye.core.console import print_message
from roadeye.core.files import recreate_directory
from roadeye.data.shards import Shard
from roadeye.engines.base import Engine
from roadeye.engines.openvino_engine import INT8_FILES, OpenVinoEngine, supports_bf16
from roadeye.engines.params import ExportParams, Precision
from roadeye.inference.bundle import WEIGHTS_FILE
from roadeye.inference.export import get_stem_patterns, write_int8, write_onnx
from roadeye.stages.records import ExportRecord, TrainingRecord
from roadeye.tasks.base import Task
from roadeye.tasks.params import Preprocessing, TaskParams
from roadeye.training.components import Network
from roadeye.workspace.layout import Workspace

_PRECISION_FALLBACK_ORDER: list[tuple[str, Precision]] = [
    ("int8", "int8"),
    ("int8 with a float stem", "int8"),
    ("bf16", "bf16"),
    ("fp32", "fp32"),
]


def run_stage(workspace: Workspace, task: Task, params: TaskParams) -> None:
    """Write `build/<task>/exported`."""
    trained_directory = workspace.get_trained_directory(task.name)
    prepared_directory = workspace.get_prepared_directory(task.name)
    training = TrainingRecord.read_from(trained_directory)
    preprocessing = task.preprocessing_type.model_validate(training.preprocessing)
    model_params = task.model_type.model_validate(training.params["model"])
    network = task.build_network(model_params, preprocessing)
    network.load_state_dict(load_file(trained_directory / WEIGHTS_FILE))
    examples = _sample_examples(task, Shard(prepared_directory / "train"), preprocessing, params)
    val_shard = Shard(prepared_directory / "val")
    export_network(
        network,
        examples,
        lambda engine: task.score_network(engine, val_shard, preprocessing)["score"],
        params.export,
        recreate_directory(workspace.get_exported_directory(task.name)),
    )


def export_network(
    network: Network,
    examples: list[np.ndarray],
    compute_score: Callable[[Engine], float],
    params: ExportParams,
    output_directory: Path,
) -> ExportRecord:
    """Export in the first precision, from `params.precision` on, that keeps the fp32 score."""
    write_onnx(network, examples[0], output_directory)
    scores = {"fp32": compute_score(OpenVinoEngine(output_directory, "fp32"))}
    candidates = dropwhile(lambda pair: pair[1] != params.precision, _PRECISION_FALLBACK_ORDER)
    for name, precision in candidates:
        if precision == "int8":
            stem_patterns = [] if name == "int8" else get_stem_patterns(network)
            write_int8(output_directory, examples, [*network.float_patterns, *stem_patterns])
        if precision == "int8" or (precision == "bf16" and supports_bf16()):
            scores[name] = compute_score(OpenVinoEngine(output_directory, precision))
        if scores.get(name, -np.inf) >= scores["fp32"] - params.max_score_drop:
            break
    if precision != "int8":
        for file_name in INT8_FILES:
            (output_directory / file_name).unlink(missing_ok=True)
    record = ExportRecord(precision=precision, val_scores=scores)
    record.write_to(output_directory)
    summary = ", ".join(f"{candidate} {score:.4f}" for candidate, score in scores.items())
    print_message(f"Exported in {name}. Validation scores: {summary}.")
    return record


def _sample_examples(
    task: Task, shard: Shard, preprocessing: Preprocessing, params: TaskParams
) -> list[np.ndarray]:
    """Return up to `export.calibration_examples` network inputs, without augmentation."""
    train_params = params.train.model_copy(update={"augment": False})
    dataset = task.build_dataset(
        shard, preprocessing, params.model_copy(update={"train": train_params})
    )
    rng = np.random.default_rng(0)
    indices = rng.permutation(max(len(dataset), 8))[: params.export.calibration_examples]
    return [dataset.load_example(int(index) % len(dataset), rng)["pixels"] for index in indices]
