"""Sums of road and crack quantities over sections of chainage."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from roadeye.survey.geometry.lanes import OFF_CARRIAGEWAY
from roadeye.survey.measurement.quantities import DIRECTIONS, Crack
from roadeye.survey.params import Rules
from roadeye.survey.positions.chainage import Route, format_stake

SECTION_LENGTHS_M = (10, 100, 1000)
_CELL_M = SECTION_LENGTHS_M[0]
_CRACK_SUMS = (
    *("length_m", "area_m2"),
    *(f"{direction}_m" for direction in DIRECTIONS),
    *("wheel_path_m", "off_carriageway_m"),
)
_SUMS = ("road_m", "read_m", "flagged_m", "surveyed_m2", *_CRACK_SUMS)
SECTION_COLUMNS = (
    *("route", "section_m", "start_m", "end_m", "stake", "read_m", "unread_m", "surveyed_m2"),
    *_CRACK_SUMS,
    *("dr_contribution", "flagged_m"),
)
_MIN_ROAD_M = 0.005  # Less than this in a section is rounding.


class RouteSections:
    """Sums for each 10 m cell of a route that lies within distances `first_m` to `last_m`."""

    def __init__(self, route: Route, first_m: float, last_m: float, rules: Rules) -> None:
        self.route, self._rules = route, rules
        low_m, high_m = np.sort(route.convert_to_chainage(np.array([first_m, last_m]))).round(2)
        self._first_cell = math.floor(low_m / _CELL_M)
        self._cell_count = max(1, math.ceil(high_m / _CELL_M) - self._first_cell)
        self._sums = {name: np.zeros(self._cell_count) for name in _SUMS}

    def add_interval(self, first_m: float, last_m: float, **amounts_per_m: float) -> None:
        """Add to the named sums, in proportion to each cell's share of these route distances."""
        ends_m = self.route.convert_to_chainage(np.array([first_m, last_m]))
        first, last = np.sort(self._find_cells(np.array([first_m, last_m])))
        boundaries_m = (self._first_cell + np.arange(first + 1, last + 1)) * _CELL_M
        lengths_m = np.diff(np.r_[ends_m.min(), boundaries_m, ends_m.max()])
        for name, amount in amounts_per_m.items():
            self._sums[name][first : last + 1] += amount * lengths_m

    def add_crack(self, crack: Crack) -> None:
        """Add each part of the crack's length and area to the cell in which it lies."""
        cells = self._find_cells(crack.points_m[:, 1])
        for name, is_included in {
            "length_m": True,
            **{f"{name}_m": crack.directions == index for index, name in enumerate(DIRECTIONS)},
            "wheel_path_m": crack.is_in_wheel_path,
            "off_carriageway_m": crack.lanes == OFF_CARRIAGEWAY,
        }.items():
            np.add.at(self._sums[name], cells, crack.steps_m * is_included)
        row_cells = self._find_cells(crack.row_distances_m)
        np.add.at(self._sums["area_m2"], row_cells, crack.row_areas_m2)

    def get_total(self, name: str) -> float:
        """Return a sum over the whole route: "road_m", or a column that can be added up."""
        return float(self._sums[name].sum())

    def generate_rows(self, section_m: int) -> Iterator[dict[str, Any]]:
        """Yield a row of `SECTION_COLUMNS` for each section of length `section_m`.

        Crack quantities are None where no road was read, so that such road never appears sound.
        """
        cells = self._first_cell + np.arange(self._cell_count)
        numbers, first_cells = np.unique(cells * _CELL_M // section_m, return_index=True)
        table = np.transpose([np.add.reduceat(self._sums[name], first_cells) for name in _SUMS])
        for number, values in zip(numbers.tolist(), table.tolist(), strict=True):
            sums: dict[str, Any] = dict(zip(_SUMS, values, strict=True))
            if sums["road_m"] < _MIN_ROAD_M and not sums["length_m"] and len(numbers) > 1:
                continue  # Standstills made the route shorter than its frame count implied.
            sums["dr_contribution"] = self._compute_dr_contribution(sums)
            if sums["read_m"] < _MIN_ROAD_M and not sums["length_m"]:
                sums |= dict.fromkeys((*_CRACK_SUMS, "dr_contribution"))
            yield sums | {
                "route": self.route.name,
                "section_m": section_m,
                "start_m": number * section_m,
                "end_m": (number + 1) * section_m,
                "stake": format_stake(number * section_m),
                "unread_m": max(0.0, sums["road_m"] - sums["read_m"]),
            }

    def _compute_dr_contribution(self, sums: dict[str, float]) -> float | None:
        if not sums["surveyed_m2"]:
            return None
        repaired_m2 = (sums["length_m"] - sums["off_carriageway_m"]) * self._rules.influence_width
        return 100 * self._rules.dr_weight * repaired_m2 / sums["surveyed_m2"]

    def _find_cells(self, distances_m: np.ndarray) -> np.ndarray:
        cells = (self.route.convert_to_chainage(distances_m) // _CELL_M).astype(int)
        return (cells - self._first_cell).clip(0, self._cell_count - 1)
