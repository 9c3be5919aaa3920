"""`roadeye predict`: from a stream of frames to output files, in bounded memory."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2

from roadeye.core.console import track_progress
from roadeye.core.errors import FileError, RoadeyeError, format_bullet_list
from roadeye.core.files import replace_atomically, write_file_atomically
from roadeye.data.formats.frames import FrameSource, InputFrame
from roadeye.data.formats.images import encode_image, get_size
from roadeye.data.formats.outputs import open_output_directory
from roadeye.data.formats.review import write_labelme_pair
from roadeye.data.formats.tusimple import format_tusimple_line
from roadeye.inference.model import Model

_MIN_FRAMES_FOR_PROCESSES = 200  # Starting the processes takes about a second.
_LABELME_DIRECTORY = "labelme"
_TUSIMPLE_FILE = "tusimple.json"
_RELEASED_OUTPUTS = ("masks/**/*.png", "lanes/**/*.lines.txt", "overlays/**/*.jpg", _TUSIMPLE_FILE)


@dataclass(frozen=True)
class OutputOptions:
    """The outputs to write in addition to masks or lanes."""

    overlays: bool = False
    labelme: bool = False
    tusimple: bool = False


@dataclass(frozen=True)
class PredictionSummary:
    """The frames of a run that need the user's attention."""

    errors: list[FileError] = field(default_factory=list)
    """Frames that could not be decoded. They have no outputs."""
    warnings: list[str] = field(default_factory=list)
    """The name and the reason for each predicted frame that is unusable or unfamiliar."""


class _FrameResult(NamedTuple):
    tusimple_line: str
    warning: str | None


def predict_frames(
    model: Model, source: FrameSource, output_directory: Path, options: OutputOptions
) -> PredictionSummary:
    """Replace the run in `output_directory` by the outputs of every readable frame of `source`."""
    if options.tusimple and model.task.name != "lanes":
        raise RoadeyeError("--tusimple needs a lane model.")
    cv2.setNumThreads(1)  # Each core already has its own frame.
    summary = PredictionSummary()
    with (
        open_output_directory(
            output_directory,
            "predict",
            source.path,
            review_directory=_LABELME_DIRECTORY,
            released_outputs=_RELEASED_OUTPUTS,
        ) as staging,
        ExitStack() as stack,
    ):
        if options.tusimple:
            temporary_path = stack.enter_context(replace_atomically(staging / _TUSIMPLE_FILE))
            tusimple_file = stack.enter_context(temporary_path.open("wb"))
        # Closed first, so that no thread writes to `staging` while it is being removed.
        results = stack.enter_context(closing(_process_frames(model, source, staging, options)))
        for result in track_progress(results, "Predicting", len(source)):
            if isinstance(result, FileError):
                summary.errors.append(result)
                continue
            if result.warning:
                summary.warnings.append(result.warning)
            if options.tusimple:
                tusimple_file.write(result.tusimple_line.encode())
        if len(summary.errors) == len(source):  # Raised here to preserve the previous run.
            raise make_unreadable_frames_error(summary.errors)
    return summary


def make_unreadable_frames_error(errors: list[FileError]) -> RoadeyeError:
    """Return one error that lists every frame in `errors`."""
    error_list = format_bullet_list(errors, len(errors))
    return RoadeyeError(f"These frames could not be read:\n{error_list}")


def _process_frames(
    model: Model, source: FrameSource, output_directory: Path, options: OutputOptions
) -> Generator[_FrameResult | FileError]:
    process_frame = partial(_process_frame, output_directory, options)
    if model.device != "cpu" and len(source) >= _MIN_FRAMES_FOR_PROCESSES:
        from roadeye.inference.workers import map_in_processes

        yield from map_in_processes(model, process_frame, source)
    else:
        yield from model.map_items(partial(process_frame, model), source)


def _process_frame(
    output_directory: Path, options: OutputOptions, model: Model, frame: InputFrame
) -> _FrameResult | FileError:
    try:
        return _write_outputs(output_directory, options, model, frame)
    except FileError as error:
        return FileError(error.path, error.fault, error.remedy)  # The traceback holds the frame.


def _write_outputs(
    output_directory: Path, options: OutputOptions, model: Model, frame: InputFrame
) -> _FrameResult:
    image = frame.read(colour=model.task.colour)
    prediction, size = model.predict(image), get_size(image)
    name, content = prediction.encode_file(frame.stem)
    write_file_atomically(output_directory / name, content)
    if options.overlays:
        overlay = encode_image(prediction.overlay(frame.read(colour=True)), ".jpg")
        write_file_atomically(output_directory / "overlays" / f"{frame.stem}.jpg", overlay)
    if options.labelme:
        shapes = prediction.convert_to_shapes(model.bundle.label)
        write_labelme_pair(output_directory / _LABELME_DIRECTORY, frame, shapes, size)
    reason = None
    if model.task.name == "cracks":
        assessment = model.assess_frame(image)
        reason = assessment.fault or assessment.warning
    line = format_tusimple_line(frame.name, prediction.lanes, size) if options.tusimple else ""
    return _FrameResult(line, reason and f"{frame.name}: {reason}")
