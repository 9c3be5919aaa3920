"""`train.start_from`: the bundle whose weights a retraining begins with."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from roadeye.core.errors import RoadeyeError, format_bullet_list
from roadeye.inference.bundle import WEIGHTS_FILE, Bundle, read_bundle, read_seen_frames
from roadeye.tasks.base import Task
from roadeye.tasks.params import Preprocessing
from roadeye.tracking.model_uris import resolve_bundle_directory
from roadeye.training.params import EncoderParams

# The weights replace `pretrained`, and `prepare` refits the others whenever labels are added.
_ADJUSTABLE_KEYS = {
    "model.pretrained",
    "prepare.horizon_cut",
    "prepare.bonnet_cut",
    "prepare.max_lanes",
}


def get_fixed_keys(task: Task) -> set[str]:
    """Return the dotted keys of the task's parameters that must equal the starting bundle's."""
    model_keys = {f"model.{name}" for name in task.model_type.model_fields}
    prepare_keys = {f"prepare.{name}" for name in task.preprocessing_type.model_fields}
    return (model_keys | prepare_keys) - _ADJUSTABLE_KEYS


@dataclass(frozen=True)
class WarmStart:
    """The bundle in `directory`, which `train.start_from` calls `name`."""

    name: str
    directory: Path
    bundle: Bundle
    learned: dict[str, str]
    """The record of the frames that it has seen; see `roadeye.data.leakage`."""

    def check_settings(
        self, task: Task, model: EncoderParams, preprocessing: Preprocessing
    ) -> None:
        """Raise `RoadeyeError`, naming each key of `get_fixed_keys` that the bundle differs in."""
        if self.bundle.task != task.name:
            raise RoadeyeError(
                f"train.start_from: {self.name} is a {self.bundle.task} model. Give a {task.name} "
                "model, or set train.start_from to null."
            )
        actual = _flatten_settings(model, preprocessing)
        expected = _flatten_settings(
            task.model_type.model_validate(self.bundle.model),
            task.preprocessing_type.model_validate(self.bundle.preprocessing),
        )
        differences = [
            f"{task.name}.{key} is {actual[key]}, and the model has {expected[key]}"
            for key in sorted(get_fixed_keys(task))
            if actual[key] != expected[key]
        ]
        if differences:
            raise RoadeyeError(
                f"train.start_from: {self.name} was trained with other settings:\n"
                f"{format_bullet_list(differences)}\n"
                "Set the model's values in params.yaml, or set train.start_from to null."
            )

    def load_into(self, network: nn.Module) -> None:
        """Replace every weight of `network` by the bundle's."""
        try:
            network.load_state_dict(load_file(self.directory / WEIGHTS_FILE))
        except RuntimeError:
            raise RoadeyeError(
                f"train.start_from: the weights of {self.name} do not match the network's "
                "parameters. Give another model, or set train.start_from to null."
            ) from None


def _flatten_settings(model: EncoderParams, preprocessing: Preprocessing) -> dict[str, str]:
    """Return each value in JSON, which is also valid in params.yaml, by its dotted key."""
    return {
        f"{section}.{name}": json.dumps(value)
        for section, settings in [("model", model), ("prepare", preprocessing)]
        for name, value in settings.model_dump(mode="json").items()
    }


@cache  # An alias may move, and one process must see one model.
def load_warm_start(name: str | None, home: Path) -> WarmStart | None:
    """Open the registry name, or the directory relative to `home`. Return None if `name` is."""
    if name is None:
        return None
    directory = resolve_bundle_directory(name, home)
    if directory.resolve().is_relative_to(home.resolve() / "models"):
        raise RoadeyeError(
            f"train.start_from: this run would overwrite {name}, and so could not be repeated. "
            "Promote it and give its registry name, or copy it out of models/."
        )
    bundle = read_bundle(directory)
    bundle.check_files(directory, [WEIGHTS_FILE])
    return WarmStart(name, directory, bundle, read_seen_frames(directory, bundle))
