"""The JSON records that one stage writes and later stages read."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from roadeye.core.files import read_json, write_json
from roadeye.data.formats.records import parse_record
from roadeye.engines.params import Precision
from roadeye.tasks.base import Calibration, Task
from roadeye.tasks.params import Preprocessing
from roadeye.workspace.layout import require_stage_output

_PREPROCESSING_FILE = "preprocessing.json"


class _Record(BaseModel, frozen=True, defer_build=True):
    file_name: ClassVar[str]

    @classmethod
    def read_from(cls, directory: Path) -> Self:
        """Read and validate the record in a stage's output `directory`."""
        path = require_stage_output(directory / cls.file_name)
        return parse_record(cls, read_json(path), path)

    def write_to(self, directory: Path) -> None:
        """Write the record into a stage's output `directory`."""
        write_json(directory / self.file_name, self.model_dump())


class TrainingRecord(_Record, frozen=True):
    file_name = "training.json"

    run_id: str | None
    """The MLflow run; None if the store failed during training."""
    params: dict[str, dict[str, Any]]
    """The `prepare`, `model` and `train` sections that were used."""
    preprocessing: dict[str, Any]
    learned_from: dict[str, str]
    """The split of each training and validation frame, by the frame's hash."""
    parameters: int
    """The network's parameter count."""
    history: list[dict[str, int | float]]


class ExportRecord(_Record, frozen=True):
    file_name = "engine.json"

    precision: Precision
    val_scores: dict[str, float]
    """The validation score of each precision that was tried."""


def write_preprocessing(prepared_directory: Path, preprocessing: Preprocessing) -> None:
    """Store the fitted preprocessing beside the shards."""
    write_json(prepared_directory / _PREPROCESSING_FILE, preprocessing.model_dump())


def read_preprocessing(prepared_directory: Path, task: Task) -> Preprocessing:
    """Read the result of `write_preprocessing`."""
    path = require_stage_output(prepared_directory / _PREPROCESSING_FILE)
    return parse_record(task.preprocessing_type, read_json(path), path)


def write_calibration(path: Path, calibration: Calibration) -> None:
    """Store the chosen thresholds, and the data of their plot."""
    thresholds = calibration.thresholds.model_dump()
    write_json(path, {"thresholds": thresholds, "evidence": calibration.plot_data})


def read_calibration(path: Path, task: Task) -> Calibration:
    """Read the result of `write_calibration`."""
    content = read_json(require_stage_output(path))
    thresholds = parse_record(task.thresholds_type, content["thresholds"], path)
    return Calibration(thresholds, content["evidence"])
