"""The tables and the map of single cracks, which are written as each crack ends."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from roadeye.core.files import replace_atomically
from roadeye.data.formats.tables import open_table_writer
from roadeye.survey.geometry.lanes import OFF_CARRIAGEWAY, format_lane
from roadeye.survey.measurement.quantities import Crack
from roadeye.survey.positions.chainage import Route, format_stake
from roadeye.survey.positions.coordinates import Track

_CRACK_COLUMNS = (
    *("id", "route", "stake", "start_m", "end_m", "offset_m", "length_m", "width_m", "area_m2"),
    *("direction", "lane", "wheel_path_m", "off_carriageway_m", "confidence"),
    *("first_frame", "last_frame", "frames"),
)
_LANE_COLUMNS = ("id", "lane", "length_m", "wheel_path_m")


def _build_crack_row(crack_id: int, crack: Crack, route: Route) -> dict[str, Any]:
    chainages_m = route.convert_to_chainage(np.concatenate(crack.lines_m)[:, 1])
    lengths_m = {int(n): crack.steps_m[crack.lanes == n].sum() for n in np.unique(crack.lanes)}
    return {
        "id": crack_id,
        "route": route.name,
        "stake": format_stake(chainages_m.min()),
        "start_m": float(chainages_m.min()),
        "end_m": float(chainages_m.max()),
        "offset_m": float(np.average(crack.points_m[:, 0], weights=crack.steps_m)),
        "length_m": crack.length_m,
        "width_m": crack.area_m2 / crack.length_m,
        "area_m2": crack.area_m2,
        "direction": crack.direction,
        "lane": format_lane(max(lengths_m, key=lengths_m.__getitem__)),
        "wheel_path_m": float(crack.steps_m[crack.is_in_wheel_path].sum()),
        "off_carriageway_m": float(lengths_m.get(OFF_CARRIAGEWAY, 0)),
        "confidence": crack.confidence,
        "first_frame": crack.ranges[0].frame,
        "last_frame": crack.ranges[-1].frame,
        "frames": len(crack.ranges),
    }


def generate_lane_rows(crack_id: int, crack: Crack) -> Iterator[dict[str, Any]]:
    """Yield a row of crack_lanes.csv for each lane in which `crack` lies."""
    for lane in np.unique(crack.lanes):
        steps_m = crack.steps_m * (crack.lanes == lane)
        yield {
            "id": crack_id,
            "lane": format_lane(int(lane)),
            "length_m": float(steps_m.sum()),
            "wheel_path_m": float(steps_m[crack.is_in_wheel_path].sum()),
        }


class CrackWriter:
    """Writes cracks.csv, crack_lanes.csv and optionally cracks.geojson, until `stack` closes."""

    def __init__(self, stack: ExitStack, directory: Path, *, with_map: bool) -> None:
        enter = stack.enter_context
        self._write_row = enter(open_table_writer(directory / "cracks.csv", _CRACK_COLUMNS))
        self._write_lane = enter(open_table_writer(directory / "crack_lanes.csv", _LANE_COLUMNS))
        self._map = enter(_open_geojson(directory / "cracks.geojson")) if with_map else None
        self._separator = ""

    def write_crack(
        self, crack_id: int, crack: Crack, route: Route, track: Track | None
    ) -> dict[str, Any]:
        """Write one crack, on the map too if it has a `track`. Return its row of cracks.csv."""
        row = _build_crack_row(crack_id, crack, route)
        self._write_row(row)
        for lane_row in generate_lane_rows(crack_id, crack):
            self._write_lane(lane_row)
        if self._map and track:
            lines = [track.convert_to_lon_lat(line).tolist() for line in crack.lines_m]
            geometry = {"type": "MultiLineString", "coordinates": lines}
            feature = {"type": "Feature", "geometry": geometry, "properties": row}
            self._map.write(self._separator + json.dumps(feature, ensure_ascii=False))
            self._separator = ",\n"
        return row


@contextmanager
def _open_geojson(path: Path) -> Iterator[TextIO]:
    with replace_atomically(path) as partial, partial.open("w", encoding="utf-8") as stream:
        stream.write('{"type": "FeatureCollection", "features": [\n')
        yield stream
        stream.write("\n]}\n")
