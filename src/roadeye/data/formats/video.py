"""Decoding a video, with frames numbered by timestamp so that a lost frame shifts no other."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from roadeye.core.errors import FileError
from roadeye.data.formats.images import check_size, convert_to_frame
from roadeye.data.formats.jpeg import check_jpeg
from roadeye.data.formats.timestamps import HIDDEN
from roadeye.data.formats.video_packets import (
    index_packets,
    list_video_streams,
    open_container,
    read_packets,
)

_DAMAGED = "the video is damaged here"
_DROPPED = "dropped from the video, or damaged: the timestamps have a gap here"
_TRUNCATED = "the video is damaged: it ends early, before this frame"


@dataclass(frozen=True)
class VideoFrame:
    """One frame's pixels, or the reason why it has none."""

    name: str
    rgb: np.ndarray | None = None
    fault: str = ""
    jpeg: bytes | None = None
    """The packet of a Motion JPEG frame, whose corruption FFmpeg does not always report."""

    def read_pixels(self, *, colour: bool) -> np.ndarray:
        """Return (H, W, 3) RGB or (H, W) grey uint8, or raise `FileError`."""
        if self.rgb is None:
            raise FileError(self.name, self.fault, "Copy the video again, or record it again")
        if self.jpeg is not None:
            check_jpeg(self.jpeg, self.name)
        return convert_to_frame(self.rgb, colour=colour)


class Video:
    """The main video stream of the file at `path`. Construction reads every packet once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.left_out: list[FileError] = []
        with open_container(path) as container:
            stream, *other_streams = list_video_streams(container)
            check_size((stream.cctx.width, stream.cctx.height), path)
            self.index = index_packets(container, stream, path)
        if other_streams:
            fault = f"{len(other_streams)} video streams after the first"
            remedy = "Extract each with `ffmpeg -map` to process it"
            self.left_out.append(FileError(path, fault, remedy))
        if self.index.leading_count:
            fault = f"{self.index.leading_count} frames before the first keyframe cannot be decoded"
            self.left_out.append(FileError(path, fault, "Frame 0 is that keyframe"))

    def get_frame_name(self, number: int) -> str:
        """Return the name of frame `number`, counted from 0."""
        return f"{self.path.stem}/{number:06d}"

    def read_frames(self, numbers: Iterator[int]) -> Iterator[VideoFrame]:
        """Yield the frame for each number. A number below its predecessor restarts the decoder."""
        decoded = self._decode_frames()
        current, previous_number = next(decoded, None), 0
        recorded_numbers = set(self.index.numbers.tolist())
        last_recorded_number = max(recorded_numbers)
        for number in numbers:
            if number < previous_number:
                decoded = self._decode_frames()
                current = next(decoded, None)
            previous_number = number
            while current and current[0] < number:
                current = next(decoded, None)
            name = self.get_frame_name(number)
            if current and current[0] == number:
                yield VideoFrame(name, _convert_to_upright_rgb(current[1]), jpeg=current[2])
            elif number in recorded_numbers:
                yield VideoFrame(name, fault=_DAMAGED)
            else:
                fault = _TRUNCATED if number > last_recorded_number else _DROPPED
                yield VideoFrame(name, fault=fault)

    def _decode_frames(self) -> Iterator[tuple[int, av.VideoFrame, bytes | None]]:
        """Yield (number, frame, Motion JPEG packet) for each intact frame, in display order."""
        numbers = self.index.numbers
        first_intact_number, next_index = 0, self.index.keyframe_indices[0]
        for packet_index, frame, jpeg in self._decode_packets():
            if frame is None or frame.is_corrupt:
                recovery_number = self.index.find_recovery_number(packet_index)
                first_intact_number = max(first_intact_number, recovery_number)
            if frame is None:
                continue
            # Without timestamps, count the frames, and resynchronise at each keyframe.
            next_index = max(next_index, packet_index) if frame.key_frame else next_index
            index = packet_index if self.index.has_pts else min(next_index, len(numbers) - 1)
            next_index += 1
            if numbers[[index, packet_index]].min() >= first_intact_number:
                yield int(numbers[index]), frame, jpeg

    def _decode_packets(self) -> Iterator[tuple[int, av.VideoFrame | None, bytes | None]]:
        """Yield (packet index, frame, Motion JPEG packet); the frame is None to report damage."""
        with open_container(self.path) as container:
            stream = list_video_streams(container)[0]
            decoder = stream.cctx
            decoder.options = {"err_detect": "crccheck+explode"}
            decoder.thread_count = 1  # Threads would report an error on a later packet.
            packets = enumerate(read_packets(container, stream))
            first_index, packet_count = self.index.keyframe_indices[0], len(self.index.numbers)
            for index, packet in islice(packets, first_index, packet_count):
                packet.pts = index  # The decoder copies it to the frame.
                jpeg = bytes(packet) if decoder.name == "mjpeg" else None
                is_damaged, frames = packet.is_corrupt or index in self.index.suspect_indices, []
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    is_damaged = self.index.numbers[index] != HIDDEN or packet.is_discard
                if is_damaged:
                    yield index, None, None
                yield from ((each.pts, each, jpeg) for each in frames if each.pts is not None)
            with suppress(av.FFmpegError):
                frames = decoder.decode(None)
                yield from ((each.pts, each, None) for each in frames if each.pts is not None)


def _convert_to_upright_rgb(frame: av.VideoFrame) -> np.ndarray:
    rgb = frame.to_ndarray(format="rgb24")
    rotations = [cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE]
    quarter_turns = round(frame.rotation / 90) % 4
    return cv2.rotate(rgb, rotations[quarter_turns - 1]) if quarter_turns else rgb
