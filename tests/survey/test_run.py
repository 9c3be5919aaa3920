import json
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.images import read_image
from roadeye.data.formats.labelme import read_labelme
from tests.helpers import make_crack_frame, run_command, save_image, start_command
from tests.survey.scenes import (
    build_model,
    make_segment,
    read_column,
    read_rows,
    segment_dark_pixels,
    survey_frames,
    write_downward,
    write_index,
    write_rows,
)

CRACKS = [make_segment((1, 0.5), (1, 5.5))]
DEGREES_PER_M = 1 / 111_195


def count_engine_calls(frames, **attributes):
    calls = []

    def record_call(pixels):
        calls.append(pixels.shape)
        return segment_dark_pixels(pixels)

    survey_frames(frames, model=build_model(engine=record_call, **attributes))
    return len(calls)


def read_outputs(out):
    return {path.name: path.read_bytes() for path in out.glob("[!.]*") if path.suffix != ".db"}


def test_index_gives_routes_a_map_and_escaped_names(tmp_path):
    frames = write_downward(tmp_path / "in", CRACKS, (0, 2, 2, 4, 0))
    rows = [
        (f"{index}.png", f"K0+{100 - m:03d}", "=连霍<b>", 60 + m * DEGREES_PER_M, 10)
        for index, m in enumerate((0, 2, 2, 4))
    ]
    rows.append(("4.png", 500, "other", "", ""))
    index = write_rows(tmp_path / "index.csv", "Frame,Chainage,Route,Lat,Lon", rows, "gbk")
    out = survey_frames(frames, index=index)
    first, second = read_rows(out / "cracks.csv")
    assert (first["route"], second["route"]) == ("'=连霍<b>", "other")
    ends = [first["start_m"], first["end_m"], second["start_m"], second["end_m"]]
    assert ends == pytest.approx([94.5, 99.5, 500.5, 502], abs=0.02)
    (feature,) = json.loads((out / "cracks.geojson").read_text())["features"]
    points = (np.array(feature["geometry"]["coordinates"][0]) - (10, 60)) / DEGREES_PER_M * (0.5, 1)
    assert points[:, 0] == pytest.approx(1, abs=0.02)
    assert [points[:, 1].min(), points[:, 1].max()] == pytest.approx([0.5, 5.5], abs=0.02)
    assert "=连霍&lt;b&gt;" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("pixels", "fault"),
    [
        (None, "empty"),
        (np.zeros((400, 800), np.uint8), "blank"),
        (np.random.default_rng(0).integers(2, 8, (400, 800), np.uint8), "dark"),
        (make_crack_frame(0)[0], "160x128"),
    ],
)
@pytest.mark.usefixtures("skip_charts")
def test_unusable_frame_is_unread_until_it_is_repaired(tmp_path, pixels, fault):
    frames = write_downward(tmp_path / "in", CRACKS)
    original = (frames / "1.png").read_bytes()
    (frames / "1.png").write_bytes(b"") if pixels is None else save_image(frames / "1.png", pixels)
    out = survey_frames(frames)
    (row,) = read_rows(out / "unread.csv")
    assert (row["frame"], row["start_m"], row["end_m"]) == ("1.png", 2, 4)
    assert fault in row["fault"]
    assert read_column(out / "cracks.csv", "length_m") == pytest.approx([1.5, 1.5], abs=0.02)
    assert read_column(out / "sections.csv", "unread_m") == [2]

    (frames / "1.png").write_bytes(original)
    assert count_engine_calls(frames) == 1
    assert read_column(out / "cracks.csv", "length_m") == pytest.approx([5], abs=0.02)


def test_section_without_read_road_has_blank_quantities(tmp_path):
    out = survey_frames(write_downward(tmp_path / "in", [], (0, 25)), frame_length=25)
    assert read_column(out / "sections.csv", "length_m") == [0, "", 0]


def test_survey_with_only_unusable_frames_is_entirely_unread(tmp_path):
    for index in range(3):
        save_image(tmp_path / f"in/{index}.png", np.zeros((400, 800), np.uint8))
    (section,) = read_rows(survey_frames(tmp_path / "in") / "sections.csv")
    assert (section["read_m"], section["unread_m"], section["length_m"]) == (0, 6, "")


def test_resume_with_another_model_camera_or_spacing_is_rejected(tmp_path):
    frames = write_downward(tmp_path / "in", CRACKS)
    expected = read_outputs(survey_frames(frames))
    for change, fault in [
        ({"model": build_model(min_elongation_px=5)}, "another crack model"),
        ({"mounting": {"mm_per_px": 5, "ahead": "bottom"}}, "another camera"),
        ({"frame_length": 1}, "positions"),
    ]:
        with pytest.raises(FileError, match=fault):
            survey_frames(frames, **change)
    assert read_outputs(tmp_path / "out") == expected


