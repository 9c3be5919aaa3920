"""Discovering the class names in a data set's label files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from roadeye.core.console import print_message
from roadeye.core.errors import FileError
from roadeye.core.parallel import map_in_threads
from roadeye.data.labels import assign_label_roles, exclude_labels, has_colour_labels
from roadeye.data.params import DataParams
from roadeye.data.samples import Sample
from roadeye.tasks.base import Task


def discover_labels(task: Task, root: Path, samples: list[Sample], data: DataParams) -> DataParams:
    """Return `data` with a role for every class name in the label files of `samples`."""

    def read_names(sample: Sample) -> list[str]:
        with suppress(FileError):  # The validate stage reports it, with the other faults.
            return task.read_label_names(root, sample) if sample.label else []
        return []

    if has_colour_labels(data):
        samples = [replace(sample, palette_by_colour=True) for sample in samples]
    names_by_file = list(map_in_threads(read_names, samples))
    resolved_data = assign_label_roles(names_by_file, data, task.choose_default_labels, root)
    for name in exclude_labels(resolved_data.ignore_labels, data.ignore_labels):
        print_message(
            f"Pixels with the mask value {name} are ignored. If they are background, move "
            f"{name} from {task.name}.data.ignore_labels to other_labels in params.yaml."
        )
    return resolved_data
