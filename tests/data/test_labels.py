"""From a data set directory to each frame's decoded label, as `init` and `prepare` read it."""

import json

import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.data.samples import find_samples
from roadeye.tasks.cracks.data.labels import IGNORED, decode_truth
from roadeye.tasks.lanes.data.labels import LaneTruth
from roadeye.tasks.registry import get_task
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.labels import discover_labels
from tests.data.label_files import (
    CRACK_FORMATS,
    FRAME_SIZE,
    LANE_FORMATS,
    write_coco,
    write_images,
    write_text,
)
from tests.helpers import save_image, write_labelme

CRACK_POLYGON = [20, 50, 140, 50, 140, 60, 20, 60]
CRACK_AREA_PX = 1200
YOLO_POLYGON = " ".join(map(str, (np.reshape(CRACK_POLYGON, (-1, 2)) / FRAME_SIZE).ravel()))


def read_labels(root, task_name="cracks", **data):
    task = get_task(task_name)
    config = WorkspaceConfig().apply_overrides({task_name: {"data": data}}, "test")
    params = config.get_task_params(task_name)
    samples = find_samples(root, CRACK_FORMATS if task_name == "cracks" else LANE_FORMATS)
    params = params.model_copy(update={"data": discover_labels(task, root, samples, params.data)})
    labels = [task.read_label(root, sample, FRAME_SIZE, params) for sample in samples]
    assert not any(label.unknown for label in labels)
    return labels


def count_pixels(root, **data):
    """Return each frame's (crack, ignored) pixel counts."""
    return [
        (label.positives, np.count_nonzero(decode_truth(label.truth) == IGNORED))
        for label in read_labels(root, **data)
    ]


def make_mask(band_value, bottom_value=0):
    """Return a mask with a band of 1,200 px and a bottom margin of 3,200 px."""
    mask = np.zeros(FRAME_SIZE[::-1], np.uint8)
    mask[50:60, 20:140], mask[-20:] = band_value, bottom_value
    return mask


def write_masks(root, masks):
    for index, mask in enumerate(masks):
        write_images(root, f"images/{index}.png")
        save_image(root / f"masks/{index}.png", mask)


@pytest.mark.parametrize(
    ("value", "data", "ignored_px"),
    [
        (1, {}, 3200),
        (1, {"other_labels": ["255"]}, 0),
        (90, {}, 0),
        (90, {"ignore_labels": ["255"]}, 3200),
    ],
)
def test_255_is_ignored_beside_class_indices_or_if_listed(tmp_path, value, data, ignored_px):
    write_masks(tmp_path, [make_mask(value, 255), make_mask(0, 255)])
    counts = count_pixels(tmp_path, labels=[str(value)], **data)
    assert counts == [(CRACK_AREA_PX, ignored_px), (0, ignored_px)]


@pytest.mark.parametrize("labels", [[], ["255"]])
def test_one_class_masks_may_mix_1_and_255(tmp_path, labels):
    write_masks(tmp_path, [make_mask(1), make_mask(255)])
    assert count_pixels(tmp_path, labels=labels) == [(CRACK_AREA_PX, 0)] * 2


def test_absent_label_error_lists_the_found_names(tmp_path):
    write_masks(tmp_path, [make_mask(255)])
    with pytest.raises(RoadeyeError, match=r"no file has the label 1\. Use one of: 255"):
        read_labels(tmp_path, labels=["1"])


def test_masks_with_per_file_palettes_are_classified_by_colour(tmp_path):
    colours = np.array([[255, 0, 0], [0, 255, 0]], np.uint8)
    write_masks(
        tmp_path, [Image.fromarray(make_mask(1)[..., None] * c).quantize() for c in colours]
    )
    with pytest.raises(RoadeyeError, match="several classes: #00ff00, #ff0000"):
        read_labels(tmp_path)
    assert count_pixels(tmp_path, labels=["#ff0000"]) == [(CRACK_AREA_PX, 0), (0, 0)]


@pytest.mark.parametrize("label", ["1", "#FF0000"])
def test_shared_palette_is_addressed_by_index_or_by_colour(tmp_path, label):
    mask = Image.fromarray(make_mask(1, 2)).convert("P")
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    write_masks(tmp_path, [mask])
    assert count_pixels(tmp_path, labels=[label]) == [(CRACK_AREA_PX, 0)]


@pytest.mark.parametrize("order", [1, -1])
def test_coco_overlap_is_independent_of_annotation_order(tmp_path, order):
    instances = [
        ("sealed", [CRACK_POLYGON]),
        ("patch", [[0, 20, 110, 20, 110, 100, 0, 100]]),
        ("cover", []),
        ("__ignore__", [[130, 40, 150, 40, 150, 70, 130, 70]]),
    ]
    write_images(tmp_path, "1.jpg")
    write_coco(tmp_path / "coco.json", ["1.jpg"], instances[::order])
    assert count_pixels(tmp_path, labels=["sealed"]) == [(CRACK_AREA_PX - 100, 600)]


