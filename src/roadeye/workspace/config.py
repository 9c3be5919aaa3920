"""The schema of params.yaml, and its reader."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.core.params import Params, merge_mappings, validate_params
from roadeye.data.formats.text import parse_yaml, read_text
from roadeye.tasks.cracks.params import CrackParams
from roadeye.tasks.lanes.params import LaneParams
from roadeye.tasks.params import TaskParams


def _check_unique(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a model is listed twice")
    return names


class DemoParams(Params):
    seed: NonNegativeInt = 0
    """Seeds the generated road."""
    crack_frames: Annotated[int, Field(ge=6)] = 140
    """Downward frames with labelme files."""
    lane_frames: Annotated[int, Field(ge=6)] = 160
    """Forward frames with TuSimple labels."""
    drive_frames: Annotated[int, Field(ge=1, le=100)] = 30
    """Frames of the drive that the demo surveys."""


class WorkspaceConfig(Params):
    models: Annotated[
        list[Literal["cracks", "lanes"]], Field(min_length=1), AfterValidator(_check_unique)
    ] = ["cracks", "lanes"]
    """The models that `dvc repro` builds."""
    demo: DemoParams | None = None
    """The generated demo road; null when data/raw holds your own data."""
    cracks: CrackParams = CrackParams()
    lanes: LaneParams = LaneParams()

    def get_task_params(self, task: str) -> TaskParams:
        """Return the section of `task`. Raise `RoadeyeError` unless `models` lists it."""
        if task not in self.models:
            raise RoadeyeError(f"params.yaml: {task} is not under `models`. Add it there first.")
        return getattr(self, task)

    def apply_overrides(self, overlay: dict[str, Any], source: object) -> WorkspaceConfig:
        """Return a validated copy with the nested values of `overlay`. Errors name `source`."""
        return validate_params(
            WorkspaceConfig, merge_mappings(self.model_dump(mode="json"), overlay), source
        )


def read_config(path: Path) -> WorkspaceConfig:
    """Read and validate params.yaml. Missing keys take their defaults."""
    values = parse_yaml(read_text(path), path)
    if not isinstance(values, dict):
        raise FileError(path, "not a mapping of keys to values", "Restore it from git")
    return WorkspaceConfig().apply_overrides(values, path)
