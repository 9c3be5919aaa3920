"""The evaluate stage: assemble the bundle, score it, and complete its MLflow run."""

import math
from pathlib import Path
from typing import Any, cast

import pandas as pd

from roadeye.core.console import format_value, print_message
from roadeye.core.files import recreate_directory, write_file_atomically, write_json
from roadeye.core.metrics import Counts, sum_counts
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import encode_image, get_size
from roadeye.data.leakage import check_split_leakage
from roadeye.data.manifest import SPLITS, hash_frames, read_manifest
from roadeye.data.shards import Shard
from roadeye.data.splits import get_group_ids
from roadeye.inference.bundle import WEIGHTS_FILE, Bundle, assemble_bundle
from roadeye.inference.frame_measures import FrameMeasures
from roadeye.inference.margins import compute_visible_region
from roadeye.inference.model import Model, load_model
from roadeye.inference.quality import FrameStatistics, measure_frame, summarise_frames
from roadeye.reporting.plots import render_curves, render_plot
from roadeye.stages.held_out import HeldOutSplit, measure_latency_ms
from roadeye.stages.records import ExportRecord, TrainingRecord, read_calibration
from roadeye.tasks.base import Calibration, Task
from roadeye.tasks.cracks.params import CrackParams, Margins
from roadeye.tasks.params import TaskParams
from roadeye.tracking.runs import STAGE_TAG, open_evaluation_run
from roadeye.tracking.store import Store
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace

_MAX_MEASURED_FRAMES = 300
_MAX_EXAMPLE_IMAGES = 3  # Of the best test frames, and of the worst.


def run_stage(workspace: Workspace, task: Task, params: TaskParams) -> None:
    """Write `models/<task>` and `reports/<task>`, and log both to the training run."""
    store = Store(workspace)
    training = TrainingRecord.read_from(workspace.get_trained_directory(task.name))
    calibration = read_calibration(workspace.get_calibration_file(task.name), task)
    prepared_directory = workspace.get_prepared_directory(task.name)
    reports_directory = workspace.get_reports_directory(task.name)
    splits = {
        name: HeldOutSplit(workspace.get_raw_directory(task.name), Shard(prepared_directory / name))
        for name in SPLITS
    }
    check_split_leakage(splits["test"].shard.frames, "test", training.learned_from)
    model = _build_model(workspace, task, params, training, calibration, splits)
    train_split = splits.pop("train")
    bundle = model.bundle

    counts = {name: split.count_errors(model) for name, split in splits.items()}
    bundle.metrics = {name: task.compute_metrics(sum_counts(rows)) for name, rows in counts.items()}
    costs = _measure_costs(model.directory, splits["val"], training)
    write_json(reports_directory / "metrics.json", bundle.metrics | {"synthetic": bundle.synthetic})
    history_csv = pd.DataFrame(training.history).round(6).to_csv(index=False)
    write_file_atomically(reports_directory / "history.csv", history_csv)

    details_directory = recreate_directory(reports_directory / "details")
    groups = {name: get_group_ids(split.shard.frames) for name, split in splits.items()}
    write_json(details_directory / "frame_counts.json", counts | {"groups": groups})
    write_file_atomically(details_directory / "curves.png", render_curves(training.history))
    calibration_plot = render_plot(lambda axes: task.plot_calibration(axes, calibration))
    write_file_atomically(details_directory / "calibration.png", calibration_plot)
    summary = {
        "facts": costs | {"precision": bundle.precision, **bundle.thresholds},
        "frames": {
            name: len(split.shard) for name, split in {"train": train_split, **splits}.items()
        },
        "pictures": _write_example_images(model, splits["test"], counts["test"], details_directory),
    }
    write_json(details_directory / "summary.json", summary)

    tags: dict[str, Any] = {
        **{f"{name}_hash": hash_frames(split.shard.frames) for name, split in splits.items()},
        "data_hash": hash_frames(read_manifest(prepared_directory / "manifest.json")),
        "precision": bundle.precision,
        "synthetic": bundle.synthetic,
    }
    chosen = {name: value for name, value in calibration.thresholds if not isinstance(value, str)}
    with open_evaluation_run(
        store, task.name, training.run_id, training.history, workspace.root
    ) as run:
        # Set first, so that a rerun after a kill creates a new run instead of adding to this one.
        run.log_values(tags={STAGE_TAG: "evaluating"})
        run.log_values(
            params=params.model_dump(mode="json") | training.params,
            metrics=bundle.metrics | costs | {"chosen": chosen},
            tags=tags,
        )
        run.log_files(details_directory)
        run.log_files(reports_directory / "metrics.json")
        run.log_values(tags={STAGE_TAG: "evaluated"})
    bundle.run_id = run.id
    bundle.write_to(model.directory)
    test_metrics = bundle.metrics["test"]
    scores = ", ".join(f"{key} {format_value(test_metrics[key])}" for key in task.headline_metrics)
    print_message(f"Test{' (synthetic)' if bundle.synthetic else ''}: {scores}.")


