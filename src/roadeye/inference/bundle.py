"""A bundle: one directory with everything that prediction needs, and no pickle."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from roadeye import __version__
from roadeye.core.errors import FileError
from roadeye.core.files import hash_file, read_json, recreate_directory, write_json
from roadeye.data.formats.records import parse_record
from roadeye.data.formats.text import parse_json, read_text
from roadeye.engines.params import Precision
from roadeye.inference.quality import FrameStatistics
from roadeye.tasks.cracks.params import Margins

FORMAT_VERSION = 1
METADATA_FILE = "bundle.json"
WEIGHTS_FILE = "weights.safetensors"
SEEN_FRAMES_FILE = "learned_from.json"
_RESTORE_REMEDY = "Copy the bundle again, or rebuild it with `dvc repro`"


class Bundle(BaseModel, defer_build=True):
    """The content of `bundle.json`."""

    format_version: int = FORMAT_VERSION
    roadeye_version: str | None = None
    """The release that wrote the bundle; 0.1.0 did not record it."""
    task: str
    model: dict[str, Any]
    preprocessing: dict[str, Any]
    precision: Precision
    thresholds: dict[str, Any]
    label: str
    """The name that labelme output uses: one that the training data has."""
    mm_per_px: float | None = None
    ignore_px: Margins = Margins()
    """The margins in which no crack is predicted; 0.1.0 did not record them."""
    frame_statistics: FrameStatistics | None = None
    """What the training frames of a crack model look like; 0.1.0 did not record it."""
    synthetic: bool = False
    metrics: dict[str, Any] = {}
    run_id: str | None = None
    files: dict[str, str] = {}
    """The hash of each other file in the directory."""

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that determine predictions. Two bundles are one model if these are equal."""
        fields = {"files", "precision", "preprocessing", "thresholds", "mm_per_px"}
        return self.model_dump(include=fields | {"ignore_px", "frame_statistics"})

    def check_files(self, directory: Path, names: Iterable[str]) -> None:
        """Raise `FileError` unless each named file in `directory` has its recorded hash."""
        for name in names:
            path = directory / name
            if not path.is_file() or hash_file(path) != self.files.get(name):
                raise FileError(path, "missing, truncated or from another bundle", _RESTORE_REMEDY)

    def write_to(self, directory: Path) -> None:
        """Write `bundle.json`."""
        write_json(directory / METADATA_FILE, self.model_dump())


def assemble_bundle(
    directory: Path, bundle: Bundle, files: list[Path], learned_from: dict[str, str]
) -> Bundle:
    """Replace `directory` by a bundle of `files`. Return `bundle` with their hashes added."""
    recreate_directory(directory)
    for path in files:
        shutil.copyfile(path, directory / path.name)
    write_json(directory / SEEN_FRAMES_FILE, dict(sorted(learned_from.items())))
    hashes = {path.name: hash_file(path) for path in sorted(directory.iterdir())}
    bundle = bundle.model_copy(update={"files": hashes, "roadeye_version": __version__})
    bundle.write_to(directory)
    return bundle


def read_seen_frames(directory: Path, bundle: Bundle) -> dict[str, str]:
    """Return the split, "train" or "val", of each frame that the model saw, by frame hash."""
    bundle.check_files(directory, [SEEN_FRAMES_FILE])
    return read_json(directory / SEEN_FRAMES_FILE)


def read_bundle(directory: Path) -> Bundle:
    """Read and validate `bundle.json`. The other files are not checked."""
    path = directory / METADATA_FILE
    if not path.is_file():
        remedy = "Give a directory such as models/cracks, which `dvc repro` writes"
        raise FileError(directory, f"not a model bundle (no {METADATA_FILE})", remedy)
    metadata = parse_json(read_text(path), path)
    version = metadata.get("format_version") if isinstance(metadata, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        fault = f"bundle format {version} is newer than this release's {FORMAT_VERSION}"
        raise FileError(path, fault, "Upgrade roadeye")
    return parse_record(Bundle, metadata, path)
