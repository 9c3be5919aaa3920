"""The pipeline under real DVC and MLflow."""

import json
import shutil

import pytest

import roadeye
from roadeye.core.fingerprints import PACKAGE_DIRECTORY
from roadeye.workspace.params_file import update_params
from tests.helpers import (
    find_free_port,
    list_runs,
    list_stages_run,
    make_crack_frame,
    open_mlflow_client,
    read_metrics,
    run_command,
    save_image,
    start_command,
    wait_for_line,
)
from tests.servers import run_mlflow_server

GIT_IDENTITY = {
    f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}


def test_one_mlflow_run_records_params_metrics_and_artifacts(built_cracks):
    (stored_run,) = list_runs(built_cracks, "cracks")
    metrics, client = read_metrics(built_cracks, "cracks"), open_mlflow_client(built_cracks)
    assert metrics["test"]["f1"] > 0.8
    assert stored_run.info.status == "FINISHED"
    assert stored_run.data.metrics["test.f1"] == metrics["test"]["f1"]
    assert stored_run.data.metrics["val.unfiltered.iou"] == metrics["val"]["unfiltered"]["iou"]
    assert stored_run.data.params["train.epochs"] == "2"
    commit = run_command("git", "rev-parse", "HEAD", cwd=built_cracks).strip()
    assert stored_run.data.tags["mlflow.source.git.commit"] == commit
    assert len(stored_run.data.tags["data_hash"]) == 32
    assert len(client.get_metric_history(stored_run.info.run_id, "curve/loss")) == 2
    files = {artifact.path for artifact in client.list_artifacts(stored_run.info.run_id)}
    assert {"calibration.png", "curves.png", "worst-1.jpg", "best-1.jpg"} <= files
    metadata = json.loads((built_cracks / "models/cracks/bundle.json").read_text())
    assert (metadata["run_id"], metadata["mm_per_px"], metadata["synthetic"]) == (
        stored_run.info.run_id,
        None,
        False,
    )


def test_cli_run_and_bundle_report_the_same_version(built_cracks):
    assert run_command("roadeye", "--version") == f"roadeye {roadeye.__version__}\n"
    assert list_runs(built_cracks, "cracks")[0].data.tags["roadeye.version"] == roadeye.__version__
    metadata = json.loads((built_cracks / "models/cracks/bundle.json").read_text())
    assert metadata["roadeye_version"] == roadeye.__version__


def test_lane_only_demo_is_evaluated_and_marked_synthetic(built_lanes):
    metrics = read_metrics(built_lanes, "lanes")
    assert {"accuracy", "fp", "fn", "f1_50", "f1_75", "mf1"} <= metrics["test"].keys()
    assert "synthetic" in (built_lanes / "reports/index.html").read_text()
    assert not (built_lanes / "models/cracks").exists()


def test_second_repro_runs_only_the_code_stage_and_stores_no_absolute_path(workspace, built_cracks):
    assert list_stages_run(run_command("dvc", "repro", cwd=workspace)) == {"code"}
    for name in ("dvc.lock", "dvc.yaml", "models/cracks/bundle.json"):
        text = (workspace / name).read_text()
        assert str(PACKAGE_DIRECTORY) not in text
        assert str(built_cracks) not in text
    shown_metrics = json.loads(run_command("dvc", "metrics", "show", "--json", cwd=workspace))
    assert shown_metrics[""]["data"]["reports/cracks/metrics.json"]["data"] == read_metrics(
        workspace, "cracks"
    )
    plot = json.loads(run_command("dvc", "plots", "show", "--json", cwd=workspace))["data"]
    rows = plot["reports/cracks/history.csv"][0]["content"]["data"]["values"]
    assert [row["epoch"] for row in rows] == ["1", "2"]


