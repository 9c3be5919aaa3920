"""Pairing images with labels, and the splits that a data set declares."""

import json
import unicodedata

import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.images import decode_image
from roadeye.data.formats.labelme import format_labelme
from roadeye.data.samples import find_samples, read_sample_image
from tests.data.label_files import (
    CRACK_FORMATS,
    LANE_FORMATS,
    write_coco,
    write_images,
    write_text,
    write_tusimple,
)
from tests.helpers import get_shared_path, write_labelme

MASK_LAYOUTS = [
    ("images/1.jpg", "masks/1.png"),
    ("images/x/1.JPG", "masks/x/1_mask.png"),
    ("x/1.jpg", "masks/x/1.png"),
    ("JPEGImages/1.jpg", "SegmentationClass/1.png"),
    ("images/training/1.jpg", "annotations/training/1.png"),
    ("img_dir/train/1.jpg", "ann_dir/train/1.png"),
    ("train/images/1.png", "train/labels/1.png"),
    ("train_img/1.jpg", "train_lab/1.png"),
    ("img/IMG_1.jpg", "Ground Truth/IMG_1_gt.bmp"),
    ("images/image_1.png", "masks/mask_1.png"),
    ("traincrop/1.jpg", "traincrop/1.png"),
    ("1.png", "1_mask.png"),
]


def find_labels(root, formats=CRACK_FORMATS):
    """Return each image's label file, or its problem."""
    return {sample.image: sample.problem or sample.label for sample in find_samples(root, formats)}


def find_splits(root, formats=CRACK_FORMATS):
    samples = find_samples(root, formats)
    assert [sample.problem for sample in samples if sample.problem] == []
    return {sample.image: sample.split for sample in samples}


@pytest.mark.parametrize(("image", "mask"), MASK_LAYOUTS)
def test_mask_layout_pairs_at_top_level_and_in_every_batch(tmp_path, image, mask):
    prefixes = ["", "batch-2027-01/", "batch-2027_01/", "batch-labels/", "a/b/"]
    expected = {prefix + image: prefix + mask for prefix in prefixes}
    write_images(tmp_path, *expected, *expected.values())
    assert find_labels(tmp_path) == expected


@pytest.mark.parametrize("prefix", ["batch-", "copied-"])
def test_different_formats_with_equal_file_names_pair_within_their_directories(tmp_path, prefix):
    expected = {
        "images/default/1.jpg": "annotations/instances.json",
        f"{prefix}a/1.jpg": f"{prefix}a/1.json",
        f"{prefix}b/images/1.jpg": f"{prefix}b/annotations/instances.json",
        f"{prefix}c/1.jpg": f"{prefix}c/result.json",
        f"{prefix}d/images/1.jpg": f"{prefix}d/labels/1.txt",
        f"{prefix}e/img/1.jpg": f"{prefix}e/gt/1.png",
    }
    write_images(tmp_path, *expected, f"{prefix}e/gt/1.png")
    write_coco(tmp_path / "annotations/instances.json", ["1.jpg"])
    write_labelme(tmp_path / f"{prefix}a/1.json", [])
    write_coco(tmp_path / f"{prefix}b/annotations/instances.json", ["1.jpg"])
    write_coco(tmp_path / f"{prefix}c/result.json", ["images/default/1.jpg"])
    write_text(tmp_path / f"{prefix}d/labels/1.txt", "")
    assert find_labels(tmp_path) == expected


def test_image_missing_from_batch_is_not_taken_from_another(tmp_path):
    write_images(tmp_path, "1.jpg", "batch-a/1.jpg", "batch-b/2.jpg")
    write_coco(tmp_path / "batch-a/coco.json", ["1.jpg"])
    write_coco(tmp_path / "batch-b/coco.json", ["1.jpg", "2.jpg"])
    labels = find_labels(tmp_path)
    assert labels["batch-a/1.jpg"] == "batch-a/coco.json"
    assert "it is missing" in labels["batch-b/1.jpg"]
    assert "no label file" in labels["1.jpg"]


