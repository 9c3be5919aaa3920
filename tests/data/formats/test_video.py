import pickle
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.frames import FrameSource

FRAME_COUNT, KEYFRAME_INTERVAL = 40, 10
BACKGROUND = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 40, (96 + 200, 128)), (0, 0), 1)


def draw_frame(number):
    """A scrolling texture whose left half has the grey level 20 + 5 * `number`."""
    grey = (128 + BACKGROUND[2 * number :][:96]).astype(np.uint8)
    grey[:, :64] = 20 + 5 * number
    return grey


def write_video(path, codec="libx264", ticks=range(FRAME_COUNT), rotation=0, **container_options):
    """Write frame i with the timestamp `ticks[i]`, in units of 1/25 s."""
    with av.open(path, "w", container_options=container_options) as container:
        options = {"sc_threshold": "0"} if codec == "libx264" else {}
        stream = container.add_stream(codec, 25, options, width=128, height=96, bit_rate=10**6)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.gop_size = KEYFRAME_INTERVAL
        if rotation:
            stream.set_display_rotation(rotation)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.dstack([draw_frame(number)] * 3), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_numbers(frames):
    """Return the number drawn in each frame, or its fault."""
    numbers = []
    for frame in frames:
        try:
            numbers.append(round((frame.read(colour=False)[:, :48].mean() - 20) / 5))
        except FileError as error:
            numbers.append(error.fault)
    return numbers


def get_packet_ranges(path):
    with av.open(path) as container:
        return [(each.pos, each.pos + each.size) for each in container.demux() if each.size]


def zero_bytes(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.avi", "libx264"),
        ("a.avi", "mjpeg"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),
        ("a.MTS", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_intact_video_yields_every_frame_in_display_order(tmp_path, name, codec):
    source = FrameSource(write_video(tmp_path / name, codec))
    assert read_numbers(source) == list(range(FRAME_COUNT))
    assert source.names[7] == "a/000007"
    assert source.left_out == []


@pytest.mark.parametrize(
    "intervals",
    [[1] * 25 + [2] * 15, [3] * 10 + [1] * 30, np.random.default_rng(0).integers(1, 4, 40)],
)
def test_variable_frame_rate_gives_no_missing_frames(tmp_path, intervals):
    path = write_video(tmp_path / "a.mp4", ticks=np.cumsum(intervals).tolist())
    assert read_numbers(FrameSource(path)) == list(range(FRAME_COUNT))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_timestamp_gap_is_reported_as_dropped_frames(tmp_path, name):
    path = write_video(tmp_path / name, ticks=[*range(6), *range(14, 20)])
    numbers = read_numbers(FrameSource(path))
    assert numbers[:6] + numbers[14:] == list(range(12))
    assert all("dropped" in fault for fault in numbers[6:14])


def test_frames_hidden_by_an_edit_list_are_not_counted(tmp_path):
    path = write_video(tmp_path / "a.mp4", ticks=range(-4, FRAME_COUNT - 4))
    source = FrameSource(path)
    assert read_numbers(source) == list(range(4, FRAME_COUNT))
    assert source.left_out == []


def test_concatenated_recordings_are_numbered_consecutively(tmp_path):
    path = write_video(tmp_path / "a.ts")
    path.write_bytes(2 * path.read_bytes())
    numbers = read_numbers(FrameSource(path))
    assert len(numbers) == 2 * FRAME_COUNT
    assert numbers[:30] + numbers[FRAME_COUNT:] == [*range(30), *range(FRAME_COUNT)]


def test_stream_cut_before_a_keyframe_names_the_undecodable_frames(tmp_path):
    path = write_video(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes()[get_packet_ranges(path)[4][0] :])
    source = FrameSource(path)
    assert read_numbers(source) == list(range(KEYFRAME_INTERVAL, FRAME_COUNT))
    assert "6 frames before the first keyframe" in source.left_out[0].fault


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.avi", "mjpeg"),
        ("a.avi", "mpeg4"),
        ("a.avi", "libx264"),
        ("a.mp4", "libx264"),
        ("a.mp4", "mpeg4"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
    ],
)
def test_damage_neither_shifts_nor_garbles_other_frames(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec)
    intact = FrameSource(path)
    expected = [frame.read(colour=False) for frame in intact]
    ranges = get_packet_ranges(path)
    zero_bytes(path, sum(ranges[12]) // 2, sum(ranges[15]) // 2)

    frames, faults = list(FrameSource(path)), {}
    assert len(frames) == FRAME_COUNT
    for number, frame in enumerate(frames):
        try:
            assert np.array_equal(frame.read(colour=False), expected[number]), number
        except FileError as error:
            faults[number] = error.fault
    assert all("damaged" in fault for fault in faults.values())
    assert 3 <= len(faults) <= KEYFRAME_INTERVAL + 2
    assert frames[0].stamp != next(iter(intact)).stamp


def test_zeroed_bytes_inside_an_h264_keyframe_invalidate_its_group(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    end = get_packet_ranges(path)[KEYFRAME_INTERVAL][1]
    zero_bytes(path, end - 600, end - 100)
    numbers = read_numbers(FrameSource(path))
    assert set(numbers[10:20]) == {"the video is damaged here"}
    assert numbers[20:] == list(range(20, FRAME_COUNT))


def test_damage_inside_one_motion_jpeg_frame_is_detected(tmp_path):
    path = write_video(tmp_path / "a.avi", "mjpeg")
    middle = sum(get_packet_ranges(path)[12]) // 2
    zero_bytes(path, middle, middle + 400)
    numbers = read_numbers(FrameSource(path))
    assert "damaged" in numbers.pop(12)
    assert numbers == [*range(12), *range(13, FRAME_COUNT)]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.avi", "mjpeg", {}), ("a.mkv", "mpeg4", {}), ("a.mp4", "mpeg4", {"movflags": "faststart"})],
)
def test_truncated_video_reports_the_missing_frames(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, codec, **options)
    path.write_bytes(path.read_bytes()[: get_packet_ranges(path)[30][0]])
    numbers = read_numbers(FrameSource(path))
    assert numbers[:30] == list(range(30))
    assert ["ends early" in fault for fault in numbers[30:]] == [True] * 10


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_metadata_is_applied_as_opencv_applies_it(tmp_path, degrees):
    path = write_video(tmp_path / "a.mp4", ticks=range(2), rotation=degrees)
    expected = cv2.VideoCapture(path).read()[1][..., 1]
    actual = next(iter(FrameSource(path))).read(colour=False)
    assert np.abs(actual.astype(int) - expected).mean() < 2
    assert np.abs(actual.astype(int) - np.rot90(draw_frame(0), degrees // 90)).mean() < 5


def test_frames_are_selected_in_the_given_order_and_are_picklable(tmp_path):
    source = FrameSource(write_video(tmp_path / "a.mp4"))
    frames = source.select_frames(source.names[number] for number in (25, 39, 3, 3))
    assert read_numbers(pickle.loads(pickle.dumps(list(frames)))) == [25, 39, 3, 3]


@pytest.mark.parametrize("content", [b"", b"text", struct.pack(">I4s8x", 16, b"ftyp")])
def test_file_that_is_no_video_is_refused(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(FileError, match=r"a\.mp4: truncated or not a video"):
        FrameSource(tmp_path / "a.mp4")
