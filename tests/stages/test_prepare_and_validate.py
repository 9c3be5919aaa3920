import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import RoadeyeError
from roadeye.core.files import read_json
from roadeye.core.params import unflatten_mapping
from roadeye.data.formats.frames import FrameSource
from roadeye.data.formats.labelme import Shape
from roadeye.data.formats.review import write_review_files
from roadeye.data.ledger import Ledger
from roadeye.data.shards import Shard
from roadeye.data.superseded import write_superseded_images
from roadeye.stages.prepare import prepare_dataset
from roadeye.stages.validate import validate_dataset
from roadeye.tasks.cracks.data.labels import CRACK, IGNORED, decode_truth
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import WorkspaceConfig
from tests.helpers import (
    get_shared_path,
    make_crack_frame,
    make_texture,
    save_image,
    write_labelme,
    write_mask_set,
)


@pytest.fixture
def raw_directory(tmp_path):
    return write_mask_set(tmp_path / "raw", range(6))


def run_prepare(raw_directory, directory, task="cracks", **values):
    overlay = unflatten_mapping({key.replace("__", "."): value for key, value in values.items()})
    params = WorkspaceConfig().apply_overrides({task: overlay}, "test").get_task_params(task)
    ledger = Ledger(directory / "ledger.jsonl")
    frames = prepare_dataset(TASKS[task], params, raw_directory, ledger, directory / "prepared")
    ledger.record_frames([frame for frame in frames if frame.usable])
    return frames


def capture_error_message(raw_directory, **values):
    with pytest.raises(RoadeyeError) as error:
        run_prepare(raw_directory, raw_directory.parent, **values)
        validate_dataset(raw_directory.parent / "prepared", raw_directory.parent / "docs")
    return str(error.value)


def write_splits(raw_directory, *rows):
    (raw_directory / "splits.csv").write_text("\n".join(["image,split,group", *rows]))


