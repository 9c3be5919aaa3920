"""The frames to predict on: an image, a directory tree or a video."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.directories import (
    get_suffix,
    is_image,
    list_files,
    make_output_stems,
    remove_suffix,
)
from roadeye.data.formats.images import (
    Size,
    decode_pixels,
    estimate_bit_depth,
    get_size,
    open_header,
    read_image,
    read_image_bytes,
)

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
}
_UNSUPPORTED_SUFFIXES = {
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".jfif", ".jpe", ".gif", ".pgm", ".ppm"),
    *(".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".h264", ".h265", ".mjpeg", ".mxf", ".zip"),
}
_HIGH_BIT_DEPTH_SUFFIXES = {".png", ".tif", ".tiff"}
_BIT_DEPTH_SAMPLE_COUNT = 16
_DERIVED_DIRECTORY = re.compile(
    r"(?:.*?/)??(?:masks?|labels?|annotations?|gt|ground[ _-]?truths?|overlays|thumb(?:nail)?s)/",
    re.IGNORECASE,
)
_MASK_STEM = re.compile(r"(.*)[_.-](?:mask|label|gt)", re.IGNORECASE)


@dataclass(frozen=True)
class InputFrame:
    """One frame of a `FrameSource`. It is picklable."""

    name: str
    """Its path within the input."""
    stem: str
    """A name for its outputs, unique within the input."""
    read: Callable[..., np.ndarray]
    """`read(colour=...)` returns (H, W, 3) RGB or (H, W) grey uint8, or raises `FileError`."""
    path: Path | None = None
    """The image file; None for a frame of a video."""
    stamp: str = ""
    """A value that changes when the file is replaced or repaired; "" if the file is absent."""


class FrameSource:
    """The frames at `path`, in natural order. Images are decoded in `InputFrame.read`."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileError(path, "no such file or directory", "Check the path")
        self.path = path
        self.is_video = path.is_file() and get_suffix(path.name) in VIDEO_SUFFIXES
        self.left_out: list[FileError] = []
        """What the input holds besides the frames in `names`, and could be mistaken for frames."""
        self._root = path if path.is_dir() else path.parent
        if self.is_video:
            from roadeye.data.formats.video import Video

            self._video = Video(path)
            self.names = list(map(self._video.get_frame_name, range(self._video.index.frame_count)))
            self.left_out = self._video.left_out
        elif path.is_dir():
            self.names, self.left_out = _list_frames(path)
        else:
            self.names = [path.name]
        if not self.names and self.left_out:
            raise self.left_out[0]
        if not self.names:
            remedy = "Give an image, a video or a directory of images"
            raise FileError(path, "no frames found", remedy)
        stems = self.names if self.is_video else make_output_stems(self.names)
        self._stems = dict(zip(self.names, stems, strict=True))
        self._names_by_camera = defaultdict[tuple[str, str], list[str]](list)
        for name in self.names:
            self._names_by_camera[_get_camera_key(name)].append(name)
        self._bit_depths: dict[tuple[str, str], int] = {}

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[InputFrame]:
        return self.select_frames(self.names)

    def select_frames(self, names: Iterable[str]) -> Iterator[InputFrame]:
        """Yield the frame for each of `names`, lazily and in the order given."""
        if not self.is_video:
            return map(self._make_image_frame, names)
        numbers = (int(posixpath.basename(name)) for name in names)
        stamp = f"{self._video.index.checksum:08x}"
        return (
            InputFrame(frame.name, frame.name, frame.read_pixels, stamp=stamp)
            for frame in self._video.read_frames(numbers)
        )

    def read_frame_size(self) -> Size:
        """Return the (width, height) of the first intact frame, or else of the first valid header.

        If there is neither, raise the first frame's error.
        """
        first_error = None
        for frame in self:
            try:
                return get_size(frame.read(colour=False))
            except FileError as error:
                first_error = first_error or error
        for name in [] if self.is_video else self.names:
            with suppress(FileError):
                return open_header(read_image_bytes(self._root / name), name).size
        assert first_error
        fault = f"{first_error.fault}, and no frame of the input can be read"
        raise FileError(first_error.path, fault, first_error.remedy)

    def _make_image_frame(self, name: str) -> InputFrame:
        path, camera_key = self._root / name, _get_camera_key(name)
        if camera_key not in self._bit_depths:
            self._bit_depths[camera_key] = self._estimate_camera_bit_depth(camera_key)
        bit_depth, stamp = self._bit_depths[camera_key], ""
        with suppress(OSError):
            # A copy can preserve the size and the modification time, but not the change time.
            status = path.stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {bit_depth}"
        read = partial(read_image, path, min_bit_depth=bit_depth)
        return InputFrame(name, self._stems[name], read, path, stamp)

    def _estimate_camera_bit_depth(self, camera_key: tuple[str, str]) -> int:
        """Return the greatest bit depth in an evenly spaced sample; 0 for 8-bit files."""
        names, bit_depth = self._names_by_camera[camera_key], 0
        if len(names) == 1 or camera_key[1] not in _HIGH_BIT_DEPTH_SUFFIXES:
            return bit_depth
        for name in names[:: len(names) // _BIT_DEPTH_SAMPLE_COUNT + 1]:
            with suppress(FileError):  # Reported when the frame itself is read.
                pixels = decode_pixels(read_image_bytes(self._root / name), name, colour=False)
                if pixels.dtype == np.uint8:
                    break
                bit_depth = max(bit_depth, estimate_bit_depth(pixels))
        return bit_depth


def _get_camera_key(name: str) -> tuple[str, str]:
    """Frames with the same directory and suffix are taken to come from one camera."""
    return posixpath.dirname(name), get_suffix(name)


def _list_frames(root: Path) -> tuple[list[str], list[FileError]]:
    """Return the names of the frames under `root`, and an error for each thing left out."""
    files = list_files(root)
    images = list(filter(is_image, files))
    image_stems = set(map(remove_suffix, images))
    names, counts = [], Counter[tuple[str, str, str]]()
    for name in images:
        mask_stem = _MASK_STEM.fullmatch(remove_suffix(name))
        if directory := _DERIVED_DIRECTORY.match(name):
            remedy = "If they are frames, give that directory as the input"
            counts[directory[0], "images in a directory of labels or previews", remedy] += 1
        elif mask_stem and mask_stem[1] in image_stems:
            remedy = "If they are frames, rename them"
            counts[posixpath.dirname(name), "images named as masks of other frames", remedy] += 1
        else:
            names.append(name)
    left_out = []
    for name in files:
        if (suffix := get_suffix(name)) in VIDEO_SUFFIXES:
            remedy = "Give each video as the input of its own command"
            left_out.append(FileError(root / name, "a video inside a directory", remedy))
        elif suffix in _UNSUPPORTED_SUFFIXES:
            remedy = "If they hold frames, convert them to JPEG, PNG or TIFF"
            counts[posixpath.dirname(name), f"{suffix} files, which are unsupported", remedy] += 1
    left_out += [
        FileError(root / parent, f"{count} {description}", remedy)
        for (parent, description, remedy), count in counts.items()
    ]
    return names, left_out


def check_single_camera(names: Iterable[str]) -> None:
    """Raise `FileError` if two series in one directory share numbers, as `7_L` and `7_R` do."""
    series = defaultdict[tuple[str, ...], dict[tuple[str, ...], str]](dict)
    for name in names:
        directory, stem = posixpath.split(remove_suffix(name))
        parts = re.split(r"(\d+)", stem)
        series[directory, *parts[::2]][directory, *parts[1::2]] = name
    earlier_names: dict[tuple[str, ...], str] = {}
    for names_by_number in series.values():
        shared = [number for number in names_by_number if number in earlier_names]
        if len(shared) > max(1, len(names_by_number) / 2):
            fault = (
                f"it has the same number as {earlier_names[shared[0]]}, as {len(shared) - 1} more "
                "pairs do, so the frames seem to come from two cameras"
            )
            remedy = "Move each camera's frames to a directory of their own"
            raise FileError(names_by_number[shared[0]], fault, remedy)
        earlier_names |= names_by_number
