"""Joining fragments across consecutive frames, and then applying the A/L filter.

Rows count along the route. Only the cracks that reach the latest frame's far edge are in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import maximum_filter1d

from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.measurement.coverage import FrameRange
from roadeye.survey.positions.routes import ALIGNMENT_TOLERANCE_M
from roadeye.survey.prediction.frames import Fragment
from roadeye.tasks.cracks.components import Component
from roadeye.tasks.cracks.params import CrackThresholds
from roadeye.tasks.cracks.postprocessing import passes_filter

_MAX_PENDING_ROWS = 6000


@dataclass
class JoinedComponent:
    """One crack, as far as it has been joined, in raster pixels."""

    fragments: list[Fragment]
    """Those whose centre lines have not been traced yet."""
    ranges: dict[int, FrameRange]
    """By first row."""
    row_areas_px: list[tuple[int, np.ndarray]]
    """For each fragment, its first row and its pixel count in each row."""
    confidence_sum: float
    """The sum of its pixels' probabilities."""
    is_truncated: bool
    """Whether it reaches the edge of the corridor, or of the road that was read."""
    centre_lines: list[np.ndarray] = field(default_factory=list)
    length_px: float = 0

    def merge_component(self, other: JoinedComponent) -> None:
        """Add all of `other` to this component."""
        self.fragments += other.fragments
        self.ranges |= other.ranges
        self.row_areas_px += other.row_areas_px
        self.confidence_sum += other.confidence_sum
        self.is_truncated |= other.is_truncated
        self.centre_lines += other.centre_lines
        self.length_px += other.length_px

    def add_centre_lines(self, part: Component) -> None:
        """Add the centre lines and length of `part`. A round spot's is its horizontal diameter."""
        height, width = part.mask.shape
        corner = (part.left - 0.5, part.top - 0.5)
        self.centre_lines += part.lines or [
            np.array([[0, height / 2], [width, height / 2]]) + corner
        ]
        self.length_px += part.length_px


class FragmentJoiner:
    """Joins the fragments of one route."""

    def __init__(self, camera: Camera, thresholds: CrackThresholds) -> None:
        self._thresholds, self._column_count = thresholds, camera.column_count
        self._tolerance_px = camera.count_pixels(ALIGNMENT_TOLERANCE_M)
        self._end_row = -1
        self._open: list[tuple[JoinedComponent, np.ndarray]] = []
        """Each with a mask of the columns in which the next frame may continue it."""

    def add_fragments(
        self, frame_range: FrameRange, fragments: list[Fragment]
    ) -> Iterator[JoinedComponent]:
        """Add the next frame's fragments. Yield the cracks that have ended and pass the filter."""
        first_row, end_row = frame_range.first_row, frame_range.end_row
        follows_gap = first_row != self._end_row
        if follows_gap:
            yield from self.close_components()
        earlier, self._open, self._end_row = self._open, [], end_row
        components = [component for component, _ in earlier]
        far_edges = [np.zeros(self._column_count, bool)] * len(earlier)
        groups = DisjointSet(range(len(earlier) + len(fragments)))
        for index, fragment in enumerate(fragments, len(earlier)):
            near_edge = self._project_rows(fragment, first_row, first_row + self._tolerance_px)
            for earlier_index, (_, columns) in enumerate(earlier):
                if (columns & near_edge).any():
                    groups.merge(earlier_index, index)
            is_at_side = fragment.left == 0 or fragment.right == self._column_count
            is_truncated = is_at_side or (follows_gap and fragment.top == first_row)
            components.append(_start_component(fragment, frame_range, is_truncated=is_truncated))
            far_edges.append(self._project_rows(fragment, end_row - self._tolerance_px, end_row))
        for members in sorted(map(sorted, groups.subsets())):
            component = components[members[0]]
            for index in members[1:]:
                component.merge_component(components[index])
            far_edge = np.any([far_edges[index] for index in members], axis=0)
            if far_edge.any():
                _trace_oldest_rows(component)
                columns = maximum_filter1d(far_edge, 2 * self._tolerance_px + 1)
                self._open.append((component, columns))
            else:
                yield from self._filter_component(component)

    def close_components(self) -> Iterator[JoinedComponent]:
        """End the open cracks, at a gap or the route's end. Yield those that pass the filter."""
        ended, self._open = self._open, []
        for component, _ in ended:
            yield from self._filter_component(replace(component, is_truncated=True))

    def _project_rows(self, fragment: Fragment, first_row: int, end_row: int) -> np.ndarray:
        """Return a mask of the raster columns that `fragment` occupies within these rows."""
        rows = fragment.mask[max(0, first_row - fragment.top) : max(0, end_row - fragment.top)]
        columns = np.zeros(self._column_count, bool)
        columns[fragment.left : fragment.right] = rows.any(0)
        return columns

    def _filter_component(self, component: JoinedComponent) -> Iterator[JoinedComponent]:
        remainder = _build_component(_merge_fragments(component.fragments))
        remainder.is_truncated = component.is_truncated
        if component.centre_lines or passes_filter(remainder, self._thresholds):
            component.add_centre_lines(remainder)
            component.fragments = []
            yield component


def _start_component(
    fragment: Fragment, frame_range: FrameRange, *, is_truncated: bool
) -> JoinedComponent:
    row_areas_px = np.count_nonzero(fragment.mask, axis=1)
    return JoinedComponent(
        fragments=[fragment],
        ranges={frame_range.first_row: frame_range},
        row_areas_px=[(fragment.top, row_areas_px)],
        confidence_sum=float(row_areas_px.sum()) * fragment.confidence,
        is_truncated=is_truncated,
    )


def _merge_fragments(fragments: list[Fragment]) -> Fragment:
    left, top = min(f.left for f in fragments), min(f.top for f in fragments)
    right, bottom = max(f.right for f in fragments), max(f.bottom for f in fragments)
    mask = np.zeros((bottom - top, right - left), bool)
    for f in fragments:
        mask[f.top - top : f.bottom - top, f.left - left : f.right - left] |= f.mask
    return Fragment(left, top, mask, 0)


def _build_component(fragment: Fragment) -> Component:
    pixels = fragment.mask.view(np.uint8)
    outlines, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return Component(fragment.left, fragment.top, fragment.mask, np.concatenate(outlines))


def _trace_oldest_rows(component: JoinedComponent) -> None:
    """Trace and release the first part of a long crack, which may run for kilometres.

    It is divided at its narrowest row, so that no transverse branch is split.
    """
    span = max(f.bottom for f in component.fragments) - min(f.top for f in component.fragments)
    if span <= _MAX_PENDING_ROWS:
        return
    merged = _merge_fragments(component.fragments)
    first_row, end_row = span * 3 // 4, span * 7 // 8
    row = first_row + int(merged.mask[first_row:end_row].sum(1).argmin())
    component.add_centre_lines(_build_component(replace(merged, mask=merged.mask[:row])))
    left, _, width, _ = cv2.boundingRect(merged.mask[row:].view(np.uint8))
    remainder = merged.mask[row:, left : left + width].copy()
    component.fragments = [Fragment(merged.left + left, merged.top + row, remainder, 0)]
