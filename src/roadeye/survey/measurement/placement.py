"""Placing frames along a route, given which of them repeat an earlier view.

A repeat is a standstill or a frozen camera. With an index, the chainage distinguishes them. Without
one, sensor noise does: only a frozen camera repeats every pixel.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from roadeye.core.errors import FileError
from roadeye.inference.quality import is_identical, is_same_view
from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.positions.chainage import Route
from roadeye.survey.positions.index import MAX_SLIP_M
from roadeye.survey.positions.routes import MIN_ADVANCE_M
from roadeye.survey.prediction.frames import FramePrediction
from roadeye.survey.prediction.scheduling import Outcome


@dataclass(frozen=True)
class PlacedFrame:
    """A frame whose raster starts at `origin_row`, counted along the route."""

    name: str
    origin_row: int
    outcome: Outcome


class FramePlacer:
    """Drops the frames taken at a standstill, and makes those of a frozen camera unread."""

    def __init__(self, camera: Camera, *, has_index: bool, is_video: bool) -> None:
        self._camera, self._has_index, self._is_video = camera, has_index, is_video
        self._standstill_frames: list[str] = []
        self._frozen_count = 0
        self.left_out: list[FileError] = []
        """The frames that show other road than an earlier frame with the same chainage."""

    def place_frames(self, route: Route, outcomes: Iterable[Outcome]) -> Iterator[PlacedFrame]:
        """Yield frames in order of position. `outcomes` has one item per frame of `route`."""
        frames = zip(route.frames, route.distances_m.tolist(), outcomes, strict=True)
        if self._has_index:
            return self._place_by_index(frames)
        return self._place_by_count(frames, route)

    def describe_repeats(self) -> list[str]:
        """Return a note on each assumption made about repeated views."""
        notes = []
        if frames := self._standstill_frames:
            consequence = "" if self._has_index else ", and did not advance the chainage"
            notes.append(
                f"{len(frames):,} frames, from {frames[0]}, repeat the view of an earlier one. "
                f"They were taken as a standstill{consequence}."
            )
        if self._frozen_count and not self._has_index:
            notes.append(
                f"{self._frozen_count:,} frames are identical to an earlier one. They were taken "
                "as a frozen camera on a moving van. If the van stood, every later chainage is "
                "wrong: give --index."
            )
        return notes

    def _place_by_index(
        self, frames: Iterable[tuple[str, float, Outcome]]
    ) -> Iterator[PlacedFrame]:
        reference: FramePrediction | None = None
        reference_name, reference_m = "", 0.0
        for name, distance_m, outcome in frames:
            if reference and isinstance(outcome, FramePrediction):
                advance_m = distance_m - reference_m
                if is_same_view(reference.signature, outcome.signature):
                    if advance_m < min(MAX_SLIP_M, 0.9 * self._camera.length_m):
                        self._standstill_frames.append(name)
                        continue
                    outcome = self._record_frozen_frame(name, f"the same view as {reference_name}")
                elif advance_m < MIN_ADVANCE_M:
                    if advance_m == 0:
                        fault = f"has the chainage of {reference_name}, but another view"
                        self.left_out.append(FileError(name, fault, "Check the index"))
                    continue
            if isinstance(outcome, FramePrediction):
                reference, reference_name, reference_m = outcome, name, distance_m
            yield self._place_frame(name, distance_m, outcome)

    def _place_by_count(
        self, frames: Iterable[tuple[str, float, Outcome]], route: Route
    ) -> Iterator[PlacedFrame]:
        reference: FramePrediction | None = None
        reference_name, reference_index, is_standing = "", -1, False
        unread: list[tuple[str, FileError]] = []  # Since the reference: perhaps at a standstill.
        for name, _, outcome in frames:
            if isinstance(outcome, FileError):
                unread.append((name, outcome))
            elif not reference or not is_same_view(reference.signature, outcome.signature):
                yield from self._place_in_sequence(unread, route, reference_index + 1)
                reference_index += len(unread) + 1
                yield self._place_frame(name, route.distances_m[reference_index], outcome)
                reference, reference_name, is_standing, unread = outcome, name, False, []
            elif self._is_frozen(reference, outcome) and not is_standing:
                unread.append(
                    (name, self._record_frozen_frame(name, f"identical to {reference_name}"))
                )
            else:
                for unread_name, error in unread:
                    yield self._place_frame(unread_name, route.distances_m[reference_index], error)
                self._standstill_frames.append(name)
                is_standing, unread = True, []
        yield from self._place_in_sequence(unread, route, reference_index + 1)

    def _place_in_sequence(
        self, unread: list[tuple[str, FileError]], route: Route, first_index: int
    ) -> Iterator[PlacedFrame]:
        for index, (name, error) in enumerate(unread, first_index):
            yield self._place_frame(name, route.distances_m[index], error)

    def _is_frozen(self, reference: FramePrediction, repeat: FramePrediction) -> bool:
        """A video encoder removes sensor noise, so in a video a standstill may be identical too."""
        return not self._is_video and is_identical(reference.signature, repeat.signature)

    def _place_frame(self, name: str, distance_m: float, outcome: Outcome) -> PlacedFrame:
        return PlacedFrame(name, round(distance_m / self._camera.m_per_px), outcome)

    def _record_frozen_frame(self, name: str, evidence: str) -> FileError:
        self._frozen_count += 1
        return FileError(name, f"frozen ({evidence})", "Check the camera")