def test_coco_image_without_recorded_size_uses_the_image_size(tmp_path):
    write_images(tmp_path, "1.jpg")
    write_coco(tmp_path / "coco.json", ["1.jpg"], [("sealed", [CRACK_POLYGON])], (None, None))
    (label,) = read_labels(tmp_path)
    assert (label.size, label.positives) == (FRAME_SIZE, CRACK_AREA_PX)


def test_yolo_class_names_come_from_each_export(tmp_path):
    class_files = {
        "": ("data.yaml", "names:\n  0: patch\n  1: sealed\n", 1),
        "batch-a/": ("data.yaml", "names: [sealed, patch]\n", 0),
        "batch-b/": ("classes.txt", "patch\nsealed\n", 1),
    }
    for prefix, (name, text, sealed_index) in class_files.items():
        write_text(tmp_path / prefix / name, text)
        write_images(tmp_path, f"{prefix}train/images/1.jpg")
        lines = f"{sealed_index} {YOLO_POLYGON}\n\n{1 - sealed_index} 0.5 0.5 0.9 0.9\n"
        write_text(tmp_path / f"{prefix}train/labels/1.txt", lines)
    assert count_pixels(tmp_path, labels=["sealed"]) == [(CRACK_AREA_PX, 0)] * 3


def test_yolo_batch_does_not_inherit_class_names(tmp_path):
    write_text(tmp_path / "data.yaml", "names: [sealed]\n")
    for prefix in ("", "batch-a/"):
        write_images(tmp_path, f"{prefix}images/1.jpg")
        write_text(tmp_path / f"{prefix}labels/1.txt", f"0 {YOLO_POLYGON}")
    with pytest.raises(RoadeyeError, match="several classes: 0, sealed"):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("0 0.5 0.5 0.2 0.2", "only a box"),
        ("0 20 50 140 50 140 60", "line 1 has coordinates outside 0 to 1"),
        ("0 0.1 0.1 0.9 0.1 0.9", "line 1 is not a class index followed by pairs"),
        ("0 0,1 0,1 0,9 0,1 0,9 0,5", "line 1 is not a class index followed by pairs"),
        (f"3 {YOLO_POLYGON}", "class 3, which has no name"),
    ],
)
def test_unusable_yolo_line_is_rejected(tmp_path, line, fault):
    write_images(tmp_path, "images/1.jpg")
    write_text(tmp_path / "classes.txt", "sealed\n")
    write_text(tmp_path / "labels/1.txt", line)
    with pytest.raises(FileError, match=fault):
        read_labels(tmp_path)


def read_lanes(root, grouped_points):
    write_images(root, "1.png")
    shapes = [
        {"label": "lane", "shape_type": "linestrip", "group_id": group_id, "points": points}
        for group_id, points in grouped_points
    ]
    write_text(root / "1.json", json.dumps({"shapes": shapes}))
    (label,) = read_labels(root, "lanes")
    return [lane.tolist() for lane in LaneTruth.decode(label.truth).lanes]


def test_line_strips_with_one_group_id_form_one_lane(tmp_path):
    right_lane = [[120, 120], [90, 30]]
    strips = [(0, [[70, 30], [60, 60]]), (None, right_lane), ("0", [[40, 120], [50, 90]])]
    assert read_lanes(tmp_path, strips) == [[[40, 120], [50, 90], [60, 60], [70, 30]], right_lane]


def test_parallel_line_strips_with_one_group_id_stay_separate(tmp_path):
    lanes = [[[40, 120], [70, 30]], [[120, 120], [90, 40]]]
    assert read_lanes(tmp_path, [(1, lane) for lane in lanes]) == lanes


def test_normalised_lane_coordinates_are_rejected(tmp_path):
    with pytest.raises(FileError, match="fractions and not pixels"):
        read_lanes(tmp_path, [(None, [[0.2, 1.0], [0.4, 0.3]])])


def test_area_shape_is_rejected_only_if_it_has_a_lane_label(tmp_path):
    write_images(tmp_path, "1.png")
    lane, box = ("lane", "line", [[40, 120], [70, 30]]), [[9, 9], [30, 30]]
    write_labelme(tmp_path / "1.json", [lane, ("car", "rectangle", box)])
    assert read_labels(tmp_path, "lanes")[0].positives == 1
    write_labelme(tmp_path / "1.json", [lane, ("lane", "rectangle", box)])
    with pytest.raises(FileError, match="'lane' is a rectangle"):
        read_labels(tmp_path, "lanes")
