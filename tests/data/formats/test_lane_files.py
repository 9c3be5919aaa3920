from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadeye.core.errors import FileError
from roadeye.data.formats.culane import format_lines, read_lines
from roadeye.data.formats.tusimple import parse_tusimple, sample_lanes

COORDINATES = st.integers(-200_000, 200_000).map(lambda hundredths: hundredths / 100)


@given(st.lists(st.lists(st.tuples(COORDINATES, COORDINATES), min_size=1, max_size=9), max_size=5))
def test_culane_text_round_trips(tmp_path_factory, lanes):
    path = tmp_path_factory.getbasetemp() / "a.lines.txt"
    path.write_text(format_lines([np.array(lane) for lane in lanes]))
    assert [list(map(tuple, lane)) for lane in read_lines(path)] == lanes


@pytest.mark.parametrize("line", ["1 2 3", "1 2 x 4", "1 2 nan 4", "1,5 2 3 4"])
def test_malformed_culane_line_error_names_line_number(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"1 2 3 4\n{line}\n")
    with pytest.raises(FileError, match="line 2"):
        read_lines(tmp_path / "a.txt")


def test_tusimple_lane_length_must_match_h_samples():
    text = '{"raw_file": "a.jpg", "lanes": [[1, 2]], "h_samples": [10]}'
    with pytest.raises(FileError, match=r"line 1.*one x for each"):
        parse_tusimple(text, Path("a.json"), require_rows=True)


def test_sampling_marks_rows_beyond_the_lane_or_the_frame_as_absent():
    lane = np.array([[130.0, 40], [70, 10]])
    xs = sample_lanes([lane], np.array([0, 10, 20, 30, 40, 50]), width=120)
    assert xs.tolist() == [[-2, 70, 90, 110, -2, -2]]
