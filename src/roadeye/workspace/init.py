"""`roadeye init`: create a workspace under git and DVC."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from roadeye.core.console import print_message
from roadeye.core.errors import FileError, RoadeyeError
from roadeye.core.files import recreate_directory, write_file_atomically
from roadeye.core.params import unflatten_mapping
from roadeye.data.samples import find_samples
from roadeye.tasks.registry import get_task
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.labels import discover_labels
from roadeye.workspace.layout import Workspace
from roadeye.workspace.params_file import format_params, read_preset
from roadeye.workspace.raw_files import copy_data_set
from roadeye.workspace.template_files import find_template
from roadeye.workspace.version_control import commit_paths, run_dvc, run_git
from roadeye.workspace.yaml_editing import read_yaml_document, write_yaml_document

_STAGING_NAME = ".roadeye-init"


def init_workspace(
    directory: Path,
    data: Mapping[str, Path],
    preset: str = "quick",
    overrides: Mapping[str, Any] | None = None,
    *,
    link: bool = False,
) -> None:
    """Create a workspace in `directory`, which must be new or empty.

    `data` maps task names to data set directories; an empty mapping selects the demo. `overrides`
    has dotted keys. With `link`, DVC's cache gets no second copy of the data. After a failure or a
    kill, `directory` holds no workspace and the call can be repeated.
    """
    if directory.exists() and not _is_empty_directory(directory):
        raise FileError(directory, "already holds files", "Choose a new or empty directory")
    for source in data.values():
        if directory.resolve().is_relative_to(source.resolve()):
            raise FileError(directory, f"inside the data set {source}", "Choose another directory")
    if not shutil.which("git"):
        raise RoadeyeError("git is not installed, and a workspace needs it. Install git.")
    config = _build_config(data, preset, overrides or {})
    with _stage_directory(directory.resolve()) as root:
        _write_workspace(Workspace(root), data, config, cache_data=not link)


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and all(entry.name == _STAGING_NAME for entry in path.iterdir())


@contextmanager
def _stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden directory, and move its entries into `directory` if the block succeeds."""
    existed, staging = directory.exists(), directory / _STAGING_NAME
    try:
        lock = FileLock(staging / "lock").acquire(blocking=False)
    except Timeout:
        raise FileError(directory, "another `roadeye init` is writing here", "Wait") from None
    with lock:
        try:
            root = recreate_directory(staging / "workspace")
            yield root
            # params.yaml goes last, because it is what makes a directory a workspace.
            for entry in sorted(root.iterdir(), key=lambda path: path.name == "params.yaml"):
                entry.rename(directory / entry.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if not existed:
                with suppress(OSError):  # Not empty: the block succeeded.
                    directory.rmdir()


def _build_config(
    data: Mapping[str, Path], preset: str, overrides: Mapping[str, Any]
) -> WorkspaceConfig:
    config = WorkspaceConfig().apply_overrides(read_preset(preset), preset)
    config = config.apply_overrides({"models": list(data)} if data else read_preset("demo"), "demo")
    config = config.apply_overrides(unflatten_mapping(overrides), "--set")
    if data and (config.demo or not set(config.models) <= set(data)):
        raise RoadeyeError("--set: `models` and `demo` follow from --cracks and --lanes.")
    for name in config.models if data else []:
        task, source = get_task(name), data[name]
        samples = find_samples(source, task.label_formats)
        data_params = discover_labels(task, source, samples, config.get_task_params(name).data)
        config = config.apply_overrides({name: {"data": data_params.model_dump()}}, source)
        label_list = f", labelled {', '.join(data_params.labels)}" if data_params.labels else ""
        print_message(f"{task.title}: {len(samples)} frames{label_list}.")
    return config


def _write_workspace(
    workspace: Workspace, data: Mapping[str, Path], config: WorkspaceConfig, *, cache_data: bool
) -> None:
    root = workspace.root
    for name, source in data.items():
        copy_data_set(source, workspace.get_raw_directory(name))
    write_file_atomically(workspace.params_file, format_params(config))
    _write_pipeline(workspace, include_demo=not data)
    for name in (".gitignore", ".dvcignore", "tune.yaml"):
        shutil.copyfile(find_template(name), root / name)
    for name in config.models:  # Tracked from the start, so that `dvc exp` copies include it.
        write_file_atomically(workspace.get_ledger_file(name), "")
    run_git(root, "init", "--quiet")
    run_dvc(root, "init")
    shutil.copyfile(find_template(".dvc/config"), root / ".dvc/config")
    if data and cache_data:
        run_dvc(root, "add", *(f"data/raw/{name}" for name in data))
    commit_paths(root, "Create a roadeye workspace", ".")


def _write_pipeline(workspace: Workspace, *, include_demo: bool) -> None:
    document = read_yaml_document(find_template("dvc.yaml"))
    if not include_demo:
        del document["stages"]["demo"], document["stages"]["demo_survey"]
        document["stages"]["report"]["deps"].remove("reports/survey")
    write_yaml_document(workspace.pipeline_file, document)