def test_top_level_list_does_not_name_images_of_a_batch(tmp_path):
    write_images(tmp_path, "2.jpg", "2_mask.png", "batch-a/1.jpg", "batch-a/1_mask.png")
    write_text(tmp_path / "test.txt", "1.jpg\n2.jpg\n")
    assert find_splits(tmp_path) == {"2.jpg": "test", "batch-a/1.jpg": None}


def test_directory_named_like_a_batch_may_be_labelled_from_the_top_level(tmp_path):
    write_images(tmp_path, "batch-1/1.jpg")
    write_coco(tmp_path / "coco.json", ["batch-1/1.jpg"])
    assert find_labels(tmp_path) == {"batch-1/1.jpg": "coco.json"}


def test_embedded_image_outranks_equally_named_image_of_another_label(tmp_path):
    write_images(tmp_path, "1.png")
    write_labelme(tmp_path / "1.json", [])
    write_labelme(tmp_path / "batch-a/1.json", [], imageData="QUJD")
    assert find_labels(tmp_path) == {"1.png": "1.json", "batch-a/1.json": "batch-a/1.json"}


def test_every_unpaired_or_ambiguous_file_has_a_problem(tmp_path):
    write_images(tmp_path, "images/a.jpg", "images/a.png", "masks/a.png", "images/b.png")
    write_images(tmp_path, "masks/c.png", "images/d.png", "masks/d.png", "gt/d.png")
    labels = find_labels(tmp_path)
    assert "could belong to images/a.jpg or images/a.png" in labels["images/a.jpg"]
    assert "no label file" in labels["images/b.png"]
    assert "no image" in labels["masks/c.png"]
    assert "labelled twice" in labels["images/d.png"]


def test_mask_named_with_image_suffix_selects_that_image(tmp_path):
    expected = {"images/a.jpg": "masks/a.jpg.png", "images/a.png": "masks/a.png.png"}
    write_images(tmp_path, *expected, *expected.values())
    assert find_labels(tmp_path) == expected


def test_labelme_pairs_by_stem_before_image_path(tmp_path):
    write_images(tmp_path, "img/1.jpg", "renamed.png", "old.png", "a.jpg", "a.png")
    write_labelme(tmp_path / "json/first.json", [], "..\\img\\1.jpg")
    write_labelme(tmp_path / "renamed.json", [], "old.png")
    write_labelme(tmp_path / "old.json", [], "D:\\gone\\x.png")
    write_labelme(tmp_path / "a.json", [], "a.png")
    write_labelme(tmp_path / "a2.json", [], "a.jpg")
    assert find_labels(tmp_path) == {
        "img/1.jpg": "json/first.json",
        "renamed.png": "renamed.json",
        "old.png": "old.json",
        "a.png": "a.json",
        "a.jpg": "a2.json",
    }


def test_text_file_beside_labelled_image_is_not_a_yolo_label(tmp_path):
    write_images(tmp_path, "1.png")
    write_labelme(tmp_path / "1.json", [])
    write_text(tmp_path / "1.txt", "chainage 12.5")
    write_text(tmp_path / "README.txt", "March")
    assert find_labels(tmp_path) == {"1.png": "1.json"}


@pytest.mark.parametrize(
    ("image", "file_name"),
    [
        ("route 7.jpg", "/data/local-files/?d=route%207.jpg"),
        ("灌缝.jpg", "https://example.invalid/set/%E7%81%8C%E7%BC%9D.jpg?signature=a/b"),
        ("50%20.jpg", "50%20.jpg"),
        (unicodedata.normalize("NFD", "chaussée.jpg"), "chaussée.jpg"),
        ("route 7.JPG", "..\\..\\media\\upload\\4\\cb0618f6-route_7.jpg"),
    ],
)
def test_coco_file_name_encodings_resolve_to_the_image(tmp_path, image, file_name):
    write_images(tmp_path, f"images/{image}")
    write_coco(tmp_path / "result.json", [file_name])
    assert find_labels(tmp_path) == {f"images/{image}": "result.json"}


