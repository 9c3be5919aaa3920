"""The validate stage: stop before training on faulty data."""

from pathlib import Path

from roadeye.core.console import print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import recreate_directory, write_json
from roadeye.data.expectations import check_manifest
from roadeye.data.manifest import read_manifest
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.workspace.layout import Workspace, require_stage_output


def run_stage(workspace: Workspace, task: Task, params: TaskParams) -> None:
    """Check the manifest, and write the file that the train stage depends on if it passes."""
    workspace.get_validated_file(task.name).unlink(missing_ok=True)
    docs_directory = workspace.get_reports_directory(task.name) / "validation"
    checks = validate_dataset(workspace.get_prepared_directory(task.name), docs_directory)
    write_json(workspace.get_validated_file(task.name), {"passed": checks})
    print_message(f"The data passed all {len(checks)} checks.")


def validate_dataset(prepared_directory: Path, docs_directory: Path) -> list[str]:
    """Return the description of every check, or raise `RoadeyeError` naming the faulty files."""
    frames = read_manifest(require_stage_output(prepared_directory / "manifest.json"))
    result = check_manifest(frames, recreate_directory(docs_directory))
    if result.failures:
        lines = ["The data failed validation.", *result.failures]
        raise RoadeyeError("\n".join([*lines, f"Details: {docs_directory / 'index.html'}"]))
    return result.checks