@pytest.mark.usefixtures("skip_charts")
def test_resume_predicts_again_after_a_change_of_precision_or_code(tmp_path, monkeypatch):
    frames = write_downward(tmp_path / "in", CRACKS)
    assert [count_engine_calls(frames), count_engine_calls(frames)] == [3, 0]
    assert count_engine_calls(frames, precision="fp16") == 3
    monkeypatch.setattr("roadeye.survey.runner.hash_code", lambda *_: "another version")
    assert count_engine_calls(frames, precision="fp16") == 3


@pytest.mark.usefixtures("skip_charts")
def test_predictions_in_a_format_1_journal_are_replaced(tmp_path):
    frames = write_downward(tmp_path / "in", CRACKS)
    expected = read_outputs(survey_frames(frames))
    with closing(sqlite3.connect(tmp_path / "out/survey.db", autocommit=True)) as connection:
        connection.execute("REPLACE INTO identity VALUES ('release of roadeye', '1')")
        connection.execute("UPDATE readings SET reading = ?", [b"[[], [], 0.0]"])
    assert read_outputs(survey_frames(frames)) == expected


@pytest.mark.usefixtures("skip_charts")
def test_rerun_without_coordinates_removes_the_map(tmp_path):
    frames = write_downward(tmp_path / "in", CRACKS)
    rows = [(index, 2 * index, 60 + 2 * index * DEGREES_PER_M, 10) for index in range(3)]
    index = write_rows(tmp_path / "index.csv", "frame,chainage,lat,lng", rows)
    assert (survey_frames(frames, index=index) / "cracks.geojson").exists()
    out = survey_frames(frames, index=write_index(tmp_path, [0, 2, 4]))
    assert not (out / "cracks.geojson").exists()


def test_failed_report_leaves_the_previous_outputs_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    frames = write_downward(tmp_path / "in", CRACKS)
    expected = read_outputs(survey_frames(frames))
    (frames / "1.png").write_bytes(b"")
    monkeypatch.setattr("roadeye.survey.runner.render_report", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        survey_frames(frames)
    assert read_outputs(tmp_path / "out") == expected


@pytest.mark.parametrize("bundle_fields", [{}, {"mm_per_px": 5}])
@pytest.mark.usefixtures("skip_charts")
def test_most_uncertain_frame_is_written_for_review(tmp_path, bundle_fields):
    frames = write_downward(tmp_path / "in", [])
    uncertain = read_image(frames / "2.png", colour=False)
    uncertain[50:70, 100:700] = 122
    save_image(frames / "2.png", uncertain)
    out = survey_frames(frames, model=build_model(bundle_fields=bundle_fields), rules={"review": 1})
    (labels,) = out.glob("review/*.json")
    assert labels.name.startswith("2.")
    assert labels.with_suffix(".png").exists()
    points = np.array(json.loads(labels.read_text())["shapes"][0]["points"])
    assert [*points.min(0), *points.max(0)] == [100, 50, 699, 69]
    with pytest.raises(FileError, match="not yet reviewed"):
        read_labelme(labels)


def test_command_requires_a_ground_scale(tmp_path):
    command = ["roadeye", "survey", "model", tmp_path, "--out", tmp_path / "out"]
    assert "ground scale" in run_command(*command, "--frame-length", 2, "--ahead", "top", ok=False)


def test_killed_survey_resumes_to_identical_files(built_cracks, tmp_path):
    for index in range(400):
        save_image(tmp_path / f"in/{index}.jpg", make_crack_frame(index, (320, 256))[0])
    command = ["roadeye", "survey", built_cracks / "models/cracks", tmp_path / "in"]
    command += ["--mm-per-px", 10, "--frame-length", 2.56, "--ahead", "top", "--out"]
    run_command(*command, tmp_path / "complete")
    process, journal = start_command(*command, tmp_path / "killed"), tmp_path / "killed/survey.db"
    while process.poll() is None and not (journal.exists() and journal.stat().st_size > 30_000):
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (tmp_path / "killed/report.html").exists()
    run_command(*command, tmp_path / "killed")
    assert len(read_rows(tmp_path / "complete/cracks.csv")) > 300
    assert read_outputs(tmp_path / "killed") == read_outputs(tmp_path / "complete")
    assert not list((tmp_path / "killed").rglob("*.partial"))
