import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import roadeye
from roadeye.data.formats.culane import read_lines
from roadeye.data.formats.frames import FrameSource
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.model import load_network
from roadeye.inference.runner import OutputOptions, predict_frames
from tests.helpers import make_crack_frame, make_texture, run_command, save_image


def compute_iou(mask, other_mask):
    return np.count_nonzero(mask & other_mask) / np.count_nonzero(mask | other_mask)


def test_lane_outputs_match_the_python_interface(built_lanes, tmp_path):
    model, frames = built_lanes / "models/lanes", built_lanes / "data/raw/lanes"
    run_command("roadeye", "predict", model, frames, "--out", tmp_path, "--tusimple", "--overlays")
    expected = roadeye.load(model).predict(frames / "clips/0000/20.jpg").lanes
    written = read_lines(tmp_path / "lanes/clips/0000/20.lines.txt")
    assert len(expected) > 0
    assert np.concatenate(written) == pytest.approx(np.concatenate(expected), abs=0.05)
    assert Image.open(tmp_path / "overlays/clips/0000/20.jpg").size == (1280, 720)
    lines = (tmp_path / "tusimple.json").read_text().splitlines()
    assert [json.loads(line)["raw_file"] for line in lines] == FrameSource(frames).names


def test_unreadable_frames_are_listed_and_the_others_are_predicted(built_cracks, tmp_path):
    image, mask = make_crack_frame(77, (211, 97))
    for name in ("a.png", "a.bmp", "路 面/b.tif"):
        save_image(tmp_path / "in" / name, image)
    save_image(tmp_path / "in/black.png", np.zeros((32, 32), np.uint8))
    (tmp_path / "in/empty.jpg").touch()
    command = ["roadeye", "predict", built_cracks / "models/cracks", tmp_path / "in"]
    (tmp_path / "in/drive.mp4").touch()
    output = run_command(*command, "--out", tmp_path / "out", ok=False)
    for message in ("empty.jpg: empty", "black.png: blank", "drive.mp4: a video"):
        assert message in output
    written = {str(p.relative_to(tmp_path / "out/masks")) for p in tmp_path.glob("out/**/*.png")}
    assert written == {"a.png.png", "a.bmp.png", "路 面/b.png", "black.png"}
    predicted = np.asarray(Image.open(tmp_path / "out/masks/路 面/b.png"))
    assert set(np.unique(predicted)) == {0, 255}
    assert compute_iou(predicted, mask) > 0.65
    assert np.array_equal(
        roadeye.load(built_cracks / "models/cracks").predict(image).mask, predicted
    )


def test_rerun_preserves_corrected_labels_and_removes_stale_outputs(built_cracks, tmp_path):
    save_image(tmp_path / "set/images/a.png", make_crack_frame(1)[0])
    command = ["roadeye", "predict", built_cracks / "models/cracks", tmp_path / "set/images"]
    assert "holds the input" in run_command(*command, "--out", tmp_path / "set", ok=False)
    stale_frame = save_image(tmp_path / "set/images/b.png", make_crack_frame(2)[0])
    run_command(*command, "--out", tmp_path / "out", "--labelme", "--overlays")
    stale_frame.unlink()
    labels = tmp_path / "out/labelme/a.json"
    corrected = labels.read_text().replace('"unreviewed": true', '"unreviewed": false')
    assert corrected != labels.read_text()
    labels.write_text(corrected)
    run_command(*command, "--out", tmp_path / "out", "--labelme")
    assert labels.read_text() == corrected
    outputs = {path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/*/*")}
    assert outputs == {"masks/a.png", "labelme/a.json", "labelme/a.png"}


def test_input_without_a_readable_frame_preserves_the_previous_run(built_cracks, tmp_path):
    model, path = roadeye.load(built_cracks / "models/cracks"), tmp_path / "a.png"
    arguments = (tmp_path / "out", OutputOptions())
    predict_frames(model, FrameSource(save_image(path, make_crack_frame(1)[0])), *arguments)
    path.write_bytes(b"")
    with pytest.raises(roadeye.RoadeyeError, match=r"a\.png: empty"):
        predict_frames(model, FrameSource(path), *arguments)
    assert (tmp_path / "out/masks/a.png").exists()


def test_evaluate_stores_the_margins_and_frame_statistics_in_the_bundle(workspace):
    params_file = workspace / "params.yaml"
    params_file.write_text(params_file.read_text().replace("left: 0", "left: 40"))
    run_command("roadeye", "evaluate", "cracks", cwd=workspace)
    model, (image, mask) = roadeye.load(workspace / "models/cracks"), make_crack_frame(77)
    predicted = model.predict(image).mask
    assert not predicted[:, :40].any()
    assert compute_iou(predicted[:, 40:], mask[:, 40:]) > 0.65
    assert model.assess_frame(image).warning is None
    assert model.assess_frame(make_texture(0, (400, 300))).warning == (
        "unfamiliar size (400x300, but 160x128 in training)"
    )


def test_prediction_imports_neither_torch_nor_mlflow(built_cracks, built_lanes):
    script = (
        "import sys, numpy, roadeye\n"
        "for model in sys.argv[1:]: roadeye.load(model).predict(numpy.zeros((64, 64), 'uint8'))\n"
        "print(sorted({'torch', 'mlflow'} & set(sys.modules)))"
    )
    models = (built_cracks / "models/cracks", built_lanes / "models/lanes")
    assert run_command(sys.executable, "-c", script, *models).strip() == "[]"


def test_torch_engine_agrees_with_the_exported_engine(built_cracks):
    model, image = roadeye.load(built_cracks / "models/cracks"), make_crack_frame(5)[0]
    expected = model.predict(image).mask
    model.engine = TorchEngine(load_network(model.bundle, model.directory))
    assert compute_iou(model.predict(image).mask, expected) > 0.93


def test_damaged_and_newer_bundles_are_refused(built_cracks, tmp_path):
    bundle = shutil.copytree(built_cracks / "models/cracks", tmp_path / "bundle")
    for name in ("int8.bin", "model.onnx"):
        (bundle / name).write_bytes(b"cut")
    with pytest.raises(roadeye.RoadeyeError, match="truncated or from another bundle"):
        roadeye.load(bundle)
    (bundle / "bundle.json").write_text('{"format_version": 99}')
    with pytest.raises(roadeye.RoadeyeError, match="Upgrade roadeye"):
        roadeye.load(bundle)
