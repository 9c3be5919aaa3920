import os
import pickle
import time

import numpy as np
import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.frames import FrameSource, check_single_camera
from tests.helpers import make_texture, save_image


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_everything_that_is_not_a_frame_is_named_as_left_out(tmp_path):
    frames = ["images/1.jpg", "images/2_label.jpg", "unmasked/1.jpg"]
    others = ["images/1_mask.png", "a/Masks/1.png", "a/Masks/b/2.png", "GH01.MP4", "1.HEIC"]
    source = FrameSource(create_files(tmp_path, *frames, *others, "index.csv"))
    assert source.names == frames
    assert {error.path: error.fault for error in source.left_out} == {
        tmp_path / "GH01.MP4": "a video inside a directory",
        tmp_path / "a/Masks": "2 images in a directory of labels or previews",
        tmp_path / "images": "1 images named as masks of other frames",
        tmp_path: "1 .heic files, which are unsupported",
    }
    assert FrameSource(tmp_path / "a/Masks").names == ["1.png", "b/2.png"]


def test_directory_of_videos_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(FileError, match=r"a\.mts.*Give each video"):
        FrameSource(create_files(tmp_path, "a.mts"))


def test_bit_depth_is_shared_by_the_frames_of_a_directory(tmp_path):
    bright = make_texture(0)
    for directory, gain in [("12-bit", 16), ("16-bit", 256)]:
        for index, pixels in enumerate([bright // 20, bright]):
            save_image(tmp_path / directory / f"{index}.png", pixels.astype(np.uint16) * gain)
    frames = pickle.loads(pickle.dumps(list(FrameSource(tmp_path))))
    assert np.array_equal([each.read(colour=False) for each in frames], [bright // 20, bright] * 2)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no change time")
def test_stamp_changes_on_a_repair_that_preserves_size_and_modification_time(tmp_path):
    path = save_image(tmp_path / "a.bmp", make_texture(0))
    status, (before,), (unchanged,) = path.stat(), FrameSource(path), FrameSource(path)
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    os.utime(save_image(path, make_texture(1)), ns=(status.st_atime_ns, status.st_mtime_ns))
    (after,) = FrameSource(path)
    assert before.stamp == unchanged.stamp != after.stamp


def test_frame_size_comes_from_an_intact_frame_or_else_from_a_header(tmp_path):
    save_image(tmp_path / "0.png", np.zeros((1, 32_001), np.uint8))
    with pytest.raises(FileError, match=r"0\.png: over the limit.*Cut it"):
        FrameSource(tmp_path).read_frame_size()
    truncated = save_image(tmp_path / "1.png", make_texture(0, (40, 50)))
    truncated.write_bytes(truncated.read_bytes()[:500])
    assert FrameSource(tmp_path).read_frame_size() == (40, 50)
    save_image(tmp_path / "2.png", make_texture(0, (30, 20)))
    assert FrameSource(tmp_path).read_frame_size() == (30, 20)


@pytest.mark.parametrize("patterns", [("{}_L.jpg", "{}_R.jpg"), ("a/left{}.png", "a/right{}.png")])
def test_two_series_with_the_same_numbers_are_refused(patterns):
    with pytest.raises(FileError, match="two cameras"):
        check_single_camera(pattern.format(index) for index in range(5) for pattern in patterns)


def test_consecutive_series_and_separate_directories_are_one_camera():
    check_single_camera(["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"])
    check_single_camera(["am_1.jpg", "am_2.jpg", "pm_3.jpg", "pm_4.jpg", "start.jpg", "end.jpg"])