def _build_model(
    workspace: Workspace,
    task: Task,
    params: TaskParams,
    training: TrainingRecord,
    calibration: Calibration,
    splits: dict[str, HeldOutSplit],
) -> Model:
    """Assemble `models/<task>` from the earlier stages' outputs, and open it as `predict` does."""
    exported_directory = workspace.get_exported_directory(task.name)
    bundle = Bundle(
        task=task.name,
        model=training.params["model"] | {"pretrained": None},
        preprocessing=training.preprocessing,
        precision=ExportRecord.read_from(exported_directory).precision,
        thresholds=calibration.thresholds.model_dump(),
        label=params.data.labels[0] if params.data.labels else task.default_label,
        mm_per_px=getattr(params, "mm_per_px", None),
        synthetic=read_config(workspace.params_file).demo is not None,
    )
    if task.name == "cracks":
        bundle.ignore_px = cast("CrackParams", params).data.ignore_px
        bundle.frame_statistics = _measure_training_frames(splits, bundle.ignore_px)
    files = [path for path in exported_directory.iterdir() if path.name != ExportRecord.file_name]
    files.append(workspace.get_trained_directory(task.name) / WEIGHTS_FILE)
    bundle_directory = workspace.get_bundle_directory(task.name)
    assemble_bundle(bundle_directory, bundle, files, training.learned_from)
    return load_model(bundle_directory, streaming=True)


def _measure_training_frames(splits: dict[str, HeldOutSplit], margins: Margins) -> FrameStatistics:
    """Measure an evenly spaced sample of the training frames, inside `margins`."""
    train_split = splits["train"]

    def measure_training_frame(index: int) -> FrameMeasures:
        grey = train_split.read_image(index, colour=False)
        road = grey[compute_visible_region(get_size(grey), margins, ratio=1)]
        return measure_frame(road if road.size else grey)

    frame_count = len(train_split.shard)
    indices = range(0, frame_count, math.ceil(frame_count / _MAX_MEASURED_FRAMES))
    # Every split's sizes, because the labels have the same margins in pixels at each size.
    frames = [frame for split in splits.values() for frame in split.shard.frames]
    sizes = [(frame.width, frame.height) for frame in frames]
    return summarise_frames(list(map_in_threads(measure_training_frame, indices)), sizes)


def _measure_costs(
    bundle_directory: Path, val_split: HeldOutSplit, training: TrainingRecord
) -> dict[str, float]:
    model = load_model(bundle_directory)  # Not streaming: one frame uses all cores.
    image = val_split.read_image(0, colour=model.task.colour)
    size_bytes = sum((bundle_directory / name).stat().st_size for name in model.files)
    return {
        "parameters": training.parameters,
        "size_mb": round(size_bytes / 1e6, 2),
        "latency_ms": measure_latency_ms(lambda: model.predict(image)),
        "train_seconds": round(sum(row["seconds"] for row in training.history)),
    }


def _write_example_images(
    model: Model, split: HeldOutSplit, counts: list[Counts], output_directory: Path
) -> dict[str, list[dict[str, Any]]]:
    """Draw the errors on the best and the worst frames, and return the files' descriptions."""
    scores = map(model.task.compute_frame_score, counts)
    ranked = sorted((score, index) for index, score in enumerate(scores) if score is not None)
    count = min(_MAX_EXAMPLE_IMAGES, (len(ranked) + 1) // 2)
    selections = {"best": ranked[count:][::-1][:count], "worst": ranked[:count]}
    descriptions: dict[str, list[dict[str, Any]]] = {kind: [] for kind in selections}
    for kind, selection in selections.items():
        for rank, (score, index) in enumerate(selection, 1):
            file_name = f"{kind}-{rank}.jpg"
            content = encode_image(split.draw_errors(model, index), ".jpg")
            write_file_atomically(output_directory / file_name, content)
            image_name = split.shard.frames[index].image
            descriptions[kind].append({"file": file_name, "image": image_name, "merit": score})
    return descriptions
