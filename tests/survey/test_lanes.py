from types import SimpleNamespace

import pytest

from tests.survey.scenes import (
    OBLIQUE_CAMERA,
    OBLIQUE_NEAR_M,
    build_model,
    make_segment,
    read_column,
    read_rows,
    survey_frames,
    write_oblique,
)

pytestmark = pytest.mark.usefixtures("skip_charts")

CRACKS = [make_segment((-3.6, 1), (3, 1))]


def build_lane_model(markings):
    """Return a model that predicts these (x at the near edge, slope) lines in every frame."""
    ahead_m = OBLIQUE_CAMERA.ahead_m[::-1]
    lanes = [
        OBLIQUE_CAMERA.project_points(x_m + slope * (ahead_m - OBLIQUE_NEAR_M), ahead_m)
        for x_m, slope in markings
    ]
    return build_model("lanes", predict=lambda rgb: SimpleNamespace(lanes=lanes))


@pytest.mark.parametrize("markings_m", [(-5.4, -1.8, 1.8), (-5.4, 1.8)], ids=["all", "one missed"])
def test_length_is_divided_by_lane_and_wheel_path(tmp_path, markings_m):
    lanes = build_lane_model([(x_m, 0) for x_m in markings_m])
    out = survey_frames(*write_oblique(tmp_path, CRACKS), lanes=lanes)
    rows = read_rows(out / "crack_lanes.csv")
    lengths_m = {row["lane"]: [row["length_m"], row["wheel_path_m"]] for row in rows}
    expected = {"left 1": [1.8, 1], "own": [3.6, 2], "off carriageway": [1.2, 0]}
    assert lengths_m == {lane: pytest.approx(values, abs=0.05) for lane, values in expected.items()}
    assert "Lanes were found on 100%" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    "markings",
    [[], [(-1.8, 0.2), (1.8, -0.2)], [(-0.9, 0), (0.9, 0)], [(-1.8, 0.6), (1.8, 0.6)]],
    ids=["none", "converging", "too close", "across the road"],
)
def test_implausible_markings_give_unknown_lane_and_unchanged_sections(tmp_path, markings):
    baseline = survey_frames(*write_oblique(tmp_path / "baseline", CRACKS, [0]))
    out = survey_frames(*write_oblique(tmp_path, CRACKS, [0]), lanes=build_lane_model(markings))
    assert read_column(out / "cracks.csv", "lane") == ["unknown"]
    assert read_rows(out / "sections.csv") == read_rows(baseline / "sections.csv")
    assert "Lanes were found on 0%" in (out / "report.html").read_text()


def test_surveyed_area_follows_the_slope_of_the_markings(tmp_path):
    lanes = build_lane_model([(-1.8, -0.04), (1.8, 0.04)])
    out = survey_frames(*write_oblique(tmp_path, CRACKS, [0], length_m=5), lanes=lanes)
    (section,) = read_rows(out / "sections_100m.csv")
    assert section["surveyed_m2"] == pytest.approx(5 * (3.6 + 4.0) / 2, rel=0.005)
    assert section["length_m"] - section["off_carriageway_m"] == pytest.approx(3.68, abs=0.03)
