"""Routes, and the notations of chainage."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from roadeye.data.formats.tables import parse_number

FOOT_M = 0.3048
UNITS_M = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters", "米"), 1.0),
    **dict.fromkeys(("km", "kilometre", "kilometres", "kilometer", "kilometers", "公里"), 1000.0),
    **dict.fromkeys(("ft", "feet", "foot"), FOOT_M),
    **dict.fromkeys(("mi", "mile", "miles"), 5280 * FOOT_M),
}
UNIT_PATTERN = "|".join(UNITS_M)
_LABEL = re.compile(r"^(chainage|station|sta|ch)[.:]?\s*")
_STAKE = re.compile(r"([a-z]*km?)?\s*(\d+)\s*\+\s*(\d{1,3})([.,]\d+)?")
_VALUE_AND_UNIT = re.compile(rf"(.*?)\s?({UNIT_PATTERN})?", re.DOTALL)


@dataclass(frozen=True)
class Route:
    """One pass along a road."""

    name: str
    frames: list[str]
    """In driving order, including the frames that are missing from the input."""
    distances_m: np.ndarray
    """(N,) non-decreasing, from the first frame in the direction of travel."""
    start_m: float
    sign: int
    """1 if chainage rises in the direction of travel, and -1 if it falls."""
    lon_lat: np.ndarray | None = None
    """(N, 2) degrees, NaN where there is no fix."""
    has_stated_unit: bool = True
    """False if the chainages were bare numbers, which are taken as metres."""
    notes: list[str] = field(default_factory=list)
    """The assumptions made in reading the positions."""

    def convert_to_chainage(self, distances_m: np.ndarray) -> np.ndarray:
        """Return the chainage in metres at each distance along the route."""
        return self.start_m + self.sign * distances_m


@dataclass(frozen=True)
class Chainage:
    """One chainage as typed."""

    number: float
    unit_m: float | None
    """None for a bare number."""
    station_ft: float | None = None
    """Its value as a US station, if it has that form: two digits after the plus, and no K."""


def parse_chainage(text: str) -> Chainage:
    """Parse "12300.5", "12.3005 km", "K12+300.5" or "Sta. 12+85". Raises `ValueError`."""
    cleaned = _LABEL.sub("", " ".join(normalize("NFKC", text).lower().split()))
    parts = _VALUE_AND_UNIT.fullmatch(cleaned)
    assert parts is not None
    value, unit_m = parts[1], UNITS_M.get(parts[2])
    if not (stake := _STAKE.fullmatch(value)):
        return Chainage(parse_number(value), unit_m)
    prefix, whole, digits, fraction = stake.groups("")
    remainder = float(digits + fraction.replace(",", "."))
    is_station = len(digits) == 2 and not prefix and unit_m in (None, FOOT_M)
    station_ft = 100 * int(whole) + remainder if is_station else None
    return Chainage(1000 * int(whole) + remainder, 1.0, station_ft)


def convert_to_metres(
    chainages: Sequence[Chainage], column_unit_m: float | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return one column's chainages in metres, and a note if they were read as US stations.

    They are US stations if all have that form, unless `column_unit_m` is metric.
    """
    stations_ft = [chainage.station_ft for chainage in chainages]
    if None not in stations_ft and column_unit_m in (None, FOOT_M):
        note = (
            "Chainage of the form 12+85 was read as US stations of 100 ft, and is reported in "
            "metres. For kilometres and metres, write K12+085."
        )
        return np.array(stations_ft) * FOOT_M, [note]
    return np.array([c.number * (c.unit_m or column_unit_m or 1) for c in chainages]), []


def format_stake(chainage_m: float) -> str:
    """Return 12300 as "K12+300"."""
    kilometres, metres = divmod(round(abs(chainage_m)), 1000)
    return f"{'-' if round(chainage_m) < 0 else ''}K{kilometres}+{metres:03d}"
