"""An output directory that holds exactly one complete run of a command.

A run writes to a staging directory, which replaces the previous run's files at the end. The
directory's marker file lists each output with its hash, which tells it from a user's file.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from roadeye.core.console import print_warning
from roadeye.core.errors import FileError
from roadeye.core.files import hash_file, read_json, recreate_directory, write_json
from roadeye.data.formats.directories import list_files, remove_suffix

KEPT_DIRECTORY = "kept"

type _Hashes = dict[str, list[str]]
"""For each relative path, the hashes that the file has if roadeye wrote it."""


@contextmanager
def open_output_directory(
    directory: Path,
    command: str,
    source: Path,
    *,
    review_directory: str,
    released_outputs: Iterable[str],
) -> Iterator[Path]:
    """Lock `directory`, and yield a staging directory whose files it receives on a normal exit.

    After an exception, `directory` holds the previous run. No file that a user made or edited is
    deleted: labelme files in `review_directory` stay, and other edited outputs move to `kept/`.
    `released_outputs` are glob patterns for the outputs of release 0.1.0, which listed none.
    """
    marker = directory / f".roadeye-{command}"
    _check_directory(directory, marker, command, source)
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / ".roadeye.lock", timeout=0))
        except Timeout:
            remedy = "Wait until it ends, or choose another output directory"
            raise FileError(directory, "another roadeye command is writing here", remedy) from None
        if not marker.exists():
            write_json(marker, {})
        previous = _read_marker(marker, review_directory, released_outputs)
        work_directory = recreate_directory(directory / ".roadeye-staging")
        stack.callback(shutil.rmtree, work_directory, ignore_errors=True)
        for path in list(directory.rglob(".*.partial")):
            path.unlink()
        staging = recreate_directory(work_directory / "new")
        try:
            yield staging
        except OSError as error:
            if error.filename:
                error.filename = str(error.filename).replace(str(staging), str(directory))
            raise
        _publish_run(staging, marker, previous, review_directory)


def _check_directory(directory: Path, marker: Path, command: str, source: Path) -> None:
    if directory.resolve().is_relative_to(source.resolve()):
        raise FileError(directory, "lies inside the input", "Choose an output directory outside it")
    if source.resolve().is_relative_to(directory.resolve()):
        raise FileError(directory, "holds the input", "Choose a new output directory")
    if directory.is_file() or (
        directory.exists() and not marker.exists() and list_files(directory)
    ):
        fault = f"holds files that `roadeye {command}` did not write"
        raise FileError(directory, fault, "Choose a new or empty directory")


def _read_marker(marker: Path, review_directory: str, released_outputs: Iterable[str]) -> _Hashes:
    with suppress(ValueError):
        return read_json(marker)
    # Release 0.1.0 left the marker empty, and stored hashes of labelme files only.
    directory = marker.parent
    paths = [path for pattern in released_outputs for path in directory.glob(pattern)]
    paths += (directory / review_directory).rglob("*")
    hashes: _Hashes = {}
    for path in filter(Path.is_file, paths):
        digest_file = path.with_name(f".{path.name}.digest")
        name = path.relative_to(directory).as_posix()
        if path.suffix == ".digest":
            hashes[name] = [hash_file(path)]
        else:
            hashes[name] = [digest_file.read_text()] if digest_file.exists() else []
    return hashes


def _publish_run(staging: Path, marker: Path, previous: _Hashes, review_directory: str) -> None:
    """Move the previous run out and `staging` in, or restore the previous run and raise."""
    directory, trash = marker.parent, staging.with_name("old")
    staged = {
        path.relative_to(staging).as_posix(): [hash_file(path)]
        for path in staging.rglob("*")
        if path.is_file()
    }
    existing = {name for name in previous | staged if (directory / name).is_file()}
    edited = {
        name for name in existing if hash_file(directory / name) not in previous.get(name, [])
    }
    # A corrected labelme file stays where it is, with the image that it refers to.
    reviewed_stems = {
        remove_suffix(name)
        for name in edited
        if name.startswith(f"{review_directory}/") and name.endswith(".json")
    }
    retained = {name for name in existing if remove_suffix(name) in reviewed_stems}
    for name in retained & staged.keys():
        (staging / name).unlink()
        del staged[name]
    kept_directory = _find_unused_directory(directory / KEPT_DIRECTORY)

    # If the process is killed from here on, the next run recognises the files of both runs.
    write_json(
        marker, {name: previous.get(name, []) + staged.get(name, []) for name in previous | staged}
    )
    with ExitStack() as rollback:
        # Top-level files, such as a report, leave first and arrive last.
        for name in sorted(existing - retained, key=lambda name: name.count("/")):
            destination = kept_directory if name in edited else trash
            _move_path(directory / name, destination / name, rollback)
        _remove_empty_parents(directory, existing - retained)
        _merge_directory(staging, directory, rollback)
        write_json(marker, staged)
        rollback.pop_all()
    if moved_count := len(edited - retained):
        print_warning(f"Moved {moved_count} earlier files that may hold edits to {kept_directory}.")
    if reviewed_stems:
        print_warning(
            f"Kept {len(reviewed_stems)} edited labelme files in {directory / review_directory}."
        )


def _find_unused_directory(parent: Path) -> Path:
    return next(path for number in count(1) if not (path := parent / str(number)).exists())


def _move_path(source: Path, destination: Path, rollback: ExitStack | None = None) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.rename(destination)
    if rollback:
        rollback.callback(_move_path, destination, source)


def _merge_directory(source: Path, destination: Path, rollback: ExitStack) -> None:
    for path in sorted(source.iterdir(), key=Path.is_file):
        if path.is_dir() and (destination / path.name).is_dir():
            _merge_directory(path, destination / path.name, rollback)
        else:
            _move_path(path, destination / path.name, rollback)


def _remove_empty_parents(directory: Path, names: Iterable[str]) -> None:
    for parent in {(directory / name).parent for name in names} - {directory}:
        with suppress(OSError):  # It is not empty. The marker file stops this at `directory`.
            os.removedirs(parent)