def test_clean_data_of_mixed_sizes_and_mask_styles_passes(raw_directory, tmp_path):
    image, mask = make_crack_frame(9, (33, 35))
    save_image(raw_directory / "images/small.png", image)
    save_image(raw_directory / "masks/small.png", mask // 255)
    save_image(raw_directory / "images/black.png", np.zeros((40, 40), np.uint8))
    save_image(raw_directory / "masks/black.png", np.zeros((40, 40), np.uint8))
    frames = {
        frame.image: frame for frame in run_prepare(raw_directory, tmp_path, data__labels=["255"])
    }
    assert frames["images/small.png"].positives == np.count_nonzero(mask)
    assert len(validate_dataset(tmp_path / "prepared", tmp_path / "docs")) == 9


def test_every_faulty_file_is_named_in_one_error(raw_directory):
    (raw_directory / "masks/0.png").unlink()
    (raw_directory / "masks/1.png").write_bytes(b"")
    save_image(raw_directory / "masks/2.png", np.zeros((10, 20), np.uint8))
    save_image(raw_directory / "masks/3.png", make_crack_frame(3)[1] // 3)
    save_image(raw_directory / "masks/4.png", 255 - make_crack_frame(4)[1])
    message = capture_error_message(raw_directory, data__labels=["255"])
    for expected in [
        "images/0.png: no label file",
        "masks/1.png: empty, truncated",
        "160x128, but masks/2.png is 20x10",
        "masks/3.png: 85",
        "invert it",
    ]:
        assert expected in message


def test_an_unreadable_image_stops_prepare_and_validate(raw_directory, tmp_path):
    (raw_directory / "images/2.png").write_bytes(b"")
    with pytest.raises(RoadeyeError, match=r"images/2\.png"):
        run_prepare(raw_directory, tmp_path)
    with pytest.raises(RoadeyeError, match=r"images/2\.png"):
        validate_dataset(tmp_path / "prepared", tmp_path / "docs")


def test_a_split_without_positives_is_rejected(raw_directory):
    save_image(raw_directory / "masks/0.png", np.zeros((128, 160), np.uint8))
    write_splits(
        raw_directory, "0.png,val,", "1.png,test,", *(f"{i}.png,train," for i in range(2, 6))
    )
    assert "(val):\n  - images/0.png" in capture_error_message(raw_directory)


def test_a_re_encoded_copy_or_a_group_in_two_splits_is_rejected(raw_directory):
    save_image(raw_directory / "images/copy.jpg", Image.open(raw_directory / "images/0.png"))
    shutil.copy(raw_directory / "masks/0.png", raw_directory / "masks/copy.png")
    write_splits(raw_directory, "0.png,train,", "copy.jpg,test,", "1.png,val,a", "2.png,train,a")
    message = capture_error_message(raw_directory)
    assert "images/copy.jpg: in test, but images/0.png is in train" in message
    assert "images/1.png: in val, but images/2.png is in train" in message


def test_several_classes_without_data_labels_are_rejected(raw_directory):
    save_image(raw_directory / "masks/0.png", make_crack_frame(0)[1] // 255 * 90)
    assert "several classes: 90, 255" in capture_error_message(raw_directory)


def test_file_names_are_escaped_in_the_data_docs(raw_directory, tmp_path):
    save_image(raw_directory / "images/<script>alert(1)<.png", make_texture(50))
    assert "<script>alert(1)<" in capture_error_message(raw_directory)
    pages = "".join(page.read_text() for page in (tmp_path / "docs").rglob("*.html"))
    assert "alert(1)" in pages
    assert "<script>alert(1)" not in pages


def test_label_spellings_are_merged_and_ignored_shapes_and_margins_are_masked(tmp_path):
    square = [[10, 10], [19, 19]]
    for index, label in enumerate(["Sealed Crack", " sealed_crack", "sealed crack"]):
        save_image(tmp_path / f"raw/{index}.png", make_texture(index))
        shapes = [(label, "rectangle", square), ("__ignore__", "rectangle", [[15, 10], [24, 19]])]
        write_labelme(tmp_path / f"raw/{index}.json", shapes)
    run_prepare(tmp_path / "raw", tmp_path, data__ignore_px__bottom=8)
    for split in ("train", "val", "test"):
        truth = decode_truth(Shard(tmp_path / "prepared" / split).read_truth(0))
        assert ((truth == CRACK).sum(), (truth == IGNORED).sum()) == (50, 100 + 8 * 160)


def test_lane_cuts_come_from_the_training_labels_unless_set(tmp_path):
    for index in range(6):
        save_image(tmp_path / f"raw/{index}.png", make_texture(index, (200, 100)))
        lanes = [("lane", "linestrip", [[x, 40], [x + 20, 80]]) for x in (20, 90)]
        write_labelme(tmp_path / f"raw/{index}.json", lanes * (index > 0), size=(200, 100))
    run_prepare(tmp_path / "raw", tmp_path, "lanes")
    view = read_json(tmp_path / "prepared/preprocessing.json")
    assert (view["horizon_cut"], view["bonnet_cut"], view["max_lanes"]) == (0.38, 0.18, 2)
    run_prepare(tmp_path / "raw", tmp_path, "lanes", prepare__horizon_cut=0.1)
    assert read_json(tmp_path / "prepared/preprocessing.json")["horizon_cut"] == 0.1


def test_real_culane_frames_prepare_and_validate(tmp_path):
    frames = run_prepare(get_shared_path("data/formats/culane"), tmp_path, "lanes")
    assert sum(frame.positives == 0 for frame in frames) == 2
    assert validate_dataset(tmp_path / "prepared", tmp_path / "docs")


def test_prepare_rejects_every_unreviewed_frame(tmp_path):
    for index in range(3):
        save_image(tmp_path / f"raw/{index}.png", make_texture(index))
        write_labelme(tmp_path / f"raw/{index}.json", [], flags={"unreviewed": index > 0})
    with pytest.raises(RoadeyeError, match=r"(?s)1\.png: model-labelled.*2\.png: model-labelled"):
        run_prepare(tmp_path / "raw", tmp_path)


@pytest.mark.parametrize("size", [(548, 412), (1920, 1080)])
def test_lane_label_hash_ignores_point_order_and_repeated_points(tmp_path, size):
    lanes = [[[-50, 400], [200, 300], [260, 200]], [[500, 400], [300, 200]]]
    hashes = []
    for name, variant in [
        ("clean", lanes),
        ("reversed", [lane[::-1] + lane[:1] for lane in lanes]),
    ]:
        save_image(tmp_path / name / "a.png", make_texture(0, size))
        write_labelme(
            tmp_path / name / "a.json", [("L", "linestrip", p) for p in variant], size=size
        )
        (frame,) = run_prepare(tmp_path / name, tmp_path / f"{name}-out", "lanes")
        hashes.append((frame.positives, frame.label_hash))
    assert hashes[0] == hashes[1]
    assert hashes[0][0] == 2


def test_labelme_coordinates_apply_after_exif_rotation(tmp_path):
    upright, exif = np.full((96, 64), 200, np.uint8), Image.Exif()
    upright[8:16, :32], exif[0x0112] = 20, 6
    save_image(tmp_path / "raw/a.jpg", np.rot90(upright), exif=exif, quality=100)
    write_labelme(tmp_path / "raw/a.json", [("c", "rectangle", [[0, 8], [31, 15]])], size=(64, 96))
    run_prepare(tmp_path / "raw", tmp_path, prepare__scale=1)
    shard = Shard(tmp_path / "prepared/train")
    assert np.array_equal(
        shard.read_array(0, "pixels")[..., 0] < 100, shard.read_array(0, "target") > 0
    )


def get_splits_by_stem(frames):
    return {Path(frame.image).stem: frame.split for frame in frames}


@pytest.mark.parametrize(
    ("suffix", "options"), [(".png", {"compress_level": 0}), (".jpg", {"quality": 80})]
)
def test_frames_keep_their_splits_when_re_encoded_and_moved(tmp_path, suffix, options):
    raw_directory = write_mask_set(tmp_path / "raw", range(20))
    expected = get_splits_by_stem(run_prepare(raw_directory, tmp_path))
    for path in list(raw_directory.glob("*/*.png")):
        new_suffix = suffix if path.parent.name == "images" else ".png"
        save_image(path.parent / "moved" / (path.stem + new_suffix), Image.open(path), **options)
        path.unlink()
    write_mask_set(raw_directory, range(20, 28))
    frames = run_prepare(raw_directory, tmp_path, split__seed=1)
    assert expected.items() < get_splits_by_stem(frames).items()


def test_a_mirrored_copy_of_a_test_frame_is_not_packed_for_training(raw_directory, tmp_path):
    for kind, pixels in zip(("images", "masks"), make_crack_frame(0), strict=True):
        save_image(raw_directory / kind / "copy.png", np.fliplr(pixels))
    write_splits(raw_directory, "0.png,test,", "1.png,val,", "2.png,train,", "copy.png,train,")
    assert get_splits_by_stem(run_prepare(raw_directory, tmp_path))["copy"] == "excluded"
    assert "copy" not in get_splits_by_stem(Shard(tmp_path / "prepared/train").frames)
    assert validate_dataset(tmp_path / "prepared", tmp_path / "docs")


def test_an_overwritten_image_stops_prepare_until_the_old_image_is_back(raw_directory, tmp_path):
    expected = get_splits_by_stem(run_prepare(raw_directory, tmp_path))["2"]
    save_image(raw_directory / "images/1.png", make_crack_frame(1)[0] // 2)
    save_image(raw_directory / "images/2.png", make_texture(50))
    message = capture_error_message(raw_directory)
    assert "overwritten:\n  - images/2.png\nTo restore" in message
    assert "dvc checkout --force data/raw/cracks.dvc" in message
    for kind, pixels in zip(("images", "masks"), make_crack_frame(2), strict=True):
        save_image(raw_directory / kind / "old.png", pixels)
    assert get_splits_by_stem(run_prepare(raw_directory, tmp_path))["old"] == expected


def test_clearing_the_ledger_hash_accepts_an_edited_image_in_its_split(raw_directory, tmp_path):
    expected = get_splits_by_stem(run_prepare(raw_directory, tmp_path))
    save_image(raw_directory / "images/2.png", make_texture(50))
    ledger = Ledger(tmp_path / "ledger.jsonl")
    ledger.path.write_text(
        ledger.path.read_text().replace(ledger.entries["images/2.png"].image_hash, "")
    )
    for _ in range(2):
        assert get_splits_by_stem(run_prepare(raw_directory, tmp_path)) == expected


def test_a_corrected_frame_keeps_its_requested_split(raw_directory, tmp_path):
    write_splits(raw_directory, "0.png,test,", "1.png,val,")
    batch = raw_directory / "batch-2"
    for name, seed in [("corrected", 0), ("new", 9)]:
        save_image(batch / f"{name}.png", make_crack_frame(seed)[0])
        write_labelme(batch / f"{name}.json", [("255", "rectangle", [[0, 0], [9, 9]])])
    write_splits(batch, "corrected.png,train,", "new.png,val,")
    write_superseded_images(batch, {"images/0.png": "batch-2/corrected.png"})
    splits = get_splits_by_stem(run_prepare(raw_directory, tmp_path))
    assert (splits["corrected"], splits["new"], "0" in splits) == ("test", "val", False)


def test_review_files_of_equal_names_do_not_collide_and_are_training_frames(tmp_path):
    shape = Shape(label="255", shape_type="rectangle", points=[(0, 0), (9, 9)])
    raw_directory = write_mask_set(tmp_path / "raw", range(3))
    for seed in range(10, 20):
        (frame,) = FrameSource(save_image(tmp_path / f"survey-{seed}/0001.png", make_texture(seed)))
        write_review_files(raw_directory / "review", frame, [shape], (160, 128))
    for path in raw_directory.glob("review/*.json"):
        document = json.loads(path.read_text())
        path.write_text(json.dumps({key: document[key] for key in ("shapes", "imagePath")}))
    frames = run_prepare(raw_directory, tmp_path)
    assert [frame.split for frame in frames if "review" in frame.image] == ["train"] * 10


def test_a_corrected_prediction_is_model_labelled_after_its_flag_is_cleared(tmp_path):
    for index in range(8):
        save_image(tmp_path / f"raw/{index}.png", make_texture(index))
        shapes = [("crack", "rectangle", [[0, 0], [9, 9]])]
        flags = {"unreviewed": False} if index else {}
        write_labelme(tmp_path / f"raw/{index}.json", shapes, flags=flags)
    frames = run_prepare(tmp_path / "raw", tmp_path)
    assert [frame.split for frame in frames] == ["val"] + ["train"] * 7
