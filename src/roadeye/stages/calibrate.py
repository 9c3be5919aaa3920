"""The calibrate stage: choose thresholds on the validation frames, with the exported engine."""

from roadeye.core.console import print_message
from roadeye.data.shards import Shard
from roadeye.engines.openvino_engine import OpenVinoEngine
from roadeye.stages.records import ExportRecord, read_preprocessing, write_calibration
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.workspace.layout import Workspace


def run_stage(workspace: Workspace, task: Task, params: TaskParams) -> None:
    """Write `build/<task>/calibration.json`."""
    exported_directory = workspace.get_exported_directory(task.name)
    prepared_directory = workspace.get_prepared_directory(task.name)
    calibration = task.calibrate_thresholds(
        OpenVinoEngine(exported_directory, ExportRecord.read_from(exported_directory).precision),
        Shard(prepared_directory / "val"),
        read_preprocessing(prepared_directory, task),
        params,
    )
    write_calibration(workspace.get_calibration_file(task.name), calibration)
    chosen = ", ".join(f"{name} {value}" for name, value in calibration.thresholds)
    print_message(f"Chose {chosen}.")
