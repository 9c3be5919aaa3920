import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadeye.core.errors import RoadeyeError
from roadeye.survey.params import Positions
from roadeye.survey.positions.chainage import convert_to_metres, format_stake, parse_chainage
from roadeye.survey.positions.coordinates import build_track, parse_coordinates
from roadeye.survey.positions.routes import (
    check_downward_scale,
    check_position_unit,
    plan_routes,
    remove_position_noise,
)
from tests.survey.scenes import write_index, write_rows

FRAMES = ["1.jpg", "2.jpg", "10.jpg"]
DEGREES_PER_M = 1 / 111_195


def plan_from_text(directory, text, frames=FRAMES):
    (directory / "index.csv").write_text(text)
    return plan_routes(frames, Positions(index=directory / "index.csv"))


def plan_from_chainages(directory, chainages):
    frames = [f"{index}.jpg" for index in range(len(chainages))]
    return plan_routes(frames, Positions(index=write_index(directory, chainages)))[0]


def get_chainages(route):
    return route.convert_to_chainage(route.distances_m).tolist()


@pytest.mark.parametrize(
    "text",
    ["12300.5", "K12+300.5", "k12 + 300,5", "ZK12+300.5", "12+300.5", "Ch. 12+300.5", "12.3005 km"],
)
def test_chainage_notations_give_the_same_metres(text):
    assert convert_to_metres([parse_chainage(text)])[0] == pytest.approx([12300.5])


@given(st.integers(0, 2_000_000))
def test_parse_chainage_inverts_format_stake(chainage_m):
    assert convert_to_metres([parse_chainage(format_stake(chainage_m))])[0] == [chainage_m]


@pytest.mark.parametrize(
    ("chainages", "expected_m"),
    [
        (["12+95.00", "13+01.56"], [394.716, 396.715]),
        (["12+98", "12+100"], [12098, 12100]),
        (["K12+85", "K12+87"], [12085, 12087]),
    ],
)
def test_only_columns_of_two_digit_stations_are_read_as_feet(tmp_path, chainages, expected_m):
    route = plan_from_chainages(tmp_path, chainages)
    assert get_chainages(route) == pytest.approx(expected_m, abs=1e-3)
    assert any("US stations" in note for note in route.notes) == (expected_m[0] < 1000)


@pytest.mark.parametrize(
    "text",
    [
        "File Name,Chainage (m),Road\n1.JPG,1000,G30\n2.jpg,1002,g-30\n10.jpg,1004,G30",
        "image,Station [km],route\n1,1.000,G30\n2,1.002,\n10,1.004,\nTotal,0.004,",
        "frame,chainage,route\nD:\\in\\1.jpg,1000,G30\n2.0,,G 30\n010,1004,G30\n\nChecked by AB",
        "frame,file,chainage_m,distance,route\n1,a,1000,0,G30\n10,b,1004,4,G30\n2,c,1002,2,G30",
        "图像,桩号,路线\n1,K1+000,G30\n2,K1+002,G30\n10,K1+004,G30\n合计,4,",
    ],
)
def test_index_variants_give_the_same_route(tmp_path, text):
    (route,) = plan_from_text(tmp_path, text)
    assert (route.name, route.frames) == ("G30", FRAMES)
    assert get_chainages(route) == pytest.approx([1000, 1002, 1004])


def test_merged_route_cells_of_a_workbook_apply_to_each_row(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Frame", "Chainage", "Route"], [1, 0, "A"], [2, 2.5], [10, 7, "B"]):
        workbook.active.append(row)
    workbook.active.merge_cells("C2:C3")
    workbook.save(tmp_path / "index.xlsx")
    routes = plan_routes(FRAMES, Positions(index=tmp_path / "index.xlsx"))
    assert [(r.name, get_chainages(r)) for r in routes] == [("A", [0, 2.5]), ("B", [7])]


def test_alternating_route_names_give_one_pass_each(tmp_path):
    rows = [(f"{index}_{side}.jpg", 2 * index, side) for index in range(3) for side in "LR"]
    index = write_rows(tmp_path / "index.csv", "frame,chainage,route", rows)
    routes = plan_routes([row[0] for row in rows], Positions(index=index))
    assert [(r.name, get_chainages(r)) for r in routes] == [("L", [0, 2, 4]), ("R", [0, 2, 4])]


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ("1,0\n2,5\n10,3", "turns back at line 4"),
        ("1,0\n2,5", "no line for 10.jpg"),
        ("1,0\n1.jpg,5\n10,9", "line 3 does not name one new frame"),
        ('1,0\n2,"1,200"\n10,9', "line 3.*ambiguous"),
        ("1,0\n2,5\n10,", "line 4 has no chainage"),
        ("1,0\n2,5\n10,9e9", "in metres"),
    ],
)
def test_index_errors_name_the_fault(tmp_path, rows, fault):
    with pytest.raises(RoadeyeError, match=fault):
        plan_from_text(tmp_path, f"frame,chainage\n{rows}\n")


