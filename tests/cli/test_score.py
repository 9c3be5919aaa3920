"""`roadeye score`, on files whose metrics are known in advance."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from roadeye.cli.score import app
from roadeye.core.errors import RoadeyeError
from tests.data.label_files import write_text
from tests.helpers import read_metrics, run_command, save_image


def invoke_score(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)


def compute_scores(*arguments):
    return json.loads(invoke_score(*arguments).stdout)


def read_test_frames(workspace, task):
    return json.loads((workspace / f"data/prepared/{task}/test/frames.json").read_text())


def make_band_mask(value, left_px=20, bottom_value=0):
    """Return a mask with a 100x10 px band, and `bottom_value` in its last 20 rows."""
    mask = np.zeros((128, 160), np.uint8)
    mask[50:60, left_px : left_px + 100], mask[-20:] = value, bottom_value
    return mask


def write_vertical_lanes(path, xs, bottom_row=580):
    write_text(path, "".join(f"{x} {bottom_row} {x} {bottom_row - 300}\n" for x in xs))


@pytest.fixture
def directories(tmp_path):
    return tmp_path / "truth", tmp_path / "predicted"


@pytest.mark.parametrize("predicted_value", [1, 255, 90, 128])
def test_mask_scores_match_known_overlap(directories, predicted_value):
    truth, predicted = directories
    save_image(truth / "a_mask.png", make_band_mask(90, bottom_value=30))
    save_image(predicted / "a.png", make_band_mask(predicted_value, left_px=45))
    scores = compute_scores("masks", *directories, "--crack-label", "90")
    assert (scores["f1"], scores["iou"]) == pytest.approx((0.75, 0.6))


def test_predicted_class_other_than_crack_label_is_background(directories):
    truth, predicted = directories
    for name, predicted_value in {"a.png": 2, "b.png": 1}.items():
        save_image(truth / name, make_band_mask(2, bottom_value=1))
        save_image(predicted / name, make_band_mask(predicted_value))
    scores = compute_scores("masks", *directories, "--crack-label", "2")
    assert (scores["precision"], scores["recall"]) == (1, 0.5)


@pytest.mark.parametrize(("value", "options"), [(1, []), (90, ["--ignore-label", "255"])])
def test_ignored_pixels_are_neither_missed_nor_false(directories, value, options):
    truth, predicted = directories
    save_image(truth / "a.png", make_band_mask(value, bottom_value=255))
    save_image(predicted / "a.png", make_band_mask(255, left_px=45, bottom_value=255))
    save_image(truth / "clean.png", make_band_mask(0, bottom_value=255))
    save_image(predicted / "clean.png", make_band_mask(0))
    scores = compute_scores("masks", *directories, "--crack-label", value, *options)
    assert (scores["f1"], scores["ignored_px"]) == (0.75, 6400)


@pytest.mark.parametrize(
    ("truth_name", "truth_mask", "message"),
    [
        ("a.png", make_band_mask(90, bottom_value=30), "several classes: 30, 90"),
        ("b.png", make_band_mask(255), r"(?s)no mask of the same name.*b\.png"),
        ("a.png", make_band_mask(255)[:64], "is 160x128, but its truth is 160x64"),
        ("a.png", 255 - make_band_mask(255), "invert it"),
    ],
    ids=["several classes", "missing prediction", "size mismatch", "inverted"],
)
def test_unusable_mask_pair_is_rejected(directories, truth_name, truth_mask, message):
    truth, predicted = directories
    save_image(truth / truth_name, truth_mask)
    save_image(predicted / "a.png", make_band_mask(255))
    with pytest.raises(RoadeyeError, match=message):
        invoke_score("masks", *directories)


def test_tusimple_scores_match_known_errors(tmp_path):
    # The second predicted lane is 50 px off in half of its rows, so it is both false and missed.
    files = {"truth": [[100] * 10, [500] * 10], "predicted": [[110] * 10, [500] * 5 + [550] * 5]}
    for name, lanes in files.items():
        record = {"raw_file": "a.jpg", "lanes": lanes, "h_samples": list(range(300, 400, 10))}
        write_text(tmp_path / name, json.dumps(record))
    scores = compute_scores("tusimple", tmp_path / "truth", tmp_path / "predicted")
    assert (scores["accuracy"], scores["fp"], scores["fn"]) == (0.75, 0.5, 0.5)


def test_culane_scores_match_known_errors(directories):
    # Lanes are 30 px wide: a 7 px offset gives an IoU near 23 / 37, between 0.5 and 0.75.
    truth, predicted = directories
    write_vertical_lanes(truth / "a.lines.txt", [200, 600, 1000])
    write_vertical_lanes(predicted / "a.lines.txt", [200, 607, 1100, 1400])
    result = invoke_score("culane", *directories)
    scores = json.loads(result.stdout)
    assert (scores["f1_50"], scores["f1_75"]) == pytest.approx((4 / 7, 2 / 7))
    assert result.stderr == ""


def test_culane_missing_files_are_counted_and_named(directories):
    for directory, name in zip(directories, ["unpredicted", "unlabelled"], strict=True):
        write_vertical_lanes(directory / "a.lines.txt", [200])
        write_vertical_lanes(directory / f"{name}.lines.txt", [200])
    result = invoke_score("culane", *directories)
    scores = json.loads(result.stdout)
    assert (scores["f1_50"], scores["missing_predictions"], scores["missing_truths"]) == (0.5, 1, 1)
    assert "unpredicted.lines.txt" in result.stderr
    assert "unlabelled.lines.txt" in result.stderr


def test_culane_size_comes_from_option_or_images_and_is_checked(directories):
    truth, predicted = directories
    write_vertical_lanes(truth / "a.lines.txt", [200, 1800], bottom_row=1070)
    write_vertical_lanes(predicted / "a.lines.txt", [1800], bottom_row=1070)
    with pytest.raises(RoadeyeError, match=r"y=1070 in a 1640x590 frame.*--size"):
        invoke_score("culane", *directories)
    assert compute_scores("culane", *directories, "--size", "1920x1080")["recall_50"] == 0.5
    save_image(truth / "a.jpg", np.zeros((1080, 1920), np.uint8))
    assert compute_scores("culane", *directories)["recall_50"] == 0.5
    with pytest.raises(RoadeyeError, match="is 1920x1080, but --size is 3840x2160"):
        invoke_score("culane", *directories, "--size", "3840x2160")


@pytest.mark.parametrize(("truth_row", "warning"), [(350, "--size"), (580, "same frame size")])
def test_culane_warns_of_lanes_at_a_smaller_scale(directories, truth_row, warning):
    truth, predicted = directories
    write_vertical_lanes(truth / "a.lines.txt", [200], bottom_row=truth_row)
    write_vertical_lanes(predicted / "a.lines.txt", [200], bottom_row=350)
    assert warning in invoke_score("culane", *directories).stderr


def test_scores_of_predicted_masks_equal_evaluate_metrics(built_cracks, tmp_path):
    raw_directory, model = built_cracks / "data/raw/cracks", built_cracks / "models/cracks"
    (tmp_path / "truth").mkdir()
    for frame in read_test_frames(built_cracks, "cracks"):
        shutil.copy(raw_directory / frame["label"], tmp_path / "truth")
    run_command("roadeye", "predict", model, raw_directory / "images", "--out", tmp_path / "out")
    scores = compute_scores("masks", tmp_path / "truth", tmp_path / "out/masks")
    expected = read_metrics(built_cracks, "cracks")["test"]
    for name in ("f1", "iou", "miou", "false_cracks", "length_error"):
        assert scores[name] == pytest.approx(expected[name])


def test_scores_of_predicted_lanes_equal_evaluate_metrics(built_lanes, tmp_path):
    raw_directory, model = built_lanes / "data/raw/lanes", built_lanes / "models/lanes"
    test_images = {frame["image"] for frame in read_test_frames(built_lanes, "lanes")}
    lines = (raw_directory / "label_data.json").read_text().splitlines()
    test_lines = [line for line in lines if json.loads(line)["raw_file"] in test_images]
    write_text(tmp_path / "truth.json", "\n".join(test_lines))
    run_command("roadeye", "predict", model, raw_directory, "--out", tmp_path / "out", "--tusimple")
    scores = compute_scores("tusimple", tmp_path / "truth.json", tmp_path / "out/tusimple.json")
    expected = read_metrics(built_lanes, "lanes")["test"]
    for name in ("accuracy", "fp", "fn"):
        assert scores[name] == pytest.approx(expected[name])
