import numpy as np
import pytest

from roadeye.data.manifest import Frame
from roadeye.data.shards import Shard, write_shard
from roadeye.tasks.lanes.calibration import calibrate_thresholds
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.lanes.data.targets import encode_lanes
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.lanes.params import LaneCalibrateParams

SIZE = (1280, 720)
VIEW = LaneView(width_px=320, height_px=128, horizon_cut=0.2, bonnet_cut=0, max_lanes=4)


def make_vertical_lanes(end_rows):
    return [np.array([[x, 719.0], [x, row]]) for x, row in zip((400, 800), end_rows, strict=True)]


@pytest.mark.parametrize(
    ("end_rows", "fixed", "expected"),
    [((300, 300), None, True), ((250, 350), None, False), ((300, 300), False, False)],
)
def test_common_end_is_selected_only_if_labels_share_an_end_row(
    tmp_path, end_rows, fixed, expected
):
    truth = LaneTruth.from_polylines(make_vertical_lanes(end_rows), SIZE).encode()
    record = {"pixels": np.zeros((1, 1, 3)), "truth": np.frombuffer(truth, np.uint8)}
    write_shard(tmp_path / "val", [Frame("a")], [record])
    output = encode_lanes(
        [VIEW.convert_from_source(lane, SIZE) for lane in make_vertical_lanes((250, 350))], 2
    )
    params = LaneCalibrateParams(common_end=fixed)
    result = calibrate_thresholds(lambda _: output[None], Shard(tmp_path / "val"), VIEW, params)
    assert result.thresholds.common_end is expected
