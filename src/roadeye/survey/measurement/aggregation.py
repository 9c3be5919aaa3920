"""Accumulating the frames' outcomes into cracks, sections and unread road."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from roadeye.core.errors import FileError
from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.geometry.lanes import Marking, measure_carriageway_width
from roadeye.survey.measurement.coverage import FrameRange, assign_ranges, crop_fragments
from roadeye.survey.measurement.joining import FragmentJoiner, JoinedComponent
from roadeye.survey.measurement.placement import PlacedFrame
from roadeye.survey.measurement.quantities import Crack, measure_crack
from roadeye.survey.measurement.sections import RouteSections
from roadeye.survey.output.tables import CrackWriter, generate_lane_rows
from roadeye.survey.params import Rules
from roadeye.survey.positions.chainage import Route
from roadeye.survey.positions.coordinates import Track, build_track
from roadeye.survey.prediction.frames import FramePrediction, FramePredictor

_LONGEST_CRACK_COUNT = 9
_MARKING_PERSISTENCE_M = 30.0
_WIDTH_SAMPLE_COUNT = 9


@dataclass
class SurveyResult:
    """Everything that a survey reports, other than the rows of single cracks."""

    camera: Camera
    sections: list[RouteSections] = field(default_factory=list)
    unread: list[dict[str, Any]] = field(default_factory=list)
    """The rows of unread.csv."""
    flagged: list[dict[str, Any]] = field(default_factory=list)
    """The rows of flagged.csv."""
    left_out: list[FileError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences on the geometry, and on what was assumed."""
    crack_count: int = 0
    measured_frame_count: int = 0
    lane_frame_count: int = 0
    """The number of measured frames in which markings were found."""
    lane_lengths_m: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    longest_cracks: list[tuple[float, int, dict[str, Any], Crack]] = field(default_factory=list)
    """A heap of (length, id, row of cracks.csv, crack)."""
    uncertain_frames: list[tuple[float, str]] = field(default_factory=list)
    """A heap of (uncertain fraction, frame name)."""

    def get_total(self, name: str) -> float:
        """Return the sum over all routes of "road_m", or of a column of sections.csv."""
        if name == "unread_m":
            return max(0.0, self.get_total("road_m") - self.get_total("read_m"))
        return sum(sections.get_total(name) for sections in self.sections)


def _push_bounded(heap: list[Any], item: Any, max_size: int) -> None:
    """Add `item` to a heap that keeps its `max_size` largest items."""
    (heapq.heappush if len(heap) < max_size else heapq.heappushpop)(heap, item)


class SurveyAggregator:
    """Builds `result` route by route, and passes each crack to `writer` as it ends."""

    def __init__(self, predictor: FramePredictor, rules: Rules, writer: CrackWriter) -> None:
        self._camera, self._thresholds = predictor.camera, predictor.thresholds
        self._rules, self._writer, self._has_lanes = rules, writer, predictor.lanes is not None
        self.result = SurveyResult(predictor.camera)

    def add_route(self, route: Route, frames: Iterable[PlacedFrame]) -> None:
        """Measure one route from its frames, in order."""
        camera, track = self._camera, build_track(route)
        max_distance_m = camera.near_m + route.distances_m[-1] + camera.length_m
        sections = RouteSections(route, camera.near_m, max_distance_m, self._rules)
        self.result.sections.append(sections)
        joiner = FragmentJoiner(camera, self._thresholds)
        markings: list[Marking] = []
        markings_m, route_end_m = -np.inf, camera.near_m
        for frame_range, outcome in assign_ranges(frames, camera):
            first_m, route_end_m = self._get_distances(frame_range)
            if isinstance(outcome, FileError):
                row = self._describe_range(route, frame_range)
                self.result.unread.append(row | {"fault": outcome.fault})
            elif frame_range.end_row > frame_range.first_row:
                # Markings move little between frames, so the last ones found remain valid a while.
                if outcome.markings or first_m - markings_m > _MARKING_PERSISTENCE_M:
                    markings, markings_m = outcome.markings, first_m
                measured = replace(frame_range, markings=markings if self._has_lanes else None)
                self._add_frame(measured, outcome, sections)
                ended = joiner.add_fragments(measured, crop_fragments(outcome, measured))
                self._add_cracks(ended, sections, track)
        self._add_cracks(joiner.close_components(), sections, track)
        sections.add_interval(camera.near_m, route_end_m, road_m=1)

    def _get_distances(self, frame_range: FrameRange) -> tuple[float, float]:
        convert = self._camera.convert_to_distance
        return convert(frame_range.first_row), convert(frame_range.end_row)

    def _describe_range(self, route: Route, frame_range: FrameRange) -> dict[str, Any]:
        chainages_m = route.convert_to_chainage(np.array(self._get_distances(frame_range)))
        start_m, end_m = sorted(chainages_m.tolist())
        return {"frame": frame_range.frame, "route": route.name, "start_m": start_m, "end_m": end_m}

    def _add_frame(
        self, frame_range: FrameRange, prediction: FramePrediction, sections: RouteSections
    ) -> None:
        result, (first_m, last_m) = self.result, self._get_distances(frame_range)
        origin_m = self._camera.convert_to_distance(frame_range.origin_row)
        beyond_m = np.linspace(first_m, last_m, _WIDTH_SAMPLE_COUNT) - origin_m
        width_m = measure_carriageway_width(frame_range.markings, beyond_m, self._camera)
        is_flagged = prediction.warning is not None
        sections.add_interval(first_m, last_m, read_m=1, surveyed_m2=width_m, flagged_m=is_flagged)
        if is_flagged:
            row = self._describe_range(sections.route, frame_range)
            result.flagged.append(row | {"warning": prediction.warning})
        result.measured_frame_count += 1
        result.lane_frame_count += bool(prediction.markings)
        uncertainty = (prediction.uncertain_fraction, frame_range.frame)
        _push_bounded(result.uncertain_frames, uncertainty, self._rules.review)

    def _add_cracks(
        self, components: Iterable[JoinedComponent], sections: RouteSections, track: Track | None
    ) -> None:
        result = self.result
        for component in components:
            crack = measure_crack(component, self._camera, self._rules)
            result.crack_count += 1
            row = self._writer.write_crack(result.crack_count, crack, sections.route, track)
            sections.add_crack(crack)
            for lane_row in generate_lane_rows(row["id"], crack):
                result.lane_lengths_m[lane_row["lane"]] += lane_row["length_m"]
            entry = (crack.length_m, row["id"], row, crack)
            _push_bounded(result.longest_cracks, entry, _LONGEST_CRACK_COUNT)
