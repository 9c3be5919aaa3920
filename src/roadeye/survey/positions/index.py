"""Reading routes from an index: a table with each frame's chainage."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import mode
from unicodedata import normalize

import numpy as np
from natsort import natsorted

from roadeye.core.errors import FileError
from roadeye.data.formats.directories import is_image, normalise_relative_path, remove_suffix
from roadeye.data.formats.tables import normalise_name, read_table
from roadeye.survey.positions.chainage import (
    UNIT_PATTERN,
    UNITS_M,
    Chainage,
    Route,
    convert_to_metres,
    parse_chainage,
)
from roadeye.survey.positions.coordinates import parse_coordinates

MAX_SLIP_M = 1.5
"""The largest backward step that counts as position noise."""

_HEADINGS = {
    "frame": (
        "((frame|image|img|photo|picture|source)_?)?(file|file_?name|path)|文件名?",
        "(frame|image|img|photo|picture)(_?(name|id|no|number|index))?|图像|图片|照片",
        "name",
    ),
    "chainage": ("station|stationing|sta|ch|stake|桩号", "distance|里程"),
    "route": ("(route|road|highway)(_?(name|id|no|number))?|路线(名称|编号)?",),
    "latitude": ("(gps_?)?(latitude|lat)(_(deg|degrees|dd|wgs_?84))?|纬度",),
    "longitude": ("(gps_?)?(longitude|long|lon|lng)(_(deg|degrees|dd|wgs_?84))?|经度",),
    "latitude_ref": ("(gps_?)?latitude_?ref",),
    "longitude_ref": ("(gps_?)?longitude_?ref",),
}
"""Patterns of the other headings for each column, in order of priority."""
_ROUTE_SEPARATOR = re.compile(r" |(?<=[a-z])[-_.](?=\d)")  # As in "G 30" and "G-30".
_TOTAL_LABEL = re.compile(r"(sub|grand)?[ -]?(totals?|sum)\b.*|[合总小]计.*", re.IGNORECASE)


@dataclass(frozen=True)
class _IndexRow:
    line: int
    frame: str
    route: str
    chainage: Chainage | None
    lon_lat: tuple[float, float]


def read_index(
    path: Path, frames: list[str], default_route: str, encoding: str | None = None
) -> list[Route]:
    """Return the routes of the index at `path`, which must list each of `frames` once.

    It may also list frames that are missing from the input.
    """
    columns = _ColumnNames()
    table = read_table(path, ["frame", "chainage"], columns.rename_columns, encoding)
    if table and ("latitude" in table[0][1]) != ("longitude" in table[0][1]):
        raise FileError(path, "only one of the columns latitude and longitude", "Add the other")
    rows = _parse_rows(path, table, frames, default_route)
    listed = {row.frame for row in rows}
    if unlisted := [frame for frame in frames if frame not in listed]:
        fault = f"no line for {unlisted[0]} ({len(unlisted)} in all)"
        raise FileError(path, fault, "Add every frame")
    return [_build_route(path, members, columns.unit_m) for members in _group_passes(rows)]


class _ColumnNames:
    """Maps headings to standard column names, and keeps the unit in the chainage heading."""

    unit_m: float | None = None

    def rename_columns(self, headings: list[str]) -> list[str]:
        """Rename the heading that best matches each column: its own name, else its synonyms."""
        words = ["_".join(re.findall(r"[^\W_]+", normalize("NFKC", text))) for text in headings]
        names = list(headings)
        for column, synonyms in _HEADINGS.items():
            suffix = f"(_(in_)?(?P<unit>{UNIT_PATTERN}))?" if column == "chainage" else ""
            matches = (
                (index, match)
                for pattern in (column, *synonyms)
                for index, word in enumerate(words)
                if (match := re.fullmatch(f"({pattern}){suffix}", word))
            )
            if best := next(matches, None):
                names[best[0]] = column
                if column == "chainage":
                    self.unit_m = UNITS_M.get(best[1]["unit"])
        return names


def _parse_rows(
    path: Path, table: list[tuple[int, dict[str, str]]], frames: list[str], default_route: str
) -> list[_IndexRow]:
    aliases = _index_aliases(frames)
    rows: dict[str, _IndexRow] = {}
    route = default_route
    for line, cells in table:
        typed = normalise_relative_path(cells["frame"])
        matches = _find_frames(typed, aliases)
        is_total = any(map(_TOTAL_LABEL.fullmatch, cells.values()))
        if not matches and not is_image(typed) and (is_total or not cells["chainage"]):
            continue  # A total, a subheading or a footnote.
        frame = matches[0] if matches else typed
        if len(matches) > 1 or frame in rows or not cells["frame"]:
            fault = f"line {line} does not name one new frame ({cells['frame']!r})"
            raise FileError(path, fault, "Give each frame one line, with its path in the input")
        # A merged cell has its value in its first row only.
        route = normalise_name(cells.get("route", "")) or route
        try:
            chainage = parse_chainage(cells["chainage"]) if cells["chainage"] else None
            rows[frame] = _IndexRow(line, frame, route, chainage, parse_coordinates(cells))
        except ValueError as error:
            raise FileError(path, f"line {line}: {error}", "Correct it") from None
    return list(rows.values())


def _normalise_alias(text: str) -> str:
    number = re.fullmatch(r"0*(\d+?)(\.0+)?", text)
    return number[1] if number else normalize("NFC", text).casefold()


def _index_aliases(frames: list[str]) -> dict[str, list[str]]:
    """Return the frames by each name for them: path or file name, with or without the suffix."""
    aliases = defaultdict(list)
    for frame in frames:
        file_name = frame.rpartition("/")[2]
        names = (frame, remove_suffix(frame), file_name, remove_suffix(file_name))
        for alias in set(map(_normalise_alias, names)):
            aliases[alias].append(frame)
    return aliases | {f"/{frame}": [frame] for frame in frames}


def _find_frames(typed: str, aliases: dict[str, list[str]]) -> list[str]:
    """Look up an exact path, an alias, or a path that begins above the input directory."""
    parts = typed.split("/")
    tails = (f"/{'/'.join(parts[start:])}" for start in range(1, len(parts)))
    keys = (f"/{typed}", _normalise_alias(typed), *tails)
    return next((aliases[key] for key in keys if key in aliases), [])


def _group_passes(rows: list[_IndexRow]) -> list[list[_IndexRow]]:
    """Split `rows` where the route changes, ignoring case and spaces.

    If the routes alternate from row to row, as two cameras' do, each route is one pass.
    """

    def get_route_key(row: _IndexRow) -> str:
        return _ROUTE_SEPARATOR.sub("", normalize("NFKC", row.route).casefold())

    runs = [list(run) for _, run in groupby(rows, get_route_key)]
    if len(runs) <= len(rows) / 3:
        return runs
    passes = defaultdict(list)
    for row in rows:
        passes[get_route_key(row)].append(row)
    return list(passes.values())


def _build_route(path: Path, rows: list[_IndexRow], unit_m: float | None) -> Route:
    """Order one pass by its rows; or by frame name, if only that order keeps one direction."""
    chainages_m, notes = _read_chainages(path, rows, unit_m)
    order = np.arange(len(rows))
    name_order = np.array(natsorted(order.tolist(), lambda index: rows[index].frame.split("/")))
    reversal_index = _find_reversal(chainages_m)
    if reversal_index is not None:
        if _find_reversal(chainages_m[name_order]) is not None:
            fault = f"the chainage turns back at line {rows[reversal_index].line}"
            remedy = "List the frames in driving order, and give each pass its own route name"
            raise FileError(path, fault, remedy)
        order = name_order
    elif len(rows) > 1 and (name_order == order[::-1]).all():
        notes.append(
            f"{path.name} lists the frames from line {rows[0].line} in descending order of name, "
            "and that was taken as the driving order. If it is not, reverse the lines."
        )
    sign, distances_m = _measure_distances(chainages_m[order])
    lon_lat = np.array([rows[index].lon_lat for index in order])
    return Route(
        mode(row.route for row in rows),
        [rows[index].frame for index in order],
        np.maximum.accumulate(distances_m),
        float(chainages_m[order[0]]),
        sign,
        None if np.isnan(lon_lat).all() else lon_lat,
        has_stated_unit=bool(unit_m or any(row.chainage and row.chainage.unit_m for row in rows)),
        notes=notes,
    )


def _read_chainages(
    path: Path, rows: list[_IndexRow], unit_m: float | None
) -> tuple[np.ndarray, list[str]]:
    """Return each row's chainage in metres, with blank cells interpolated, and any notes."""
    for row in (rows[0], rows[-1]):
        if row.chainage is None:
            fault = f"line {row.line} has no chainage"
            raise FileError(path, fault, "Give one for the first and last frame of each route")
    typed = {index: row.chainage for index, row in enumerate(rows) if row.chainage}
    typed_m, notes = convert_to_metres(list(typed.values()), unit_m)
    if blank_lines := [row.line for row in rows if row.chainage is None]:
        notes.append(
            f"{path.name} has no chainage on {len(blank_lines)} lines, from line {blank_lines[0]}. "
            "Those frames were spaced evenly between their neighbours."
        )
    return np.interp(np.arange(len(rows)), list(typed), typed_m), notes


def _measure_distances(chainages_m: np.ndarray) -> tuple[int, np.ndarray]:
    sign = -1 if chainages_m[-1] < chainages_m[0] else 1
    return sign, sign * (chainages_m - chainages_m[0])


def _find_reversal(chainages_m: np.ndarray) -> int | None:
    """Return the first index that lies over `MAX_SLIP_M` behind an earlier one."""
    distances_m = _measure_distances(chainages_m)[1]
    reversals = np.flatnonzero(np.maximum.accumulate(distances_m) - distances_m > MAX_SLIP_M)
    return int(reversals[0]) if len(reversals) else None
