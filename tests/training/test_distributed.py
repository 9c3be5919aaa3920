import shutil
import signal
import sys

import psutil
import pytest
import torch

from roadeye.core.errors import RoadeyeError
from roadeye.core.files import hash_file
from roadeye.training.launch import choose_listen_address, choose_peer_address
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.params_file import update_params
from tests.helpers import (
    REPOSITORY,
    find_free_port,
    list_runs,
    run_command,
    start_command,
    wait_for_line,
)
from tests.training.gradients import run_one_step

TRAIN = ("roadeye", "train", "cracks")


def set_train_params(workspace, **values):
    update_params(workspace / "params.yaml", {f"cracks.train.{k}": v for k, v in values.items()})


def hash_weights(workspace):
    return hash_file(workspace / "build/cracks/trained/weights.safetensors")


def test_two_ranks_match_single_process_gradients_when_one_has_no_positives(tmp_path):
    run_command(sys.executable, "-m", "tests.training.gradients", tmp_path, cwd=REPOSITORY)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    for task in ("cracks", "lanes"):
        expected = run_one_step(task)
        assert expected.pop("loaded_positives") == [True, True, False, False]
        assert [rank[task].pop("loaded_positives") for rank in ranks] == [
            [True, True],
            [False, False],
        ]
        for rank in ranks:
            torch.testing.assert_close(rank[task], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"processes": 3}, "multiple of processes x nodes"),
        ({"nodes": 2}, "address of node 0"),
        ({"processes": 2, "device": "cuda:1"}, "a GPU each"),
    ],
)
def test_invalid_distribution_parameters_are_rejected(train, message):
    with pytest.raises(RoadeyeError, match=message):
        WorkspaceConfig().apply_overrides({"cracks": {"train": train}}, "test")


@pytest.mark.slow
def test_distributed_training_logs_one_run_and_resumes_after_sigkill(workspace, tmp_path):
    set_train_params(workspace, processes=2, epochs=3)
    run_command("dvc", "repro", cwd=workspace)
    _, row = list_runs(workspace, "cracks")
    assert (row.info.status, row.data.params["train.processes"]) == ("FINISHED", "2")
    assert row.data.metrics["test.f1"] > 0.7
    expected = hash_weights(workspace)

    process = start_command(*TRAIN, cwd=workspace)
    wait_for_line(process, "Epoch 1/3")
    ranks = psutil.Process(process.pid).children()
    listening = {c.laddr.ip for p in ranks for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    process.send_signal(signal.SIGKILL)
    process.communicate(timeout=60)  # Returns once every rank has closed the pipe.
    assert "Resuming after epoch" in run_command(*TRAIN, cwd=workspace)
    assert hash_weights(workspace) == expected

    set_train_params(workspace, processes=1, nodes=2, address=f"127.0.0.1:{find_free_port()}")
    other = shutil.copytree(workspace, tmp_path / "other", symlinks=True)
    shutil.rmtree(other / "build/cracks/trained")
    second_node = start_command(*TRAIN, "--node", 1, cwd=other)
    run_command(*TRAIN, cwd=workspace)
    assert second_node.wait(60) == 0
    assert hash_weights(workspace) == expected
    assert not (other / "build/cracks/trained").exists()


@pytest.mark.slow
def test_error_in_a_rank_is_reported_once(workspace, tmp_path):
    set_train_params(workspace, processes=2, learning_rate=1e30)
    assert run_command(*TRAIN, cwd=workspace, ok=False).count("not finite") == 1
    set_train_params(workspace, processes=1, nodes=2, address=f"127.0.0.1:{find_free_port()}")
    other = shutil.copytree(workspace, tmp_path / "other", symlinks=True)
    set_train_params(other, seed=1)
    second_node = start_command(*TRAIN, "--node", 1, cwd=other)
    assert "A training process stopped" in run_command(*TRAIN, cwd=workspace, ok=False)
    assert "differ from node 0's" in second_node.communicate(timeout=60)[0]


@pytest.mark.parametrize(
    ("host", "resolved_address", "expected"),
    [
        ("gpu-host-0", "127.0.1.1", ""),
        ("gpu-host-0", "192.0.2.1", "192.0.2.1"),
        ("localhost", "127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_store_binds_loopback_only_if_it_was_requested(host, resolved_address, expected):
    assert choose_listen_address(host, resolved_address) == expected


@pytest.mark.parametrize(
    ("store_address", "rank_addresses", "expected"),
    [
        ("127.0.1.1", ["127.0.0.1", "127.0.0.1", "192.0.2.2"], "192.0.2.2"),
        ("192.0.2.1", ["127.0.0.1", "192.0.2.2"], "192.0.2.1"),
        ("127.0.1.1", ["127.0.0.1", "127.0.0.1"], "127.0.1.1"),
    ],
)
def test_gloo_uses_loopback_only_if_every_rank_is_local(store_address, rank_addresses, expected):
    assert choose_peer_address(store_address, rank_addresses) == expected
