"""The order of frames, and the gaps between them, from their names alone."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import groupby

import numpy as np

from roadeye.core.errors import RoadeyeError
from roadeye.data.formats.directories import remove_suffix

MAX_GAP_FRAMES = 1000
_NUMBER = re.compile(r"\d+")
_HEAD = re.compile(r"(\d+).*", re.DOTALL)
_STAKE = re.compile(r"(\d+)\+(\d{3})(?![.\d])")
_TIMESTAMP = re.compile(r"(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:[._-]?(\d{3}))?")
_CAMERA_DIRECTORY = re.compile(r"cam(era)?[ _-]?\d", re.IGNORECASE)


def fill_frame_gaps(frames: list[str]) -> tuple[list[str], list[str]]:
    """Return `frames` with a placeholder name for each one that their numbers skip, and any notes.

    `frames` are relative paths in natural order. Raises `RoadeyeError` if that order may not be the
    driving order.
    """
    by_directory = {
        directory: list(names)
        for directory, names in groupby(frames, lambda name: name.rpartition("/")[0])
    }
    _check_directories(list(by_directory))
    notes = []
    if len(by_directory) > 1:
        notes.append(
            f"{len(by_directory)} directories were surveyed as one drive, in order of name."
        )
    numbers = [number for names in by_directory.values() for number in _read_numbers(names)]
    differences = np.diff(np.array(numbers, object)).astype(float)
    steps = _count_steps(differences)
    if steps is None:
        note = "The frame numbers are irregular, so missing frames could not be detected."
        return frames, [*notes, note]
    filled = frames[:1]
    for previous, frame, step_count in zip(frames, frames[1:], steps, strict=False):
        if step_count > MAX_GAP_FRAMES:
            raise _make_order_error(f"the numbers jump from {previous} to {frame}")
        filled += [f"{previous} + {offset}" for offset in range(1, int(step_count))]
        filled.append(frame)
    return filled, notes


def _make_order_error(fault: str) -> RoadeyeError:
    return RoadeyeError(
        f"The frames' names do not determine their order: {fault}. Give --index, or survey each "
        "series of frames separately."
    )


def _check_single_pattern(names: list[str], stems: list[str]) -> None:
    """Raise unless the stems differ in their numbers only."""
    first_pattern = _NUMBER.sub("#", stems[0]).casefold()
    for name, stem in zip(names, stems, strict=True):
        if _NUMBER.sub("#", stem).casefold() != first_pattern:
            raise _make_order_error(f"{names[0]} and {name} are not of one numbered series")


def _check_directories(directories: list[str]) -> None:
    names = [f"{directory or '.'}/" for directory in directories]
    _check_single_pattern(names, directories)
    cameras = {match[0] for name in names if (match := _CAMERA_DIRECTORY.search(name))}
    if len(cameras) > 1:
        raise _make_order_error(f"{' and '.join(sorted(cameras))} are different cameras")


def _read_numbers(names: list[str]) -> list[int]:
    """Return a strictly increasing number for each frame of one directory.

    That is its timestamp in milliseconds, its stake in metres, or its first varying number.
    """
    stems = [remove_suffix(name.rpartition("/")[2]) for name in names]
    stems = [_STAKE.sub(r"\1\2", _TIMESTAMP.sub(_format_milliseconds, stem)) for stem in stems]
    heads = [_HEAD.sub(r"\1", stem) for stem in stems]
    if len(set(heads)) == len(heads):  # Text after a unique first number cannot affect the order.
        stems = heads
    _check_single_pattern(names, stems)
    fields = list(zip(*(map(int, _NUMBER.findall(stem)) for stem in stems), strict=False))
    varying = [field for field in fields if len(set(field)) > 1] or fields[-1:]
    for field in varying:
        if list(field) == sorted(set(field)):
            return list(field)
    if len(names) == 1:
        return [0]
    raise _make_order_error(f"no number rises through {names[0]}, {names[1]}, ... {names[-1]}")


def _format_milliseconds(timestamp: re.Match[str]) -> str:
    year, month, day, hour, minute, second, millisecond = map(int, timestamp.groups("0"))
    with suppress(ValueError):  # Other digits may only look like a date.
        elapsed = datetime(year, month, day, hour, minute, second) - datetime.min
        return str(int(elapsed.total_seconds()) * 1000 + millisecond)
    return timestamp[0]


def _count_steps(differences: np.ndarray) -> np.ndarray | None:
    """Return each difference in units of the regular one, or None if none is regular.

    A difference that is not positive, where numbering restarts in a new directory, is one step.
    """
    positive = differences[differences > 0]
    if not len(positive):
        return np.ones(len(differences))
    unit = positive.min()
    if (positive % unit).any():  # Timestamps jitter.
        unit = np.median(positive)
        if np.mean(np.abs(positive / unit - 1) < 0.25) < 0.75:
            return None
    return np.round(differences / unit).clip(1)
