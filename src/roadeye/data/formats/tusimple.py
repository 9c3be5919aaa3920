"""TuSimple's JSON lines: each lane is one x per row, negative where it is absent."""

import json
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from roadeye.core.errors import FileError
from roadeye.data.formats.images import Size
from roadeye.data.formats.records import MAX_POINTS, Coordinate, parse_record
from roadeye.data.formats.text import parse_json

ABSENT = -2
_Coordinates = Annotated[list[Coordinate], Field(max_length=MAX_POINTS)]


class TusimpleFrame(BaseModel):
    """One line of a file. Coordinates are in pixels, and `run_time` is in milliseconds."""

    raw_file: str
    lanes: list[_Coordinates]
    h_samples: _Coordinates | None = None  # Predictions may leave the rows out.
    run_time: float = 0.0

    @model_validator(mode="after")
    def _check_lane_lengths(self) -> Self:
        if self.h_samples is not None and any(len(x) != len(self.h_samples) for x in self.lanes):
            raise ValueError("a lane does not have one x for each of h_samples")
        return self

    def get_polylines(self) -> list[np.ndarray]:
        """Return the (N, 2) (x, y) points of each lane; N is 0 for an all-absent lane."""
        lanes = [np.column_stack([xs, self.h_samples or []]) for xs in self.lanes]
        return [lane[lane[:, 0] >= 0] for lane in lanes]


def parse_tusimple(text: str, path: Path, *, require_rows: bool) -> list[TusimpleFrame]:
    """Parse the lines of the file `path`. With `require_rows`, each must have `h_samples`."""
    frames = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            source = f"{path}, line {line_number}"
            frames.append(parse_record(TusimpleFrame, parse_json(line, source), source))
            if require_rows and not frames[-1].h_samples:
                raise FileError(source, "h_samples is missing", "Labels must list their rows")
    return frames


def get_standard_rows(height: int) -> np.ndarray:
    """Return the benchmark's 56 rows 160, 170 ... 710, scaled from 720 rows to `height`."""
    return np.round(np.arange(160, 720, 10) * height / 720)


def sample_lanes(lanes: list[np.ndarray], rows: np.ndarray, width: int) -> np.ndarray:
    """Return the (lane count, row count) x of (N, 2) `lanes` at `rows`, in pixels.

    x is `ABSENT` beyond a lane's ends and outside [0, `width`).
    """
    xs = np.full((len(lanes), len(rows)), float(ABSENT))
    for lane_xs, lane in zip(xs, lanes, strict=True):
        if len(lane):
            x, y = lane[np.argsort(lane[:, 1])].T
            lane_xs[:] = np.interp(rows, y, x, left=ABSENT, right=ABSENT)
    return np.where((xs >= 0) & (xs < width), xs.round(2), ABSENT)


def format_tusimple_line(raw_file: str, lanes: list[np.ndarray], size: Size) -> str:
    """Return one JSON line for (N, 2) `lanes` in a (width, height) frame, at the standard rows."""
    rows = get_standard_rows(size[1])
    record = {
        "raw_file": raw_file,
        "lanes": sample_lanes(lanes, rows, size[0]).tolist(),
        "h_samples": rows.astype(int).tolist(),
        "run_time": 0,  # The official evaluator requires the key; 0 disables its time limit.
    }
    return json.dumps(record, ensure_ascii=False) + "\n"