def test_coco_file_name_selects_directory_and_split(tmp_path):
    write_images(tmp_path, "train2017/1.jpg", "val2017/1.jpg", "images/2.jpg")
    write_coco(tmp_path / "annotations/instances_train2017.json", ["1.jpg"])
    write_coco(tmp_path / "annotations/instances_val2017.json", ["1.jpg"])
    write_coco(tmp_path / "annotations/test.json", ["2.jpg"])
    expected = {"train2017/1.jpg": "train", "val2017/1.jpg": "val", "images/2.jpg": "test"}
    assert find_splits(tmp_path) == expected


def test_coco_data_set_with_boxes_only_is_rejected(tmp_path):
    write_images(tmp_path, "1.jpg")
    write_coco(tmp_path / "coco.json", ["1.jpg"], [("crack", [])])
    with pytest.raises(FileError, match=r"coco\.json.*boxes only"):
        find_samples(tmp_path, CRACK_FORMATS)


def test_pairing_failure_lists_found_files_and_expected_layouts(tmp_path):
    write_images(tmp_path, "road/1.jpg", "road/2.jpg", "outlines/1.png")
    with pytest.raises(FileError, match=r"2 road/\*\.jpg, 1 outlines/\*\.png.*masks/1\.png.*YOLO"):
        find_samples(tmp_path, CRACK_FORMATS)


@pytest.mark.parametrize(
    ("directory", "split"),
    [
        ("valid", "val"),
        ("Validation", "val"),
        ("testing", "test"),
        ("testcrop", "test"),
        ("batch-a/test_set/clip", "test"),
        ("train/val", "val"),
        ("test_track", None),
        ("batch-test", None),
    ],
)
def test_directory_name_declares_split(tmp_path, directory, split):
    for prefix in ("train", directory):
        write_images(tmp_path, f"{prefix}/1.jpg", f"{prefix}/1_mask.png")
    assert find_splits(tmp_path) == {"train/1.jpg": "train", f"{directory}/1.jpg": split}


def test_single_split_for_whole_data_set_is_discarded(tmp_path):
    write_images(tmp_path, "images/test/1.jpg", "masks/test/1.png")
    assert find_splits(tmp_path) == {"images/test/1.jpg": None}


def test_voc_segmentation_lists_declare_splits_and_labelled_subset(tmp_path):
    write_images(tmp_path, *(f"JPEGImages/{stem}.jpg" for stem in "abc"))
    for directory in ("SegmentationClass", "SegmentationObject"):
        write_images(tmp_path, f"{directory}/a.png", f"{directory}/b.png")
    for name, text in {"train": "a\n", "val": "b\n", "trainval": "a\nb\n"}.items():
        write_text(tmp_path / f"ImageSets/Segmentation/{name}.txt", text)
    write_text(tmp_path / "ImageSets/Main/test.txt", "a\nc\n")
    assert find_splits(tmp_path) == {"JPEGImages/a.jpg": "train", "JPEGImages/b.jpg": "val"}


def test_list_applies_to_its_own_batch_and_test_outranks_train(tmp_path, capsys):
    for prefix in ("", "batch-a/", "batch-b/"):
        for stem in ("a 1", "b"):
            write_images(tmp_path, f"{prefix}images/{stem}.jpg", f"{prefix}labels/{stem}.png")
    write_text(tmp_path / "train_list.txt", "images/a 1.jpg labels/a 1.png\r\n./images/b.jpg\n")
    write_text(tmp_path / "test_list.txt", "images\\b.jpg\nimages/removed.jpg\n")
    write_text(tmp_path / "batch-a/val.txt", "b.jpg\n")
    splits = {image: split for image, split in find_splits(tmp_path).items() if split}
    expected = {"images/a 1.jpg": "train", "images/b.jpg": "test", "batch-a/images/b.jpg": "val"}
    assert splits == expected
    assert "images/removed.jpg" in capsys.readouterr().err


