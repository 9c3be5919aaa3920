"""Opening a video, and indexing its packets without decoding them."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from roadeye.core.errors import FileError
from roadeye.data.formats.timestamps import HIDDEN, count_frame_steps, number_packets

_MAX_MISSING_FRAME_COUNT = 1_000_000
_ZERO_RUN = bytes(16)


@dataclass(frozen=True)
class PacketIndex:
    """The packets of one video stream, in decoding order."""

    numbers: np.ndarray
    """(N,) each packet's frame number, or `HIDDEN`."""
    keyframe_indices: np.ndarray
    suspect_indices: set[int]
    """Damaged packets that the decoder may accept."""
    has_pts: bool
    """If not, `numbers` is in decoding order even where the codec reorders frames."""
    frame_count: int
    """It includes the frames that were dropped, and those lost by truncation."""
    leading_count: int
    """The number of frames before the first keyframe, which cannot be decoded."""
    checksum: int

    def find_recovery_number(self, packet_index: int) -> int:
        """Return the number of the next keyframe: frames before it may refer to the packet."""
        later_indices = self.keyframe_indices[self.keyframe_indices > packet_index]
        return max(0, self.numbers[later_indices[0]]) if len(later_indices) else self.frame_count


def open_container(path: Path) -> InputContainer:
    """Open a file that has a video stream, or raise `FileError`."""
    # With sortdts, an AVI file is read through its index, which damage cannot renumber.
    with suppress(av.FFmpegError):
        container = av.open(path.resolve(), options={"fflags": "+genpts+sortdts"})
        if list_video_streams(container):
            return container
        container.close()
    raise FileError(path, "truncated or not a video", "Copy it again")


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the decodable video streams, without cover art. The first is the main one."""
    cover_art = av.stream.Disposition.attached_pic
    return [
        each for each in container.streams.video if each.cctx and not each.disposition & cover_art
    ]


def read_packets(container: InputContainer, *streams: av.stream.Stream) -> Iterator[av.Packet]:
    """Yield the non-empty packets of `streams`, up to the end or the first read error."""
    with suppress(av.FFmpegError):  # The remaining frames are reported as truncated.
        yield from (packet for packet in container.demux(*streams) if packet.size)


def index_packets(container: InputContainer, stream: av.VideoStream, path: Path) -> PacketIndex:
    """Read every packet of `stream` once. Errors name `path`."""
    rows: list[tuple[int | None, int | None, bool, bool, bool]] = []
    end_seconds, checksum = dict[int, float](), 0
    for packet in read_packets(container, stream, *container.streams.audio):
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is not None:
            end = float((timestamp + (packet.duration or 0)) * packet.time_base)
            end_seconds[packet.stream_index] = max(end, end_seconds.get(packet.stream_index, 0))
        if packet.stream_index == stream.index:
            content = bytes(packet)
            flags = (packet.is_keyframe, packet.is_discard, _ZERO_RUN in content)
            rows.append((packet.pts, packet.dts, *flags))
            checksum = zlib.crc32(content, checksum)
    columns = np.array(rows, float).reshape(-1, 5).T
    (pts, dts), (is_keyframe, is_discarded, has_zero_run) = columns[:2], columns[2:] > 0
    if not is_keyframe.any() or is_discarded.all():
        raise FileError(path, "truncated, or a video without frames", "Copy it again")

    numbers, interval = number_packets(pts, dts, is_keyframe, is_discarded)
    frame_count = int(numbers.max()) + 1
    interval_seconds = interval * float(stream.time_base or 0)
    missing_seconds = _measure_missing_seconds(container, stream, end_seconds)
    if stream.frames != len(rows) and 0 < 1.5 * interval_seconds < missing_seconds:
        frame_count += round(missing_seconds / interval_seconds)
    if frame_count - len(rows) > _MAX_MISSING_FRAME_COUNT:
        fault = f"its timestamps skip {frame_count - len(rows):,} frames"
        raise FileError(path, fault, "Copy it again, or split it into its recordings")

    is_suspect = np.zeros(len(rows), bool)
    # Valid H.264 has no run of zeros, yet one may decode without an error. Some cameras pad.
    is_padded = has_zero_run.mean() > 0.25 or has_zero_run[is_keyframe].mean() > 0.5
    if stream.cctx.name in ("h264", "hevc") and not is_padded:
        is_suspect |= has_zero_run
    # These formats lose packets without an error, and later frames refer to the lost ones.
    if container.format.name in ("mpegts", "mpeg"):
        is_gap = count_frame_steps(np.diff(dts)) > 1
        is_suspect |= np.r_[is_gap, False] | np.r_[False, is_gap]
    return PacketIndex(
        numbers=numbers,
        keyframe_indices=np.flatnonzero(is_keyframe),
        suspect_indices=set(np.flatnonzero(is_suspect).tolist()),
        has_pts=container.format.name != "avi" and not np.isnan(pts).any(),
        frame_count=frame_count,
        leading_count=int(np.count_nonzero((numbers == HIDDEN) & ~is_discarded)),
        checksum=checksum,
    )


def _measure_missing_seconds(
    container: InputContainer, stream: av.VideoStream, end_seconds: dict[int, float]
) -> float:
    """Return the declared duration less the end of the last packet; `end_seconds` is by stream."""
    # FFmpeg shortens the duration of a truncated AVI file, but not its frame count.
    duration = stream.frames if container.format.name == "avi" else stream.duration
    if duration and stream.time_base:
        return float(duration * stream.time_base) - end_seconds.get(stream.index, np.inf)
    return (container.duration or 0) / av.time_base - max(end_seconds.values(), default=np.inf)
