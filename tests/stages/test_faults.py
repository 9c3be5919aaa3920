"""Kills, full disks and no network."""

import os
import random
import signal
import subprocess
import time

import optuna
import pytest
from huggingface_hub import hf_hub_download

from roadeye.core.files import hash_file
from tests.helpers import (
    find_free_port,
    format_tiny_settings,
    list_runs,
    make_crack_frame,
    read_metrics,
    run_command,
    save_image,
    start_command,
)

pytestmark = pytest.mark.slow

STAGE_OUTPUTS = {
    "prepare": "data/prepared/cracks/*/*",
    "validate": "build/cracks/validated.json",
    "train": "build/cracks/trained/weights.safetensors",
    "export": "build/cracks/exported/*",
    "calibrate": "build/cracks/calibration.json",
    "evaluate": "reports/cracks/metrics.json",
    "report": "reports/index.html",
}


def build_stage_command(stage):
    return ["roadeye", stage] + ["cracks"] * (stage != "report")


def hash_files(directory, pattern):
    hashes = {str(path.relative_to(directory)): hash_file(path) for path in directory.glob(pattern)}
    assert hashes
    return hashes


def measure_duration_s(*command, cwd=None):
    start_time = time.monotonic()
    run_command(*command, cwd=cwd)
    return time.monotonic() - start_time


def kill_after_delay(seconds, *command, cwd=None):
    process = start_command(*command, cwd=cwd)
    try:
        process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def sample_kill_delays(seed, seconds, count):
    """Sample from 45-95% of `seconds`, because a command spends its first half on imports."""
    rng = random.Random(seed)
    return [seconds * rng.uniform(0.45, 0.95) for _ in range(count)]


def get_run_statuses(workspace, experiment):
    return {stored_run.info.status for stored_run in list_runs(workspace, experiment)}


@pytest.mark.parametrize("stage", STAGE_OUTPUTS)
def test_rerun_after_kill_reproduces_stage_outputs(workspace, stage):
    command, expected = build_stage_command(stage), hash_files(workspace, STAGE_OUTPUTS[stage])
    for delay_s in sample_kill_delays(stage, measure_duration_s(*command, cwd=workspace), 3):
        kill_after_delay(delay_s, *command, cwd=workspace)
        run_command(*command, cwd=workspace)
        assert hash_files(workspace, STAGE_OUTPUTS[stage]) == expected
    assert "RUNNING" not in get_run_statuses(workspace, "cracks")


def test_killed_repro_with_new_store_reproduces_metrics(workspace):
    expected = read_metrics(workspace, "cracks")
    (workspace / "mlflow.db").unlink()
    for delay_s in (7, 9, 12):
        kill_after_delay(delay_s, "dvc", "repro", "--force", cwd=workspace)
    run_command("dvc", "repro", cwd=workspace)
    assert read_metrics(workspace, "cracks") == expected


def test_repeatedly_killed_study_completes_each_trial_once(workspace):
    command = ["roadeye", "tune", "cracks", "--trials"]
    for delay_s in sample_kill_delays(
        "tune", 1.4 * measure_duration_s(*command, 1, cwd=workspace), 4
    ):
        kill_after_delay(delay_s, *command, 6, cwd=workspace)
    run_command(*command, 6, cwd=workspace)
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{workspace}/optuna.db").trials
    completed_values = [
        str(t.user_attrs["values"]) for t in trials if not t.user_attrs.get("interrupted")
    ]
    assert len(completed_values) == len(set(completed_values)) == 6
    assert {str(trial.user_attrs["values"]) for trial in trials} == set(completed_values)
    assert all(trial.state.is_finished() for trial in trials)
    assert "RUNNING" not in get_run_statuses(workspace, "cracks-tuning")


def test_killed_survey_resumes_to_identical_tables(built_cracks, tmp_path):
    for index in range(200):
        save_image(tmp_path / f"in/{index}.jpg", make_crack_frame(index, (320, 256))[0])
    command = ["roadeye", "survey", built_cracks / "models/cracks", tmp_path / "in"]
    command += ["--mm-per-px", 10, "--frame-length", 2.56, "--ahead", "top", "--out"]
    for index, delay_s in enumerate(
        sample_kill_delays("survey", measure_duration_s(*command, tmp_path / "whole"), 3)
    ):
        kill_after_delay(delay_s, *command, tmp_path / str(index))
        run_command(*command, tmp_path / str(index))
        assert hash_files(tmp_path / str(index), "*.csv") == hash_files(tmp_path / "whole", "*.csv")


@pytest.mark.parametrize("stage", ["prepare", "train", "export", "evaluate", "report", "tune"])
def test_write_failure_is_reported_and_rerun_succeeds(workspace, stage):
    command = build_stage_command(stage) + ["--trials", "1"] * (stage == "tune")
    # RLIMIT_FSIZE simulates a full disk: a write fails after part of the file.
    output = run_command(
        "bash", "-c", 'ulimit -f 60 && exec "$@"', "-", *command, cwd=workspace, ok=False
    )
    assert "Error: " in output
    run_command(*command, cwd=workspace)


def test_unreachable_hub_error_names_the_remedy(workspace, tmp_path):
    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("pretrained: null", "pretrained: imagenet"))
    hub_environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
        "HF_HUB_CACHE": str(tmp_path / "none"),
    }
    assert "set model.pretrained" in run_command(
        *build_stage_command("train"), cwd=workspace, ok=False, **hub_environment
    )


# Installed as sitecustomize.py; it logs and blocks each DNS query and connection.
NETWORK_AUDIT_HOOK = """
import os, socket, sys
def block_network(event, arguments):
    is_connection = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if is_connection or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.environ["ATTEMPTS"], "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network")
sys.addaudithook(block_network)
"""


def test_cached_weights_cause_no_network_access(built_cracks, tmp_path):
    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    (tmp_path / "sitecustomize.py").write_text(NETWORK_AUDIT_HOOK)
    attempts = tmp_path / "attempts"
    hook_environment = {"PYTHONPATH": str(tmp_path), "ATTEMPTS": str(attempts)}
    settings = [*format_tiny_settings("cracks"), "--set=cracks.model.pretrained=imagenet"]
    data = built_cracks / "data/raw/cracks"
    run_command("roadeye", "init", tmp_path / "ws", "--cracks", data, *settings, **hook_environment)
    for command in ("dvc repro", "roadeye promote cracks", "roadeye tune cracks --trials 1"):
        run_command(*command.split(), cwd=tmp_path / "ws", **hook_environment)
    assert not attempts.exists(), attempts.read_text()

    start_command(
        "python", "-c", "import socket; socket.getaddrinfo('127.0.0.1', 1)", **hook_environment
    ).communicate()
    assert attempts.exists()