@pytest.mark.parametrize(
    ("factor", "unit"), [(1e-3, "kilometres"), (1 / 0.3048, "feet"), (1e3, "milli")]
)
def test_wrong_unit_is_detected_despite_a_gap(tmp_path, factor, unit):
    chainages_m = np.r_[0:20:2, 80:100:2]
    check_position_unit(plan_from_chainages(tmp_path, chainages_m), 2, "index.csv")
    with pytest.raises(RoadeyeError, match=unit):
        check_position_unit(plan_from_chainages(tmp_path, chainages_m * factor), 2, "index.csv")


@pytest.mark.parametrize(("factor", "fault"), [(10, "overlap by 90%"), (0.1, "cover 10%")])
def test_scale_that_is_ten_times_out_is_rejected(factor, fault):
    check_downward_scale(2.56, 2, step_m=2)
    with pytest.raises(RoadeyeError, match=f"{fault}.*ten times"):
        check_downward_scale(2.56 * factor, 2 * factor, step_m=2)


@pytest.mark.parametrize("seed", range(5))
def test_noise_removal_makes_frames_adjacent_and_keeps_a_gap(tmp_path, seed):
    true_m = np.r_[0:100:2, 110:200:2]
    noisy_m = true_m + np.random.default_rng(seed).normal(0, 0.05, len(true_m))
    route = remove_position_noise(plan_from_chainages(tmp_path, noisy_m.round(3)), 2)
    assert np.flatnonzero(np.diff(route.distances_m) > 2 + 1e-9).tolist() == [49]
    assert get_chainages(route) == pytest.approx(true_m, abs=0.25)


def test_noise_removal_keeps_positions_under_a_changing_speed(tmp_path):
    chainages_m = np.cumsum(2 + 0.3 * np.sin(np.arange(200) / 10))
    route = remove_position_noise(plan_from_chainages(tmp_path, chainages_m), 2)
    assert get_chainages(route) == pytest.approx(chainages_m, abs=0.09)


@pytest.mark.parametrize(
    ("frames", "steps"),
    [
        (["1.jpg", "2.jpg", "5.jpg"], [0, 1, 4]),
        (["f_10.png", "f_20.png", "f_40.png"], [0, 1, 3]),
        (["100/G9998.JPG", "100/G9999.JPG", "101/G0001.JPG", "101/G0003.JPG"], [0, 1, 2, 4]),
        (["20260105_103059.jpg", "20260105_103100.jpg", "20260105_103102.jpg"], [0, 1, 3]),
        (["G30_K1+998.jpg", "G30_K2+000.jpg", "G30_K2+004.jpg"], [0, 1, 3]),
        ([f"{time}.jpg" for time in (1000, 1101, 1199, 1300, 1601)], [0, 1, 2, 3, 6]),
        (["1_a8f3.jpg", "2 (repaired).jpg", "4.jpg"], [0, 1, 3]),
        (["road.jpg"], [0]),
    ],
)
def test_gap_in_frame_numbers_advances_the_chainage(frames, steps):
    (route,) = plan_routes(frames, Positions(frame_length=2))
    assert [route.distances_m[route.frames.index(name)] / 2 for name in frames] == steps


@pytest.mark.parametrize(
    "frames",
    [
        ["IMG_0001.JPG", "IMG_0002.JPG", "IMG_9999.JPG"],
        ["1.jpg", "1 (copy).jpg", "2.jpg"],
        ["1.jpg", "1.png"],
        ["1_1.jpg", "1_2.jpg", "2_1.jpg", "2_2.jpg"],
        ["left/1.jpg", "right/1.jpg"],
        ["cam1/1.jpg", "cam2/1.jpg"],
        ["bridge.jpg", "tunnel.jpg"],
    ],
)
def test_ambiguous_order_is_rejected_without_an_index(frames):
    with pytest.raises(RoadeyeError, match="do not determine their order"):
        plan_routes(frames, Positions(frame_length=2))


@pytest.mark.parametrize(
    "cells",
    [
        {"latitude": "-36,0625", "longitude": "103.5"},
        {"latitude": "36 deg 3' 45.00\" S", "longitude": "103°30'E"},
        {"latitude": "S36.0625", "longitude": "1.035E+02"},
        {"latitude": "36.0625", "latitude_ref": "South", "longitude": "103:30:00"},
    ],
)
def test_coordinate_notations_give_the_same_degrees(cells):
    assert parse_coordinates(cells) == pytest.approx((103.5, -36.0625))


def test_track_ignores_zero_and_repeated_fixes(tmp_path):
    latitudes = [36 + 10 * (index // 5) * DEGREES_PER_M for index in range(16)]
    rows = [(i, 2 * i, *((lat, 103.8) if i >= 5 else (0, 0))) for i, lat in enumerate(latitudes)]
    index = write_rows(tmp_path / "index.csv", "frame,chainage,GPSLatitude,GPSLongitude", rows)
    (route,) = plan_routes([f"{row[0]}.jpg" for row in rows], Positions(index=index))
    distances_m = np.arange(31.0)
    lon_lat = build_track(route).convert_to_lon_lat(np.c_[np.zeros(31), distances_m])
    assert (lon_lat[:, 1] - 36) / DEGREES_PER_M == pytest.approx(distances_m, abs=0.01)
