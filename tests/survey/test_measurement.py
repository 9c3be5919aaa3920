from itertools import product

import numpy as np
import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.images import read_image
from roadeye.demo.road import Road
from roadeye.survey.geometry.ground_points import read_ground_points
from roadeye.tasks.cracks.centre_line import compute_polyline_length
from tests.survey.scenes import (
    build_model,
    make_segment,
    read_column,
    read_rows,
    segment_dark_pixels,
    survey_frames,
    write_downward,
    write_oblique,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("skip_charts")

PHASES = np.linspace(0, 1, 300)
CURVE = [np.c_[0.8 * np.sin(7 * PHASES), 0.4 + 5 * PHASES]]
BRANCHES = [
    make_segment((0, 0.5), (0, 5.5)),
    make_segment((0, 1.5), (1.5, 2.5)),
    make_segment((0, 4), (-1.5, 4)),
]
CORRIDOR_HALF_WIDTH_M = 9 * 800 / (0.78 * 1600)  # At the oblique camera's near edge.


def make_rotated_crack(degrees, length_m=3.5):
    half = length_m / 2 * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    return [make_segment((0, 2) - half, (0, 2) + half)]


def approximate_length(lines):
    return pytest.approx(sum(map(compute_polyline_length, lines)), rel=0.02)


def read_lengths(out):
    return read_column(out / "cracks.csv", "length_m")


@pytest.mark.parametrize("degrees", range(0, 180, 11))
def test_length_across_a_frame_boundary_is_independent_of_angle(tmp_path, degrees):
    out = survey_frames(write_downward(tmp_path / "in", make_rotated_crack(degrees)))
    (crack,) = read_rows(out / "cracks.csv")
    assert crack["length_m"] == pytest.approx(3.5, rel=0.02)
    assert crack["width_m"] == pytest.approx(0.1, rel=0.05)
    assert crack["frames"] == 2
    angle = min(degrees, 180 - degrees)
    assert crack["direction"] == ("longitudinal", "diagonal", "transverse")[min(2, angle // 30)]


@pytest.mark.parametrize(
    "lines", [CURVE, BRANCHES, make_rotated_crack(40), make_rotated_crack(90)], ids=range(4)
)
@pytest.mark.parametrize("bundle_fields", [{}, {"mm_per_px": 4}], ids=["native", "resampled"])
class TestLengthIsIndependentOfCamera:
    @pytest.mark.parametrize(("across", "along", "ahead"), [(5, 5, "bottom"), (4, 10, "top")])
    def test_downward_camera(self, tmp_path, lines, bundle_fields, across, along, ahead):
        frames = write_downward(tmp_path / "in", lines, across=across, along=along, ahead=ahead)
        mounting = {"mm_per_px": across, "mm_per_px_along": along, "ahead": ahead}
        out = survey_frames(frames, mounting, build_model(bundle_fields=bundle_fields))
        assert read_lengths(out) == [approximate_length(lines)]

    def test_oblique_camera(self, tmp_path, lines, bundle_fields):
        model = build_model(bundle_fields=bundle_fields)
        out = survey_frames(*write_oblique(tmp_path, lines), model)
        assert read_lengths(out) == [approximate_length(lines)]


def generate_road_cracks(road, near_m, far_m, half_width_m):
    """Return the demo road's centre lines that lie wholly within these bounds."""
    lines = [crack.line for crack in road.generate_defects(near_m, far_m)[0]]
    lower, upper = (-half_width_m, near_m), (half_width_m, far_m)
    return [line for line in lines if ((line > lower) & (line < upper)).all()]


@pytest.mark.parametrize(
    ("camera", "spacings_m"), [("downward", (0.8, 1.5, 2)), ("oblique", (2, 3.5, 5))]
)
def test_generated_road_measures_within_2_percent_at_any_spacing_and_cut(
    tmp_path, camera, spacings_m
):
    is_oblique, totals_m = camera == "oblique", []
    lines = generate_road_cracks(Road(3), 0.2, 9.8, 5.5 if is_oblique else 1.9)
    for spacing_m, phase in product(spacings_m, (0, 0.25, 0.5, 0.75)):
        directory = tmp_path / f"{spacing_m}-{phase}"
        positions_m = np.arange(-phase * spacing_m, 10, spacing_m)
        if is_oblique:
            frames, mounting = write_oblique(directory, lines, positions_m, length_m=5)
        else:
            frames = write_downward(directory / "in", lines, positions_m)
            mounting = {"mm_per_px": 5, "ahead": "top"}
        totals_m.append(sum(read_lengths(survey_frames(frames, mounting, frame_length=spacing_m))))
    assert min(totals_m) > 5
    assert max(totals_m) / min(totals_m) < 1.02
    assert np.mean(totals_m) == approximate_length(lines)


@pytest.mark.parametrize("spacing_m", [1, 5])
def test_oblique_corridor_is_independent_of_spacing(tmp_path, spacing_m):
    lines = [make_segment((-9, 4), (9, 4))]
    frames, mounting = write_oblique(tmp_path, lines, np.arange(0, 6, spacing_m), length_m=5)
    out = survey_frames(frames, mounting, frame_length=spacing_m)
    assert read_lengths(out) == [pytest.approx(2 * CORRIDOR_HALF_WIDTH_M, rel=0.005)]
    (section,) = read_rows(out / "sections_100m.csv")
    assert section["surveyed_m2"] == pytest.approx(20 * CORRIDOR_HALF_WIDTH_M, rel=0.005)
    assert "corridor runs from -5.77 to +5.7" in (out / "report.html").read_text()


def test_filter_doubles_the_size_of_a_crack_cut_by_the_oblique_corridor(tmp_path):
    edge_m = CORRIDOR_HALF_WIDTH_M
    lines = [make_segment((edge_m - 0.8, 0.3), (9, 0.3)), make_segment((0, 1), (0.8, 1))]
    model = build_model(min_elongation_px=100, bundle_fields={"mm_per_px": 10})
    (crack,) = read_rows(survey_frames(*write_oblique(tmp_path, lines), model) / "cracks.csv")
    assert (crack["offset_m"], crack["length_m"]) == pytest.approx((edge_m - 0.4, 0.8), abs=0.03)


@pytest.mark.parametrize("ahead", ["top", "bottom"])
@pytest.mark.parametrize(("falling", "ends"), [(False, (1008.5, 1013)), (True, (1003, 1007.5))])
def test_chainage_offset_and_section_sums_match_the_drawn_crack(tmp_path, ahead, falling, ends):
    frames = write_downward(tmp_path / "in", [make_segment((0.9, 0.5), (0.9, 5))], ahead=ahead)
    mounting = {"mm_per_px": 5, "ahead": ahead}
    out = survey_frames(frames, mounting, frame_length=2, start="K1+008", falling=falling)
    (crack,) = read_rows(out / "cracks.csv")
    position = (crack["start_m"], crack["end_m"], crack["offset_m"])
    assert position == pytest.approx((*ends, 0.9), abs=0.02)
    assert crack["wheel_path_m"] == crack["length_m"]
    for name, section_m in [("sections", 10), ("sections_100m", 100), ("sections_1000m", 1000)]:
        rows = read_rows(out / f"{name}.csv")
        assert {row["section_m"] for row in rows} == {section_m}
        assert sum(row["length_m"] for row in rows) == pytest.approx(crack["length_m"], abs=1e-3)
    assert rows[0]["dr_contribution"] == pytest.approx(100 * 0.1 * 4.5 * 0.2 / 24, rel=0.01)
    lengths_m = read_column(out / "sections.csv", "length_m")
    assert lengths_m == pytest.approx([4.5] if falling else [1.5, 3], abs=0.03)


def test_section_area_follows_the_local_crack_width(tmp_path):
    lines = [make_segment((0, 0), (0, 4)), make_segment((0.09, 2), (0.09, 4))]
    frames = write_downward(tmp_path / "in", lines, (0, 2))
    areas_px = [(read_image(frames / f"{i}.png", colour=False) < 128).sum() for i in range(2)]
    assert areas_px[1] > 1.8 * areas_px[0]
    areas_m2 = read_column(
        survey_frames(frames, frame_length=2, start="8") / "sections.csv", "area_m2"
    )
    assert areas_m2 == pytest.approx(np.multiply(areas_px, 0.005**2), abs=1e-4)


def test_overlapping_frames_count_each_metre_once(tmp_path):
    frames = write_downward(tmp_path / "in", CURVE, np.arange(7) * 0.7)
    out = survey_frames(frames, frame_length=0.7)
    assert read_lengths(out) == [approximate_length(CURVE)]
    assert read_column(out / "sections.csv", "read_m") == [6.2]


@pytest.mark.parametrize("offset_m", [0, 0.25, 0.5, 0.75])
def test_overlap_is_measured_away_from_the_frame_edges(tmp_path, offset_m):
    def segment_interior(pixels):
        logits = segment_dark_pixels(pixels)
        logits[:, :30] = logits[:, -30:] = -10
        return logits

    lines = [make_segment((-1, y), (1, y)) for y in (1.05, 2.05, 2.95)]
    frames = write_downward(tmp_path / "in", lines, np.arange(4) - offset_m)
    out = survey_frames(frames, model=build_model(engine=segment_interior), frame_length=1)
    assert read_lengths(out) == pytest.approx([2, 2, 2], rel=0.02)


def test_gap_between_frames_is_unread_and_splits_a_crack(tmp_path):
    frames = write_downward(tmp_path / "in", [make_segment((0, 1), (0, 4))], (0, 2.5))
    out = survey_frames(frames, frame_length=2.5)
    assert read_lengths(out) == pytest.approx([1, 1.5], abs=0.02)
    assert read_column(out / "sections.csv", "unread_m") == [0.5]


@pytest.mark.parametrize(("ahead", "offset_m"), [("top", 1), ("bottom", -1)])
def test_ignored_margins_are_neither_measured_nor_read(tmp_path, ahead, offset_m):
    lines = [make_segment((x_m, -1), (x_m, 7)) for x_m in (offset_m, -1.5 * offset_m)]
    model = build_model(bundle_fields={"ignore_px": {"bottom": 100, "left": 200}})
    frames = write_downward(tmp_path / "in", lines, ahead=ahead)
    out = survey_frames(frames, {"mm_per_px": 5, "ahead": ahead}, model)
    cracks = [(c["start_m"], c["length_m"], c["offset_m"]) for c in read_rows(out / "cracks.csv")]
    starts_m = np.arange(3) * 2 + 0.5 * (ahead == "top")
    assert cracks == [pytest.approx((start_m, 1.5, offset_m), abs=0.02) for start_m in starts_m]
    (section,) = read_rows(out / "sections.csv")
    assert (section["read_m"], section["unread_m"], section["surveyed_m2"]) == (4.5, 1, 13.5)


def test_ignored_margin_moves_the_oblique_near_edge(tmp_path):
    model = build_model(bundle_fields={"ignore_px": {"bottom": 600}})  # Hides up to 10 m.
    out = survey_frames(*write_oblique(tmp_path, [make_segment((0, 0), (0, 5))]), model)
    (crack,) = read_rows(out / "cracks.csv")
    assert (crack["start_m"], crack["end_m"]) == pytest.approx((10, 14), abs=0.04)


def test_filter_keeps_a_joined_tip_and_rejects_an_isolated_spot(tmp_path):
    lines = [make_segment((0, 0.5), (0, 2.2)), make_segment((1, 3), (1, 3.3))]
    model = build_model(min_elongation_px=100)
    out = survey_frames(write_downward(tmp_path / "in", lines), model=model)
    assert read_lengths(out) == pytest.approx([1.7], abs=0.02)


def test_filter_limits_apply_at_the_bundle_scale(tmp_path):
    lines = [make_segment((0, 0.2), (0, 0.9)), make_segment((1, 0.2), (1, 1.6))]
    model = build_model(min_elongation_px=100, bundle_fields={"mm_per_px": 10})  # 1 m
    out = survey_frames(write_downward(tmp_path / "in", lines), model=model)
    assert read_lengths(out) == pytest.approx([1.4], abs=0.03)


def test_branched_crack_over_40_frames_is_one_row(tmp_path):
    lines = [make_segment((-1, 0.5), (1, 79.5))]
    lines += [make_segment((y / 39.5 - 1.01, y), (1.8, y)) for y in np.arange(3.0, 70, 2.5)]
    out = survey_frames(write_downward(tmp_path / "in", lines, np.arange(40) * 2))
    (crack,) = read_rows(out / "cracks.csv")
    assert (crack["length_m"], crack["frames"]) == (approximate_length(lines), 40)


def test_each_branch_is_summed_in_its_own_direction(tmp_path):
    lines = [make_segment((-1.5, 0.5), (-1.5, 4.5)), make_segment((-1.5, 3), (1.5, 3))]
    out = survey_frames(write_downward(tmp_path / "in", lines))
    assert read_column(out / "cracks.csv", "direction") == ["longitudinal"]
    (section,) = read_rows(out / "sections.csv")
    lengths_m = [section[name] for name in ("longitudinal_m", "transverse_m", "diagonal_m")]
    assert lengths_m == pytest.approx([4, 3, 0], abs=0.06)


@pytest.mark.parametrize(
    ("factors", "fault"), [((-1, 1), "no camera could see"), ((100, 100), "not centimetres")]
)
def test_mirrored_or_centimetre_ground_points_are_rejected(tmp_path, factors, fault):
    points = np.array([[0, 900, -2, 5], [900, 900, 2, 5], [300, 400, -2, 9], [600, 400, 2, 9]])
    path = write_rows(tmp_path / "p.csv", "x_px,y_px,right_m,ahead_m", points * (1, 1, *factors))
    with pytest.raises(FileError, match=fault):
        read_ground_points(path)
