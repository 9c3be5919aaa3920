"""The demo stage: generate the data that the other stages read."""

from pathlib import Path

from roadeye.core.console import print_message
from roadeye.core.errors import FileError, RoadeyeError
from roadeye.core.files import read_json, write_json
from roadeye.data.formats.directories import list_files
from roadeye.demo.datasets import list_crack_files, list_lane_files, write_crack_set, write_lane_set
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace

_MANIFEST_FILE = ".generated.json"


def run_stage(workspace: Workspace, config: WorkspaceConfig) -> None:
    """Replace the generated frames and labels in both tasks' raw data directories."""
    demo = config.demo
    if demo is None:
        raise RoadeyeError(
            "`demo` is null in params.yaml, so this workspace has no generated data. "
            "Create a demo workspace with `roadeye init demo`."
        )
    crack_directory = workspace.get_raw_directory("cracks")
    lane_directory = workspace.get_raw_directory("lanes")
    _reset_directory(crack_directory, list_crack_files(demo.crack_frames))
    _reset_directory(lane_directory, list_lane_files(demo.lane_frames))
    write_crack_set(crack_directory, demo.crack_frames, demo.seed)
    write_lane_set(lane_directory, demo.lane_frames, demo.seed)
    print_message(f"Generated {demo.crack_frames} crack frames and {demo.lane_frames} lane frames.")


def _reset_directory(directory: Path, new_names: list[str]) -> None:
    """Delete the previously generated files, and record `new_names` in the manifest.

    Raise `FileError`, and delete nothing, if a file is not in the previous manifest.
    """
    manifest_path = directory / _MANIFEST_FILE
    generated_names = read_json(manifest_path) if manifest_path.exists() else []
    existing_names = list_files(directory) if directory.exists() else []
    if user_names := set(existing_names) - set(generated_names):
        remedy = "Move your data out, and give it its own workspace with `roadeye init`"
        raise FileError(directory / min(user_names), "not one of the demo's files", remedy)
    for name in existing_names:
        (directory / name).unlink()
    write_json(manifest_path, new_names)
