import cv2
import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import FileError
from roadeye.data.formats.images import read_image
from roadeye.demo.drive import write_drive
from roadeye.inference.quality import measure_frame, summarise_frames
from tests.helpers import save_image
from tests.survey.scenes import (
    build_model,
    make_segment,
    read_column,
    read_rows,
    survey_frames,
    write_downward,
    write_index,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("skip_charts")

TRANSVERSE = [make_segment((-1, y_m), (1, y_m)) for y_m in (3, 7)]
LONGITUDINAL = [make_segment((1, 0.5), (1, 7.5))]


def read_crack_positions(out):
    return [round(start_m, 1) for start_m in read_column(out / "cracks.csv", "start_m")]


def read_unread_ranges(out):
    return [(row["start_m"], row["end_m"]) for row in read_rows(out / "unread.csv")]


def read_road_lengths(out):
    return [(row["read_m"], row["unread_m"]) for row in read_rows(out / "sections.csv")]


@pytest.mark.parametrize("has_index", [False, True])
def test_standstill_is_measured_once(tmp_path, has_index):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, *[2] * 6, 4, 6], noise_sigma=2)
    index = write_index(tmp_path, [0, 2, 2.3, 1.8, 2.01, 2, 2.2, 4, 6])
    out = survey_frames(frames, **{"index": index} if has_index else {})
    assert read_crack_positions(out) == [3, 7]
    assert read_road_lengths(out) == [(8, 0)]
    assert "5 frames, from 2.png, repeat" in (out / "report.html").read_text()


def test_damaged_frame_during_a_standstill_does_not_advance_the_chainage(tmp_path):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, 2, 2, 2, 4, 6], noise_sigma=2)
    (frames / "2.png").write_bytes(b"")
    out = survey_frames(frames)
    assert (read_crack_positions(out), read_road_lengths(out)) == ([3, 7], [(8, 0)])


@pytest.mark.parametrize("has_index", [False, True])
def test_frozen_frames_are_unread(tmp_path, has_index):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, 2, 2, 6, 6], noise_sigma=has_index)
    out = survey_frames(
        frames, **{"index": write_index(tmp_path, range(0, 10, 2))} if has_index else {}
    )
    assert read_crack_positions(out) == [3, 7]
    assert read_unread_ranges(out) == [(4, 6), (8, 10)]
    assert read_road_lengths(out) == [(6, 4)]
    assert all(fault.startswith("frozen") for fault in read_column(out / "unread.csv", "fault"))


def test_missing_frame_number_is_unread_until_the_frame_is_restored(tmp_path):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, 2, 4, 6])
    removed = (frames / "2.png").rename(tmp_path / "2.png")
    out = survey_frames(frames)
    assert (read_crack_positions(out), read_unread_ranges(out)) == ([3, 7], [(4, 6)])
    removed.rename(frames / "2.png")
    assert read_road_lengths(survey_frames(frames)) == [(8, 0)]


def test_overlapping_neighbours_cover_a_damaged_frame(tmp_path):
    frames = write_downward(tmp_path / "in", LONGITUDINAL, range(7))
    (frames / "3.png").write_bytes(b"")
    out = survey_frames(frames, frame_length=1)
    assert read_column(out / "cracks.csv", "length_m") == pytest.approx([7], abs=0.03)
    assert read_column(out / "unread.csv", "frame") == ["3.png"]
    assert read_road_lengths(out) == [(8, 0)]


def test_index_order_overrides_the_file_names(tmp_path):
    frames = write_downward(tmp_path / "in", LONGITUDINAL, [4, 6, 0, 2])
    rows = [(2, 0), (3, 2), (0, 4), (1, 6)]
    out = survey_frames(frames, index=write_rows(tmp_path / "index.csv", "frame,chainage", rows))
    assert read_column(out / "cracks.csv", "length_m") == pytest.approx([7], abs=0.03)


