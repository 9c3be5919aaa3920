"""Assigning each row of road to the one frame that sees it best. Rows count along the route."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from roadeye.core.errors import FileError
from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.geometry.lanes import Marking
from roadeye.survey.measurement.placement import PlacedFrame
from roadeye.survey.positions.routes import ALIGNMENT_TOLERANCE_M
from roadeye.survey.prediction.frames import Fragment, FramePrediction
from roadeye.survey.prediction.scheduling import Outcome
from roadeye.tasks.cracks.components import find_components

_SCALE_TOLERANCE = 0.002  # A gap of this fraction of a frame's length is a rounded scale.
_SEAM_WINDOW_M = 0.4
_SEAM_SHIFT_COST_M = 0.1  # The width of crack that the largest shift of a seam must avoid.


@dataclass(frozen=True)
class FrameRange:
    """The rows from `first_row` to before `end_row`, of a frame that starts at `origin_row`."""

    frame: str
    origin_row: int
    first_row: int
    end_row: int
    markings: list[Marking] | None = None
    """As in `locate_points`."""


def assign_ranges(
    frames: Iterable[PlacedFrame], camera: Camera
) -> Iterator[tuple[FrameRange, Outcome]]:
    """Yield one non-overlapping, possibly empty range for each frame, in order.

    The range of an unread frame is the part of its road that no readable frame covers.
    """
    previous: PlacedFrame | None = None
    first_row = 0
    unread: list[PlacedFrame] = []
    for frame in frames:
        if isinstance(frame.outcome, FileError):
            unread.append(frame)
            continue
        end_row, next_row = 0, frame.origin_row
        if previous:
            end_row, next_row = _find_boundary(previous, frame, camera)
            end_row, next_row = max(end_row, first_row), max(next_row, first_row)
            yield _make_range(previous, first_row, end_row)
        yield from _divide_gap(unread, end_row, next_row, camera)
        previous, first_row, unread = frame, next_row, []
    end_row = _get_end_row(previous) if previous else 0
    if previous:
        yield _make_range(previous, first_row, end_row)
    if unread and previous and unread[-1].origin_row == previous.origin_row:
        yield from _divide_gap(unread, end_row, end_row, camera)  # The route ends at a standstill.
    elif unread:
        yield from _divide_gap(unread, end_row, unread[-1].origin_row + camera.row_count, camera)


def _make_range(frame: PlacedFrame, first_row: int, end_row: int) -> tuple[FrameRange, Outcome]:
    return FrameRange(frame.name, frame.origin_row, first_row, end_row), frame.outcome


def _get_prediction(frame: PlacedFrame) -> FramePrediction:
    assert isinstance(frame.outcome, FramePrediction)
    return frame.outcome


def _get_end_row(frame: PlacedFrame) -> int:
    return frame.origin_row + _get_prediction(frame).row_count


def _divide_gap(
    frames: list[PlacedFrame], first_row: int, end_row: int, camera: Camera
) -> Iterator[tuple[FrameRange, Outcome]]:
    """Divide the rows from `first_row` to `end_row` among the unread `frames` that lie there."""
    next_rows = [*(frame.origin_row for frame in frames), end_row][1:]
    for frame, next_row in zip(frames, next_rows, strict=True):
        rows = (frame.origin_row, min(next_row, frame.origin_row + camera.row_count))
        yield _make_range(frame, *np.clip(rows, first_row, end_row).tolist())


def _find_boundary(earlier: PlacedFrame, later: PlacedFrame, camera: Camera) -> tuple[int, int]:
    """Return the row at which `earlier` ends and the row at which `later` begins."""
    overlap = _get_end_row(earlier) - later.origin_row
    if overlap > 0:
        seam_row = _find_seam(earlier, later, overlap, camera)
        return seam_row, seam_row
    tolerance_m = max(ALIGNMENT_TOLERANCE_M, _SCALE_TOLERANCE * camera.length_m)
    is_adjacent = -overlap <= max(2, camera.count_pixels(tolerance_m))
    return later.origin_row if is_adjacent else _get_end_row(earlier), later.origin_row


def _find_seam(earlier: PlacedFrame, later: PlacedFrame, overlap: int, camera: Camera) -> int:
    """Return a row of the overlap that is clear of both frames' edges and of transverse cracks.

    A network misses cracks at an edge. A crack on the seam would be lost or counted twice if the
    positions were slightly wrong.
    """
    margin = int(min(overlap / 2, camera.trailing_margin_m / camera.m_per_px))
    max_shift = min(margin, later.origin_row - earlier.origin_row) // 2
    crack_widths_m = np.zeros(overlap)
    for frame in (earlier, later):
        for fragment in _get_prediction(frame).fragments:
            top = fragment.top + frame.origin_row - later.origin_row
            rows = fragment.mask[max(0, -top) : max(0, overlap - top)]
            crack_widths_m[max(0, top) :][: len(rows)] += rows.sum(1) * camera.m_per_px
    mean_widths_m = uniform_filter1d(crack_widths_m, camera.count_pixels(_SEAM_WINDOW_M))
    shifts = np.arange(-max_shift, max_shift + 1)
    costs = mean_widths_m[margin + shifts] + _SEAM_SHIFT_COST_M * np.abs(shifts) / (max_shift + 1)
    return later.origin_row + margin + int(shifts[costs.argmin()])


def crop_fragments(prediction: FramePrediction, frame_range: FrameRange) -> list[Fragment]:
    """Return the connected parts of the fragments within `frame_range`, in rows of the route.

    If the range exceeds the prediction by a few rows, the prediction's last row is repeated.
    """
    origin_row, first_row, end_row = (
        frame_range.origin_row,
        frame_range.first_row,
        frame_range.end_row,
    )
    missing_rows = end_row - origin_row - prediction.row_count
    cropped = []
    for fragment in prediction.fragments:
        mask, top = fragment.mask, fragment.top + origin_row
        if missing_rows > 0 and fragment.bottom == prediction.row_count:
            mask = np.pad(mask, [(0, missing_rows), (0, 0)], "edge")
        inside = mask[max(0, first_row - top) : max(0, end_row - top)]
        if len(inside) == len(mask):
            cropped.append(replace(fragment, top=top, mask=mask))
        elif len(inside):
            left, top = fragment.left, max(top, first_row)
            cropped += [
                Fragment(left + part.left, top + part.top, part.mask, fragment.confidence)
                for part in find_components(np.ascontiguousarray(inside))
            ]
    return cropped
