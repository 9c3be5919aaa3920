"""The paths in a workspace. dvc.yaml names the same paths."""

import os
from dataclasses import dataclass
from pathlib import Path

from roadeye.core.errors import FileError, RoadeyeError

LEGACY_CODE_LINK = ".roadeye/code"
"""The symbolic link through which the stages of release 0.1 depended on the installed code."""


@dataclass(frozen=True)
class Workspace:
    """The directory `root`, which holds params.yaml. The `task` parameters are task names."""

    root: Path

    @classmethod
    def find_current(cls) -> Workspace:
        """Return the nearest workspace at or above the current directory."""
        for directory in (Path.cwd(), *Path.cwd().parents):
            if (directory / "params.yaml").is_file():
                return cls(directory)
        raise RoadeyeError(
            "No params.yaml here or above. Change to a workspace, or run `roadeye init`."
        )

    @property
    def home(self) -> Path:
        """`root`, or the original workspace if `root` is a temporary copy of `dvc exp run`."""
        original = Path(os.environ.get("DVC_ROOT", self.root)).resolve()
        return original if self.root.resolve().is_relative_to(original / ".dvc") else self.root

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def pipeline_file(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def has_legacy_link(self) -> bool:
        return (self.root / LEGACY_CODE_LINK).is_symlink()

    @property
    def scratch(self) -> Path:
        """Locks, checkpoints and caches: safe to delete while nothing runs."""
        return self.home / ".roadeye"

    @property
    def fingerprints_directory(self) -> Path:
        return self.root / "build" / "fingerprints"

    @property
    def index_page(self) -> Path:
        return self.root / "reports" / "index.html"

    @property
    def demo_survey(self) -> Path:
        return self.root / "reports" / "survey"

    def get_raw_directory(self, task: str) -> Path:
        """Return the path of the labelled frames, as the user supplied them."""
        return self.root / "data" / "raw" / task

    def get_ledger_file(self, task: str) -> Path:
        """Return the path of the record of each frame's split."""
        return self.root / "data" / "splits" / f"{task}.jsonl"

    def get_prepared_directory(self, task: str) -> Path:
        """Return the path of the manifest and the shards."""
        return self.root / "data" / "prepared" / task

    def get_validated_file(self, task: str) -> Path:
        """Return the path of the validate stage's output."""
        return self.root / "build" / task / "validated.json"

    def get_trained_directory(self, task: str) -> Path:
        """Return the path of the weights and the training record."""
        return self.root / "build" / task / "trained"

    def get_exported_directory(self, task: str) -> Path:
        """Return the path of the ONNX and OpenVINO graphs."""
        return self.root / "build" / task / "exported"

    def get_calibration_file(self, task: str) -> Path:
        """Return the path of the chosen thresholds."""
        return self.root / "build" / task / "calibration.json"

    def get_bundle_directory(self, task: str) -> Path:
        """Return the path of the bundle."""
        return self.root / "models" / task

    def get_reports_directory(self, task: str) -> Path:
        """Return the path of the metrics and the plots."""
        return self.root / "reports" / task


def require_stage_output(path: Path) -> Path:
    """Return `path`, or raise `FileError` if no earlier stage has written it."""
    if not path.exists():
        raise FileError(path, "missing output of an earlier stage", "Run `dvc repro`")
    return path
