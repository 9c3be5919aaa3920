"""Prepared data for trials and folds, separate from the pipeline's outputs."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from roadeye.core.errors import FileError
from roadeye.core.files import compute_hash, hash_file, recreate_directory
from roadeye.core.fingerprints import hash_code
from roadeye.data.formats.directories import list_files
from roadeye.data.ledger import Ledger
from roadeye.stages.prepare import prepare_dataset
from roadeye.stages.validate import validate_dataset
from roadeye.tasks.base import Task
from roadeye.tasks.params import TaskParams
from roadeye.workspace.layout import Workspace, require_stage_output

_USAGE_LOCK_FILE = "in-use.lock"


@dataclass(frozen=True)
class TrialData:
    """One version of a task's data, with a subdirectory for each setting of `prepare`."""

    task: Task
    directory: Path

    @property
    def snapshot(self) -> Workspace:
        """A copy of the raw data and the ledger, which later changes to them do not affect."""
        return Workspace(self.directory / "snapshot")

    def get_prepared_directory(self, params: TaskParams) -> Path:
        """Return the directory for `params.prepare`, which may not exist yet."""
        return self.directory / compute_hash(params.prepare.model_dump(mode="json"))

    @contextmanager
    def open_variant(self, params: TaskParams, *, keep: bool = True) -> Iterator[Path]:
        """Yield the data for `params.prepare`, preparing it from the snapshot if necessary.

        Without `keep`, newly prepared data is deleted when the block ends.
        """
        output_directory = self.get_prepared_directory(params)
        if keep or output_directory.exists():
            with FileLock(output_directory.with_suffix(".lock")):
                if not output_directory.exists():
                    partial = output_directory.with_suffix(".partial")
                    _prepare_from(self.snapshot, self.task, params, partial)
                    partial.replace(output_directory)
            yield output_directory
        else:
            with tempfile.TemporaryDirectory(dir=self.directory) as directory:
                _prepare_from(self.snapshot, self.task, params, Path(directory))
                yield Path(directory)


@contextmanager
def open_trial_data(
    workspace: Workspace, task: Task, params: TaskParams, *, with_snapshot: bool = False
) -> Iterator[TrialData]:
    """Prepare and validate the current data for `params`, and protect it until the block ends.

    Other settings of `prepare` need `with_snapshot`. Unused versions of the data are deleted.
    """
    cache_directory = workspace.scratch / "tuning" / task.name
    version = _hash_inputs(workspace, task, params)
    data = TrialData(task, cache_directory / version)
    prepared_directory = data.get_prepared_directory(params)
    with ExitStack() as stack:
        with FileLock(cache_directory.with_suffix(".lock")):
            data.directory.mkdir(parents=True, exist_ok=True)
            usage_lock = stack.enter_context((data.directory / _USAGE_LOCK_FILE).open("a+"))
            fcntl.flock(usage_lock, fcntl.LOCK_SH)
            _delete_unused_versions(cache_directory, data.directory)

            # New directories are renamed only if the inputs did not change while they were read.
            partials = {}
            if not prepared_directory.exists():
                partials[prepared_directory] = data.directory / "prepared.partial"
                _prepare_from(workspace, task, params, partials[prepared_directory])
            if with_snapshot and not data.snapshot.root.exists():
                partials[data.snapshot.root] = data.directory / "snapshot.partial"
                _copy_inputs(workspace, task, partials[data.snapshot.root])
            if partials and _hash_inputs(workspace, task, params) != version:
                raw_directory = workspace.get_raw_directory(task.name)
                remedy = "Run this again when the copy or edit has finished"
                raise FileError(raw_directory, "changed while it was being read", remedy)
            for target, partial in partials.items():
                partial.replace(target)
            validate_dataset(prepared_directory, data.directory / "validation")
        yield data


def _hash_inputs(workspace: Workspace, task: Task, params: TaskParams) -> str:
    raw_directory = require_stage_output(workspace.get_raw_directory(task.name))
    ledger_file = workspace.get_ledger_file(task.name)
    stats = {name: (raw_directory / name).stat() for name in list_files(raw_directory)}
    return compute_hash(
        [
            [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()],
            ledger_file.exists() and hash_file(ledger_file),
            params.model_dump(mode="json", include={"data", "split"}),
            hash_code(prepare_dataset, validate_dataset, task=task.name),
        ]
    )


def _prepare_from(
    source: Workspace, task: Task, params: TaskParams, output_directory: Path
) -> None:
    ledger = Ledger(source.get_ledger_file(task.name))
    prepare_dataset(task, params, source.get_raw_directory(task.name), ledger, output_directory)


def _copy_inputs(source: Workspace, task: Task, output_directory: Path) -> None:
    """Copy rather than link: labelling tools overwrite files in place."""
    target = Workspace(recreate_directory(output_directory))
    for get_path in (Workspace.get_raw_directory, Workspace.get_ledger_file):
        source_path, target_path = get_path(source, task.name), get_path(target, task.name)
        if source_path.exists():
            target_path.parent.mkdir(parents=True, exist_ok=True)
            source_path.copy(target_path)  # Copy-on-write, where the file system has it.


def _delete_unused_versions(cache_directory: Path, current_directory: Path) -> None:
    for directory in cache_directory.glob("*/"):
        if directory == current_directory:
            continue
        with (directory / _USAGE_LOCK_FILE).open("a+") as usage_lock:
            try:
                fcntl.flock(usage_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
        shutil.rmtree(directory)
