"""Running a stage in the current workspace, under a lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from roadeye.core.console import print_message, print_warning
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.tasks.registry import get_task
from roadeye.workspace.config import WorkspaceConfig, read_config
from roadeye.workspace.layout import Workspace


def open_workspace() -> tuple[Workspace, WorkspaceConfig]:
    """Return the workspace that contains the current directory, and its `params.yaml`."""
    workspace = Workspace.find_current()
    if workspace.has_legacy_link:  # Not an error: DVC has already removed this stage's outputs.
        print_warning("An earlier release made this workspace. Run `roadeye upgrade` in it.")
    return workspace, read_config(workspace.params_file)


def run_task_stage(stage: Callable[[Workspace, Task, TaskParams], object], task_name: str) -> None:
    """Run `stage` for one task. Its stages share a lock."""
    workspace, config = open_workspace()
    params = config.get_task_params(task_name)
    with _hold_lock(workspace, task_name):
        stage(workspace, get_task(task_name), params)


def run_workspace_stage(stage: Callable[[Workspace, WorkspaceConfig], None], name: str) -> None:
    """Run `stage`, which covers all tasks, under the lock called `name`."""
    workspace, config = open_workspace()
    with _hold_lock(workspace, name):
        stage(workspace, config)


@contextmanager
def _hold_lock(workspace: Workspace, name: str) -> Iterator[None]:
    """A stage's process outlives a killed `dvc`, and two must never write the same outputs."""
    lock = FileLock(workspace.root / ".roadeye" / f"{name}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print_message(f"Waiting for another roadeye process that holds {lock.lock_file}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