@pytest.mark.parametrize("spacing_m", [1, 2])
def test_position_noise_neither_splits_nor_duplicates_cracks(tmp_path, spacing_m):
    lines = [make_segment((1.5, 0.5), (1.5, 13.5))]
    lines += [make_segment((-1, y_m), (1, y_m)) for y_m in (2.5, 5.5, 8.5, 11.5)]
    positions_m = np.arange(0, 14, spacing_m)
    noisy_m = positions_m + np.random.default_rng(0).normal(0, 0.06, len(positions_m))
    frames = write_downward(tmp_path / "in", lines, positions_m)
    out = survey_frames(frames, index=write_index(tmp_path, noisy_m.round(3)))
    lengths_m = read_column(out / "cracks.csv", "length_m")
    assert lengths_m == pytest.approx([2, 2, 2, 2, 13], rel=0.02)
    assert read_column(out / "sections_100m.csv", "unread_m") == [0]


def test_other_view_at_the_same_chainage_is_listed_as_left_out(tmp_path):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, 2, 4])
    (frames / "clip.mp4").write_bytes(b"")
    out = survey_frames(frames, index=write_index(tmp_path, [0, 0, 4]))
    files = read_column(out / "left_out.csv", "file")
    assert [name.rpartition("/")[2] for name in files] == ["clip.mp4", "1.png"]
    assert "clip.mp4" in (out / "report.html").read_text()


@pytest.mark.parametrize("name", ["0.png", "1.png"])
def test_frame_at_another_resolution_is_measured_and_flagged(tmp_path, name):
    frames = write_downward(tmp_path / "in", TRANSVERSE)
    save_image(frames / name, Image.open(frames / name).resize((1600, 800), Image.NEAREST))
    out = survey_frames(frames)
    assert read_column(out / "cracks.csv", "length_m") == pytest.approx([2], abs=0.02)
    assert read_column(out / "flagged.csv", "frame") == [name]
    assert read_column(out / "sections.csv", "flagged_m") == [2]


@pytest.mark.parametrize(("trained_size", "flagged_m"), [((800, 400), 0), ((300, 150), 6)])
def test_frames_unlike_the_training_frames_are_flagged(tmp_path, trained_size, flagged_m):
    frames = write_downward(tmp_path / "in", TRANSVERSE)
    measures = measure_frame(np.asarray(Image.open(frames / "0.png")))
    statistics = summarise_frames([measures], [trained_size])
    out = survey_frames(frames, model=build_model(bundle_fields={"frame_statistics": statistics}))
    assert read_column(out / "sections.csv", "flagged_m") == [flagged_m]
    assert ("unfamiliar size: 3" in (out / "report.html").read_text()) == bool(flagged_m)


@pytest.mark.parametrize("chainages_m", [(0, 0, 2, 2), (0, 2, 4, 6)])
def test_two_name_series_are_rejected_only_if_they_share_chainages(tmp_path, chainages_m):
    frames = write_downward(tmp_path / "in", TRANSVERSE, [0, 2, 4, 6])
    names = ["1_L.png", "1_R.png", "2_L.png", "2_R.png"]
    for number, name in enumerate(names):
        (frames / f"{number}.png").rename(frames / name)
    rows = zip(names, chainages_m, strict=True)
    index = write_rows(tmp_path / "index.csv", "frame,chainage", rows)
    if chainages_m[1]:
        assert read_crack_positions(survey_frames(frames, index=index)) == [3, 7]
    else:
        with pytest.raises(FileError, match="two cameras"):
            survey_frames(frames, index=index)


def test_foreshortened_frames_are_unread_only_if_blurred(tmp_path):
    write_drive(tmp_path, 5, 1)
    for name, kernel_size in {"1.jpg": (25, 1), "3.jpg": (1, 9)}.items():
        path = tmp_path / "frames" / name
        save_image(path, cv2.blur(read_image(path, colour=False), kernel_size), quality=95)
    model = build_model(engine=lambda pixels: np.full(pixels.shape[:-1], -9, np.float32))
    out = survey_frames(
        tmp_path / "frames", {"ground_points": tmp_path / "ground_points.csv"}, model
    )
    assert read_column(out / "unread.csv", "frame") == ["1.jpg", "3.jpg"]
