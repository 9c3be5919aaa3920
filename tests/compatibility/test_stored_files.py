"""Bundles, databases and surveys that the released commit wrote open without `upgrade`."""

import json
import shutil
import sys

import numpy as np
import optuna
import pandas as pd
import pytest

import roadeye
from roadeye.engines.openvino_engine import OpenVinoEngine
from roadeye.engines.torch_engine import TorchEngine
from roadeye.inference.bundle import read_bundle
from roadeye.inference.model import Model, load_network
from tests.compatibility.release import SURVEY_OPTIONS
from tests.helpers import run_command

pytestmark = pytest.mark.slow

BUNDLES = {
    "cracks": "ws/models/cracks",
    "efficientnet": "efficientnet/models/cracks",
    "lanes": "ws/models/lanes",
}
PREDICT_WITH_PYFUNC = """
import sys, mlflow.pyfunc, numpy as np
from PIL import Image
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model("models:/cracks@champion")
np.save("mask.npy", model.predict(np.asarray(Image.open(sys.argv[1]))))
"""


def load_released_arrays(release, name):
    arrays = list(np.load(release / f"{name}.npz").values())
    assert arrays and all(array.any() and array.std() > 0 for array in arrays)
    return arrays


def predict_arrays(release, model):
    if model.task.name == "cracks":
        return [model.predict(release / "drive/0.png").mask]
    return model.predict(min((release / "lanes").rglob("*.jpg"))).lanes


def assert_same_arrays(actual, expected):
    """Masks must be equal, and lane points within 0.01 px."""
    assert len(actual) == len(expected)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=0.01, rtol=0)


@pytest.mark.parametrize("name", BUNDLES)
def test_openvino_prediction_equals_released_prediction(release, name):
    model = roadeye.load(release / BUNDLES[name])
    assert_same_arrays(predict_arrays(release, model), load_released_arrays(release, name))


@pytest.mark.parametrize("name", BUNDLES)
def test_torch_prediction_equals_released_fp32_graph(release, name):
    directory = release / BUNDLES[name]
    bundle = read_bundle(directory)
    actual = Model(bundle, TorchEngine(load_network(bundle, directory)))
    expected = Model(bundle, OpenVinoEngine(directory, "fp32"))
    assert_same_arrays(predict_arrays(release, actual), predict_arrays(release, expected))


def test_compare_lists_released_run(released_workspace):
    run_id = json.loads((released_workspace / "models/cracks/bundle.json").read_text())["run_id"]
    assert run_id in run_command("roadeye", "compare", "cracks", cwd=released_workspace)


def test_registered_model_loads_in_roadeye_and_mlflow(release, released_workspace, monkeypatch):
    monkeypatch.chdir(released_workspace)
    expected = load_released_arrays(release, "cracks")
    assert_same_arrays(predict_arrays(release, roadeye.load("models:/cracks@champion")), expected)
    run_command(sys.executable, "-c", PREDICT_WITH_PYFUNC, release / "drive/0.png")
    np.testing.assert_array_equal(np.load("mask.npy").squeeze() > 0, expected[0] > 0)


def test_tune_keeps_released_trials(released_workspace):
    storage = f"sqlite:///{released_workspace}/optuna.db"
    study = optuna.load_study(study_name=None, storage=storage)
    (released_trial,) = study.trials
    run_command("roadeye", "tune", "cracks", "--trials=1", cwd=released_workspace)
    assert (
        optuna.load_study(study_name=study.study_name, storage=storage).trials[0] == released_trial
    )


def test_released_survey_directory_resumes_to_the_result_of_a_new_survey(release, tmp_path):
    shutil.copytree(release / "survey", tmp_path / "resumed")
    (tmp_path / "resumed/sections.csv").unlink()
    for name in ("resumed", "new"):
        arguments = [BUNDLES["cracks"], "drive", *SURVEY_OPTIONS, "--out", tmp_path / name]
        run_command("roadeye", "survey", *arguments, cwd=release)
    for table in ("cracks.csv", "sections.csv"):
        assert (tmp_path / "resumed" / table).read_bytes() == (
            tmp_path / "new" / table
        ).read_bytes()
    released, resumed = (
        pd.read_csv(d / "cracks.csv") for d in (release / "survey", tmp_path / "resumed")
    )
    assert len(resumed) == len(released) > 0
