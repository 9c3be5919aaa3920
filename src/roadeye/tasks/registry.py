"""The tasks by name."""

from typing import Any

from roadeye.core.errors import RoadeyeError
from roadeye.tasks.base import Task
from roadeye.tasks.cracks.task import CrackTask
from roadeye.tasks.lanes.task import LaneTask

TASKS: dict[str, Task[Any, Any, Any, Any, Any]] = {"cracks": CrackTask(), "lanes": LaneTask()}


def get_task(name: str) -> Task:
    """Return the task called `name`, or raise `RoadeyeError`."""
    if name not in TASKS:
        raise RoadeyeError(f"Unknown task {name!r}. Use {' or '.join(TASKS)}.")
    return TASKS[name]
