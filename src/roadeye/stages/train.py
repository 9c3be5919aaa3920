"""The train stage."""

from functools import partial
from typing import Any

from safetensors.torch import save

from roadeye.core.console import print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import compute_hash, recreate_directory, write_file_atomically
from roadeye.core.params import flatten_mapping
from roadeye.data.folds import load_default_fold
from roadeye.data.leakage import merge_seen_frames
from roadeye.inference.bundle import WEIGHTS_FILE
from roadeye.stages.records import TrainingRecord, read_preprocessing
from roadeye.stages.training_setup import (
    PLACEMENT_KEYS,
    TRAINING_SECTIONS,
    build_training_components,
    compute_training_fingerprint,
    format_epoch,
)
from roadeye.stages.warm_start import load_warm_start
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.tracking.provenance import DVC_EXPERIMENT_TAG, UNCOMMITTED_TAG, get_provenance_tags
from roadeye.tracking.runs import STAGE_TAG, start_run
from roadeye.tracking.store import Store
from roadeye.training.checkpoints import Checkpoint
from roadeye.training.components import TrainingComponents
from roadeye.training.distributed import broadcast_result, get_rank
from roadeye.training.trainer import EpochMetrics, train_network
from roadeye.workspace.layout import Workspace, require_stage_output


def run_stage(workspace: Workspace, task: Task, params: TaskParams, node: int = 0) -> None:
    """Train, and write `build/<task>/trained`. A `node` above 0 only contributes gradients."""
    require_stage_output(workspace.get_validated_file(task.name))
    node_count = params.train.nodes
    if node >= node_count:
        raise RoadeyeError(
            f"--node {node} is out of range for train.nodes={node_count}. "
            f"Give a number from 0 to {node_count - 1}."
        )
    if node_count * params.train.processes == 1:
        return _train_rank(workspace, task, params)
    from roadeye.training.launch import launch_processes

    if node_count > 1:
        print_message(f"Node {node} of {node_count}: rendezvous at {params.train.address}.")
    launch_processes(partial(_train_rank, workspace, task, params), params.train, node)


def _train_rank(workspace: Workspace, task: Task, params: TaskParams) -> None:
    prepared_directory = workspace.get_prepared_directory(task.name)
    components = build_training_components(task, params, prepared_directory, workspace.home)
    values = flatten_mapping(_dump_training_params(params))
    fingerprint = compute_training_fingerprint(task, prepared_directory)
    if broadcast_result(lambda: (values, fingerprint)) != (values, fingerprint):
        raise RoadeyeError(
            "This node's parameters, data or roadeye differ from node 0's. Bring it up to date, "
            "and run `dvc repro validate` on it."
        )
    if get_rank() > 0:
        train_network(components, params.train, lambda _: None)
        return
    state = {name: value.contiguous() for name, value in components.network.state_dict().items()}
    checkpoint_inputs = [
        {key: value for key, value in values.items() if key not in PLACEMENT_KEYS},
        fingerprint,
        compute_hash(save(state)),
    ]
    checkpoint = Checkpoint(workspace.scratch / "checkpoints", compute_hash(checkpoint_inputs))
    _train_and_record(workspace, task, params, components, checkpoint)
    checkpoint.delete_file()


def _train_and_record(
    workspace: Workspace,
    task: Task,
    params: TaskParams,
    components: TrainingComponents,
    checkpoint: Checkpoint,
) -> None:
    prepared_directory = workspace.get_prepared_directory(task.name)
    training_params = _dump_training_params(params)
    warm_start = load_warm_start(params.train.start_from, workspace.home)
    tags = {STAGE_TAG: "training", **get_provenance_tags(workspace, task.name)}
    if warm_start:
        tags["started_from_run"] = str(warm_start.bundle.run_id)
    if uncommitted := tags.get(UNCOMMITTED_TAG):
        print_message(f"Training from uncommitted {uncommitted}; the run is tagged accordingly.")
    with start_run(Store(workspace), task.name, tags, tags.get(DVC_EXPERIMENT_TAG)) as run:
        run.log_values(params=training_params)

        def report_epoch(row: EpochMetrics) -> None:
            print_message(format_epoch(row, params))
            run.try_log_epoch(row)

        result = train_network(components, params.train, report_epoch, checkpoint)
        output_directory = recreate_directory(workspace.get_trained_directory(task.name))
        write_file_atomically(output_directory / WEIGHTS_FILE, save(result.weights))
        frames = [f for shard in load_default_fold(prepared_directory) for f in shard.frames]
        TrainingRecord(
            run_id=run.id if run.has_all_epochs else None,
            params=training_params,
            preprocessing=read_preprocessing(prepared_directory, task).model_dump(),
            learned_from=merge_seen_frames(frames, warm_start.learned if warm_start else {}),
            parameters=sum(weight.numel() for weight in components.network.parameters()),
            history=result.history,
        ).write_to(output_directory)


def _dump_training_params(params: TaskParams) -> dict[str, Any]:
    return params.model_dump(mode="json", include=set(TRAINING_SECTIONS))