def test_recalibration_in_moved_workspace_adds_a_complete_run(workspace):
    (before,) = list_runs(workspace, "cracks")
    update_params(workspace / "params.yaml", {"cracks.calibrate.threshold": 0.77})
    stages = list_stages_run(run_command("dvc", "repro", cwd=workspace))
    assert stages == {"code", "calibrate@cracks", "evaluate@cracks", "report"}
    old, new = list_runs(workspace, "cracks")
    assert old.data.to_dictionary() == before.data.to_dictionary()
    assert new.data.metrics.keys() == old.data.metrics.keys()
    assert new.data.metrics["chosen.threshold"] == 0.77
    assert len(open_mlflow_client(workspace).get_metric_history(new.info.run_id, "curve/loss")) == 2
    assert old.info.artifact_uri.startswith(workspace.as_uri())

    table = run_command("roadeye", "compare", "cracks", cwd=workspace)
    assert "calibrate.threshold" in table
    assert "train.epochs" not in table
    assert "test score" not in table
    assert old.info.run_id in table


def test_changed_test_label_is_rescored_without_retraining(workspace):
    frames = json.loads((workspace / "data/prepared/cracks/test/frames.json").read_text())
    save_image(workspace / "data/raw/cracks" / frames[0]["label"], make_crack_frame(99)[1])
    before = read_metrics(workspace, "cracks")["test"]["f1"]
    stages = list_stages_run(run_command("dvc", "repro", cwd=workspace))
    assert stages == {"code", "prepare@cracks", "validate@cracks", "evaluate@cracks", "report"}
    assert read_metrics(workspace, "cracks")["test"]["f1"] < before
    assert "2 different sets" in run_command(
        "roadeye", "compare", "cracks", "--test", cwd=workspace
    )


@pytest.mark.slow
def test_new_champion_behind_start_from_invalidates_training(workspace):
    run_command("roadeye", "promote", "cracks", cwd=workspace)
    update_params(workspace / "params.yaml", {"cracks.train.start_from": "models:/cracks@champion"})
    run_command("dvc", "repro", "train", cwd=workspace)
    assert list_stages_run(run_command("dvc", "repro", "train", cwd=workspace)) == {"code"}

    client = open_mlflow_client(workspace)
    champion = client.get_model_version("cracks", "1")
    successor = client.create_model_version("cracks", champion.source, champion.run_id)
    client.set_registered_model_alias("cracks", "champion", successor.version)
    assert list_stages_run(run_command("dvc", "repro", "train", cwd=workspace)) == {
        "code",
        "train@cracks",
    }

    (workspace / "mlflow.db").unlink()  # As in a clone.
    assert list_stages_run(run_command("dvc", "repro", "train", cwd=workspace)) == {"code"}


def test_exp_run_keeps_uncommitted_raw_files(workspace):
    added_paths = [
        save_image(workspace / "data/raw/cracks" / directory / "new.png", pixels)
        for directory, pixels in zip(("images", "masks"), make_crack_frame(50), strict=True)
    ]
    output = run_command("dvc", "exp", "run", "prepare", cwd=workspace, **GIT_IDENTITY)
    assert "Prepared 31 frames" in output
    assert all(path.exists() for path in added_paths)


def test_missing_label_stops_the_pipeline_before_training(workspace):
    (workspace / "data/raw/cracks/masks/3.png").unlink()
    output = run_command("dvc", "repro", cwd=workspace, ok=False)
    assert "images/3.png: no label file" in output
    assert "train@cracks" not in list_stages_run(output)


def test_killed_training_resumes_to_the_same_weights(workspace):
    weights = workspace / "build/cracks/trained/weights.safetensors"
    expected_weights = weights.read_bytes()
    process = start_command("roadeye", "train", "cracks", cwd=workspace)
    wait_for_line(process, "Epoch 1/2")
    process.kill()
    process.wait()
    assert "Resuming after epoch 1" in run_command("roadeye", "train", "cracks", cwd=workspace)
    assert weights.read_bytes() == expected_weights
    statuses = [stored_run.info.status for stored_run in list_runs(workspace, "cracks")]
    assert statuses == ["FINISHED", "KILLED", "FINISHED"]