def test_tusimple_download_pairs_with_its_test_split(tmp_path):
    for directory in ("train_set/clips/0313/1", "test_set/clips/0530/1"):
        write_images(tmp_path, f"{directory}/19.jpg", f"{directory}/20.jpg")
    write_images(tmp_path, "train_set/seg_label/0313/1/20.png")
    for name in ("label_data_0313.json", "seg_label/train_val.json", "merged.json"):
        write_tusimple(tmp_path / "train_set" / name, ["clips/0313/1/20.jpg"])
    for name in ("test_label.json", "test_baseline.json", "test_set/test_tasks_0627.json"):
        write_tusimple(tmp_path / name, ["clips/0530/1/20.jpg"])
    assert find_splits(tmp_path, LANE_FORMATS) == {
        "train_set/clips/0313/1/20.jpg": "train",
        "test_set/clips/0530/1/20.jpg": "test",
    }


def test_tusimple_frame_matches_by_clip_within_its_batch(tmp_path):
    write_images(tmp_path, "clips/1/20.jpg", "clips/2/20.jpg", "batch-a/clips/1/20.jpg")
    for prefix in ("", "batch-a/"):
        write_tusimple(tmp_path / f"{prefix}labels.json", ["clips/1/20.jpg", "clips/2/20.jpg"])
    labels = find_labels(tmp_path, LANE_FORMATS)
    assert "it is missing" in labels.pop("batch-a/clips/2/20.jpg")
    assert labels == {
        "clips/1/20.jpg": "labels.json",
        "clips/2/20.jpg": "labels.json",
        "batch-a/clips/1/20.jpg": "batch-a/labels.json",
    }


@pytest.mark.parametrize("prefix", ["", "batch-a/"])
@pytest.mark.parametrize("slash", ["/", ""])
def test_culane_download_pairs_with_its_lists_and_corrections(tmp_path, prefix, slash):
    root, clip = tmp_path / prefix, "driver_23/05.MP4"
    write_images(root, *(f"{clip}/{n}.jpg" for n in range(3)), f"laneseg_label_w16/{clip}/0.png")
    for name in (f"{clip}/0", f"{clip}/1", f"annotations_new/{clip}/0"):
        write_text(root / f"{name}.lines.txt", "")
    train_line = f"{slash}{clip}/0.jpg {slash}laneseg_label_w16/{clip}/0.png 1 1 0 0\n"
    write_text(root / "list/train_gt.txt", train_line)
    write_text(root / "list/test.txt", f"{slash}{clip}/1.jpg\n")
    samples = find_samples(tmp_path, LANE_FORMATS)
    assert [(sample.label, sample.split, sample.problem) for sample in samples] == [
        (f"{prefix}annotations_new/{clip}/0.lines.txt", "train", ""),
        (f"{prefix}{clip}/1.lines.txt", "test", ""),
    ]


def test_prediction_stays_model_labelled_after_its_flag_is_cleared(tmp_path):
    write_images(tmp_path, "1.png", "2.png", "3.png")
    prediction = json.loads(format_labelme([], "1.png", (160, 128), unreviewed=True))
    write_text(tmp_path / "1.json", json.dumps(prediction | {"flags": {}}))
    write_labelme(tmp_path / "2.json", [], flags={"unreviewed": False})
    write_text(tmp_path / "3.json", format_labelme([], "3.png", (160, 128), unreviewed=False))
    samples = find_samples(tmp_path, CRACK_FORMATS)
    assert [sample.model_labelled for sample in samples] == [True, True, False]


def test_real_culane_lists_declare_splits():
    splits = find_splits(get_shared_path("data/formats/culane"), LANE_FORMATS)
    assert sorted(splits.values()) == ["test"] * 5 + ["train"] * 5


def test_real_embedded_image_decodes():
    root = get_shared_path("data/formats/labelme/linestrips-embedded")
    (sample,) = find_samples(root, LANE_FORMATS)
    content = read_sample_image(root, sample.image)
    assert decode_image(content, "", colour=True).shape == (930, 1400, 3)
