import json
import math

import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import FileError
from roadeye.data.formats.labelme import convert_mask_to_shape, draw_shapes, read_labelme
from roadeye.data.formats.records import MAX_POINTS
from tests.helpers import get_shared_path, write_labelme


def draw_file(path, size=(160, 128), unused_labels=()):
    return draw_shapes(read_labelme(path).shapes or [], size, 10, path, unused_labels)


@pytest.mark.parametrize(
    ("kind", "points", "area"),
    [
        ("polygon", [[10, 10], [59, 10], [59, 29], [10, 29]], 1000),
        (None, [[10, 10], [59, 10], [59, 29], [10, 29]], 1000),
        ("oriented_rectangle", [[10, 10], [59, 10], [59, 29], [10, 29]], 1000),
        ("rotation", [[10, 10], [59, 10], [59, 29], [10, 29]], 1000),
        ("rectangle", [[10, 10], [59, 10], [59, 29], [10, 29]], 1000),
        ("polygon", [[10, 10], [59, 10]], 0),
        ("linestrip", [], 0),
        ("rectangle", [[59, 29], [10, 10]], 1000),
        ("circle", [[60, 60], [60, 100]], math.pi * 40**2),
        ("line", [[10, 20], [109, 20]], 1000),
        ("linestrip", [[10, 20], [110, 20], [110, 120]], 2000),
    ],
)
def test_drawn_area_matches_shape_geometry(tmp_path, kind, points, area):
    path = write_labelme(tmp_path / "a.json", [("crack", kind, points)])
    assert int(draw_file(path).index.sum()) == pytest.approx(area, rel=0.03)


def test_line_strip_has_round_joints(tmp_path):
    path = write_labelme(
        tmp_path / "a.json", [("c", "linestrip", [[10, 20], [110, 20], [110, 99]])]
    )
    assert draw_file(path).index[18, 112] == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("label", ["灌缝", "修补裂缝", "条状修补", "裂缝"])
@pytest.mark.parametrize("image_data", [None, "QUJD" * 50_000], ids=["external", "embedded"])
def test_chinese_labels_decode_in_every_supported_encoding(tmp_path, encoding, label, image_data):
    shapes = [(label, "line", [[1, 1], [9, 9]])]
    path = write_labelme(tmp_path / "a.json", shapes, encoding=encoding, imageData=image_data)
    assert draw_file(path).names == [label]


@pytest.mark.parametrize("shapes", [None, []])
def test_file_without_shapes_draws_only_background(tmp_path, shapes):
    assert not draw_file(write_labelme(tmp_path / "a.json", shapes)).index.any()


@pytest.mark.parametrize(
    ("kind", "points", "fault"),
    [
        ("line", [[1, 1], [float("nan"), 2]], "points"),
        ("line", [[1, 1], [1e12, 2]], "points"),
        ("linestrip", [[1, 1]] * (MAX_POINTS + 1), "at most 100000"),
    ],
    ids=range(3),
)
def test_invalid_points_error_names_shape_index(tmp_path, kind, points, fault):
    with pytest.raises(FileError, match=rf"a\.json: shapes\.0.*{fault}"):
        read_labelme(write_labelme(tmp_path / "a.json", [("c", kind, points)]))


@pytest.mark.parametrize(
    ("kind", "points", "fault"),
    [
        ("cuboid", [[1, 1], [20, 20]], "unsupported shape_type 'cuboid'"),
        ("mask", [[1, 1], [20, 20]], "without its mask"),
        ("polygon", [[0.1, 0.1], [0.9, 0.1], [0.9, 0.5]], "fractions and not pixels"),
        ("polygon", [[200, 10], [300, 10], [300, 50]], "outside the 160x128 frame"),
    ],
)
def test_undrawable_shape_is_rejected_only_if_its_label_is_used(tmp_path, kind, points, fault):
    path = write_labelme(tmp_path / "a.json", [("c", kind, points)])
    with pytest.raises(FileError, match=fault):
        draw_file(path)
    assert draw_file(path, unused_labels=["c"]).names == ["c"]


def test_unreviewed_file_is_rejected_until_flag_is_cleared(tmp_path):
    with pytest.raises(FileError, match="not yet reviewed"):
        read_labelme(write_labelme(tmp_path / "a.json", [], flags={"unreviewed": True}))
    assert read_labelme(write_labelme(tmp_path / "a.json", [], flags={"unreviewed": False}))


def test_mask_to_shape_round_trip_preserves_holes(tmp_path):
    ring = np.ones((30, 40), bool)
    ring[10:20, 10:30] = False
    index = draw_shapes([convert_mask_to_shape("c", ring, 7, 9)], (160, 128), 10, tmp_path).index
    assert np.array_equal(index[9:39, 7:47], ring)
    assert index.sum() == ring.sum()


@pytest.mark.parametrize("stem", ["2011_000003", "2011_000006", "2011_000025"])
def test_polygons_match_labelme_reference_masks(stem):
    directory = get_shared_path("data/formats/labelme")
    expected = np.asarray(Image.open(directory / "polygons-expected" / f"{stem}.png"))
    names = (directory / "polygons-expected" / "class_names.txt").read_text().splitlines()
    classes = draw_file(directory / "polygons" / f"{stem}.json", expected.shape[::-1])
    values = [0] + [255 if name == "__ignore__" else names.index(name) for name in classes.names]
    assert (np.take(values, classes.index) != expected).sum() <= 1  # One edge pixel, in one file.


def test_labelme_example_draws_every_shape_type():
    path = get_shared_path("data/formats/labelme/primitives/primitives.json")
    labels = {shape["label"] for shape in json.loads(path.read_text())["shapes"]}
    assert len(np.unique(draw_file(path, (560, 450)).index)) == len(labels) + 1
