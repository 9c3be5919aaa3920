"""GPS coordinates: parsing them, and placing points of road on the globe."""

import re
from collections.abc import Mapping

import numpy as np

from roadeye.data.formats.tables import parse_number
from roadeye.survey.positions.chainage import Route

_METRES_PER_DEGREE = 111_195.0
_HEADING_BASELINE_M = 5.0
_NO_FIX = {"", "-", "--", "n/a", "#n/a", "na", "nan", "null", "none"}
_HEMISPHERE = re.compile(r"(?<![a-z])(n|s|e|w|north|south|east|west)(?![a-z])")
_ANGLE_SEPARATOR = re.compile("(?:deg|[°º'\"\u2019\u201d\u2032\u2033:\\s])+")
_EXPONENT = re.compile(r"\de[+-]?\d")


def parse_coordinates(cells: Mapping[str, str]) -> tuple[float, float]:
    """Return an index row's (longitude, latitude) in degrees, or NaNs if it has no fix.

    Receivers log 0,0 until they have a fix. Raises `ValueError` for an invalid angle.
    """
    names = ("longitude", "latitude")
    if any(cells.get(name, "").lower() in _NO_FIX for name in names):
        return np.nan, np.nan
    longitude, latitude = (_parse_angle(cells[n], cells.get(f"{n}_ref", "")) for n in names)
    if abs(longitude) > 180 or abs(latitude) > 90:
        raise ValueError(f"latitude {latitude} or longitude {longitude} is out of range")
    return (longitude, latitude) if longitude or latitude else (np.nan, np.nan)


def _parse_angle(text: str, hemisphere: str) -> float:
    """Parse decimal degrees, or degrees, minutes and seconds, with a sign or a hemisphere."""
    cleaned = text.lower().replace(",", ".").replace("\u2212", "-")
    if _EXPONENT.search(cleaned):
        return parse_number(cleaned)
    letters = [word[0] for word in _HEMISPHERE.findall(f"{cleaned} {hemisphere.lower()}")]
    fields = _ANGLE_SEPARATOR.sub(" ", _HEMISPHERE.sub("", cleaned)).split()
    parts = [abs(parse_number(part)) for part in fields]
    if not 1 <= len(parts) <= 3 or any(part > 60 for part in parts[1:]):
        raise ValueError(f"{text!r} is not an angle in degrees")
    is_negative = fields[0].startswith("-") or "s" in letters or "w" in letters
    degrees = sum(part / 60**power for power, part in enumerate(parts))
    return -degrees if is_negative else degrees


class Track:
    """The van's path: (N, 2) longitudes and latitudes at N >= 2 increasing route distances."""

    def __init__(self, distances_m: np.ndarray, lon_lat: np.ndarray) -> None:
        self._distances_m, self._lon_lat = distances_m, lon_lat

    def convert_to_lon_lat(self, points_m: np.ndarray) -> np.ndarray:
        """Map (N, 2) points, as (offset to the right, route distance), to (N, 2) degrees.

        Beyond its first and last fix, the track continues in a straight line.
        """
        right_m, along_m = points_m.T
        clipped_m = along_m.clip(self._distances_m[0], self._distances_m[-1])
        origins = self._interpolate_position(clipped_m)
        parallel_scale = np.cos(np.radians(origins[:, 1]))
        metres_per_degree = np.c_[parallel_scale, np.ones(len(origins))] * _METRES_PER_DEGREE
        ahead = self._interpolate_position(clipped_m + _HEADING_BASELINE_M)
        behind = self._interpolate_position(clipped_m - _HEADING_BASELINE_M)
        forward = (ahead - behind) * metres_per_degree
        forward /= np.hypot(*forward.T).clip(1e-9)[:, None]
        rightward = forward[:, ::-1] * (1, -1)
        shift_m = forward * (along_m - clipped_m)[:, None] + rightward * right_m[:, None]
        return (origins + shift_m / metres_per_degree).round(8)

    def _interpolate_position(self, along_m: np.ndarray) -> np.ndarray:
        after = np.searchsorted(self._distances_m, along_m).clip(1, len(self._distances_m) - 1)
        low_m, high_m = self._distances_m[after - 1], self._distances_m[after]
        weights = ((along_m - low_m) / (high_m - low_m)).clip(0, 1)[:, None]
        return self._lon_lat[after - 1] * (1 - weights) + self._lon_lat[after] * weights


def build_track(route: Route) -> Track | None:
    """Return the track through the route's fixes, or None if it has fewer than two.

    A receiver repeats its last fix until the next one, so only the first of a run is a position.
    """
    if route.lon_lat is None:
        return None
    fixes = np.flatnonzero(np.isfinite(route.lon_lat).all(1))
    fixes = fixes[np.diff(route.lon_lat[fixes], axis=0, prepend=np.inf).any(1)]
    distances_m, first_indices = np.unique(route.distances_m[fixes], return_index=True)
    if len(distances_m) < 2:
        return None
    return Track(distances_m, route.lon_lat[fixes[first_indices]])