@pytest.mark.slow
@pytest.mark.parametrize("changed_input", ["parameter", "label"])
def test_checkpoint_is_not_resumed_after_an_input_changes(workspace, changed_input):
    process = start_command("roadeye", "train", "cracks", cwd=workspace)
    wait_for_line(process, "Epoch 1/2")
    process.kill()
    process.wait()
    if changed_input == "parameter":
        update_params(workspace / "params.yaml", {"cracks.train.dice_weight": 0.5})
    else:
        frames = json.loads((workspace / "data/prepared/cracks/train/frames.json").read_text())
        save_image(workspace / "data/raw/cracks" / frames[0]["label"], make_crack_frame(99)[1])
    output = run_command("dvc", "repro", "train", cwd=workspace)
    assert "Epoch 1/2" in output
    assert "Resuming" not in output


@pytest.mark.slow
def test_tracking_server_stores_runs_and_its_failure_does_not_stop_training(workspace, tmp_path):
    with run_mlflow_server(tmp_path, "sqlite:///server.db") as server:
        options = {"cwd": workspace, "MLFLOW_TRACKING_URI": f"http://{server}"}
        run_command("roadeye", "evaluate", "cracks", **options)
        assert f"{server}/#/compare-runs" in run_command("roadeye", "compare", "cracks", **options)
        run_command("roadeye", "promote", "cracks", **options)
        frame = "data/raw/cracks/images/0.png"
        run_command(
            "roadeye", "predict", "models:/cracks@champion", frame, "--out", "out", **options
        )
        update_params(workspace / "params.yaml", {"cracks.train.epochs": 4})
        training = start_command("roadeye", "train", "cracks", **options)
        wait_for_line(training, "Epoch 1/4")
    assert "Training goes on" in training.communicate()[0]
    assert training.returncode == 0
    for stage in ("export", "calibrate", "evaluate"):
        run_command("roadeye", stage, "cracks", cwd=workspace)
    stored_run = list_runs(workspace, "cracks")[-1]
    assert (
        len(open_mlflow_client(workspace).get_metric_history(stored_run.info.run_id, "curve/loss"))
        == 4
    )


def test_unreachable_server_error_omits_the_password(workspace):
    uri = f"http://me:hunter2@127.0.0.1:{find_free_port()}"
    environment = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    output = run_command("roadeye", "evaluate", "cracks", cwd=workspace, ok=False, **environment)
    assert "Check MLFLOW_TRACKING_URI" in output
    assert "hunter2" not in output


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_temporary_experiment_logs_to_the_workspace_store(built_cracks, tmp_path, mode):
    # DVC cannot make these copies under a path that is not ASCII.
    workspace = shutil.copytree(built_cracks, tmp_path / "ws", symlinks=True)
    run_command("git", "add", "--all", cwd=workspace)
    run_command("git", "commit", "-m", "Train", cwd=workspace, **GIT_IDENTITY)
    change = ["-S", "cracks.train.epochs=1", "--name", "short"]
    run_command("dvc", "exp", "run", mode, *change, cwd=workspace, **GIT_IDENTITY)
    if mode == "--queue":
        run_command("dvc", "exp", "run", "--run-all", cwd=workspace, **GIT_IDENTITY)
    stored_run = list_runs(workspace, "cracks")[-1]
    assert (stored_run.data.tags["dvc.experiment"], stored_run.data.params["train.epochs"]) == (
        "short",
        "1",
    )
    assert open_mlflow_client(workspace).list_artifacts(stored_run.info.run_id)
    assert (PACKAGE_DIRECTORY / "__init__.py").exists()


@pytest.mark.slow
def test_clone_retrains_nothing_after_dvc_pull(workspace, tmp_path):
    run_command("dvc", "remote", "add", "--default", "store", tmp_path / "remote", cwd=workspace)
    run_command("dvc", "push", cwd=workspace)
    run_command("git", "add", "--all", cwd=workspace)
    run_command(
        "git", "-c", "user.name=t", "-c", "user.email=t", "commit", "-m", "Train", cwd=workspace
    )
    run_command("git", "clone", workspace, tmp_path / "clone")
    run_command("dvc", "pull", cwd=tmp_path / "clone")
    assert list_stages_run(run_command("dvc", "repro", cwd=tmp_path / "clone")) == {"code"}
