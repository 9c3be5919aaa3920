"""Getting each frame's prediction in driving order: from the journal, or else from the models."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.frames import FrameSource, InputFrame
from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.positions.chainage import Route
from roadeye.survey.positions.index import MAX_SLIP_M
from roadeye.survey.prediction.frames import FramePrediction, FramePredictor
from roadeye.survey.prediction.journal import Journal


@dataclass(frozen=True)
class Job:
    """A request for the nearest `row_count` raster rows of the frame called `name`."""

    name: str
    row_count: int
    frame: InputFrame | None = None
    """None if the frame is missing from the input."""
    stamp: str = ""
    """The journal's key for this version of the frame; empty if its file is absent."""
    stored: bytes | None = None

    @property
    def is_new(self) -> bool:
        """Whether it needs the models."""
        return self.frame is not None and self.stored is None


type Outcome = FramePrediction | FileError
type JobRunner = Callable[[Iterable[Job]], Iterator[tuple[Job, Outcome]]]
"""Yields each job with its outcome, in the order given."""


def run_job(predictor: FramePredictor, job: Job) -> Outcome:
    """Return the frame's prediction, or the reason why it is unread."""
    if job.frame is None:
        return FileError(job.name, "absent from the input", "Restore it")
    if job.stored is not None:
        return FramePrediction.decode(job.stored)
    try:
        return predictor.predict_frame(job.frame, job.row_count)
    except FileError as error:
        return FileError(error.path, error.fault, error.remedy)  # The traceback holds the pixels.


def make_local_runner(predictor: FramePredictor) -> JobRunner:
    """Return a runner that uses this process's threads."""
    return partial(predictor.cracks.map_items, lambda job: (job, run_job(predictor, job)))


def predict_routes(
    routes: list[Route], camera: Camera, source: FrameSource, journal: Journal, run_jobs: JobRunner
) -> Generator[Outcome]:
    """Yield one outcome for each frame of each route, and store the new predictions."""
    present = set(source.names)
    frames = source.select_frames(n for route in routes for n in route.frames if n in present)

    def make_job(name: str, row_count: int) -> Job:
        if name not in present:
            return Job(name, row_count)
        frame = next(frames)
        stamp = frame.stamp and f"{frame.stamp} {row_count}"
        return Job(name, row_count, frame, stamp, journal.read_prediction(name, stamp))

    jobs = (
        make_job(name, row_count)
        for route in routes
        for name, row_count in zip(route.frames, _count_needed_rows(route, camera), strict=True)
    )
    for job, outcome in run_jobs(jobs):
        if job.is_new and isinstance(outcome, FramePrediction):
            journal.write_prediction(job.name, job.stamp, outcome.encode())
        yield outcome


def _count_needed_rows(route: Route, camera: Camera) -> list[int]:
    """Return how many rows of each frame may be measured. Later frames see the others better."""
    distances_m = np.r_[route.distances_m, np.inf]
    # Frames within MAX_SLIP_M may turn out to have been taken at a standstill.
    next_m = distances_m[np.searchsorted(distances_m, route.distances_m + MAX_SLIP_M, "right")]
    needed_m = next_m - route.distances_m + 2 * camera.trailing_margin_m
    return np.ceil(needed_m / camera.m_per_px).clip(max=camera.row_count).astype(int).tolist()
