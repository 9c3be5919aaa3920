"""One split's prepared arrays, packed into a single memory-mapped file."""

from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from roadeye.core.files import read_json, write_json
from roadeye.data.manifest import Frame, read_manifest, write_manifest

_ALIGNMENT_BYTES = 8


def write_shard(
    directory: Path, frames: list[Frame], records: Iterable[dict[str, np.ndarray]]
) -> None:
    """Write one record of named arrays per frame, holding only one in memory at a time."""
    directory.mkdir(parents=True)
    index: list[dict[str, object]] = []
    with (directory / "arrays.bin").open("wb") as stream:
        for record in records:
            index.append({})
            for name, array in record.items():
                index[-1][name] = [stream.tell(), array.dtype.str, array.shape]
                padding = bytes(-array.nbytes % _ALIGNMENT_BYTES)
                stream.write(array.tobytes() + padding)
    write_json(directory / "index.json", index)
    write_manifest(directory / "frames.json", frames)


class Shard:
    """The frames of one or more shard directories, in order."""

    def __init__(self, *directories: Path) -> None:
        self.frames = [
            frame for directory in directories for frame in read_manifest(directory / "frames.json")
        ]
        self._locations = [
            (directory / "arrays.bin", entry)
            for directory in directories
            for entry in read_json(directory / "index.json")
        ]

    def select_frames(self, mask: Sequence[bool] | np.ndarray) -> Shard:
        """Return the frames whose item in `mask` is true, without copying their arrays."""
        subset = Shard()
        subset.frames = list(compress(self.frames, mask))
        subset._locations = list(compress(self._locations, mask))
        return subset

    def __len__(self) -> int:
        return len(self.frames)

    def read_array(self, frame_index: int, name: str) -> np.ndarray:
        """Return a read-only view. Each has its own mapping, so resident memory stays bounded."""
        path, entry = self._locations[frame_index]
        offset, dtype, shape = entry[name]
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(path, dtype, "r", offset, tuple(shape)))

    def read_truth(self, frame_index: int) -> bytes:
        """Return the frame's label in the task's own encoding."""
        return self.read_array(frame_index, "truth").tobytes()
