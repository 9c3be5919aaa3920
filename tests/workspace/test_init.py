import os
import shutil
import signal
import time

import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.workspace.config import WorkspaceConfig, read_config
from roadeye.workspace.init import init_workspace
from tests.helpers import make_crack_frame, run_command, save_image, start_command, write_mask_set


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.png")}


def test_init_records_labels_resolves_links_and_omits_demo_settings(tmp_path):
    data = write_mask_set(tmp_path / "data", range(3))
    save_image(data / "masks/0.png", make_crack_frame(0)[1] // 255 * 90)
    (data / "images").rename(tmp_path / "elsewhere")
    (data / "images").symlink_to(tmp_path / "elsewhere")
    init_workspace(tmp_path / "ws", {"cracks": data}, overrides={"cracks.data.labels": ["90"]})
    config = read_config(tmp_path / "ws/params.yaml")
    assert (config.cracks.data.labels, config.cracks.data.other_labels) == (["90"], ["255"])
    assert (config.models, config.demo, config.cracks.mm_per_px) == (["cracks"], None, None)
    assert config.cracks.train == WorkspaceConfig().cracks.train
    assert not any(path.is_symlink() for path in (tmp_path / "ws").rglob("*"))
    assert "data/raw/cracks.dvc" in run_command("git", "ls-files", cwd=tmp_path / "ws")
    assert run_command("git", "status", "--short", cwd=tmp_path / "ws") == ""


def test_overwriting_files_after_init_link_leaves_originals_unchanged(tmp_path):
    archive = write_mask_set(tmp_path / "archive", range(3))
    originals = read_files(archive)
    init_workspace(tmp_path / "ws", {"cracks": archive}, link=True)
    assert read_files(tmp_path / "ws/data/raw/cracks") == originals
    assert not (tmp_path / "ws/.dvc/cache").exists()
    (tmp_path / "ws/data/raw/cracks/images/0.png").write_bytes(b"february")
    assert read_files(archive) == originals


def test_global_gitignore_hides_no_tracked_file(tmp_path, monkeypatch):
    (tmp_path / "excludes").write_text("data/\nraw\n*.dvc\n*.lock\n*.jsonl\n*.yaml\n")
    (tmp_path / "gitconfig").write_text(f"[core]\nexcludesFile = {tmp_path / 'excludes'}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    init_workspace(tmp_path / "ws", {"cracks": write_mask_set(tmp_path / "data", range(3))})
    tracked = set(run_command("git", "ls-files", cwd=tmp_path / "ws").split())
    assert tracked >= {"data/raw/cracks.dvc", "data/splits/cracks.jsonl", "dvc.yaml", ".dvc/config"}
    assert not any(name.endswith(".png") for name in tracked)


def test_killed_init_leaves_no_workspace_and_can_be_rerun(tmp_path):
    data, directory = write_mask_set(tmp_path / "data", range(20)), tmp_path / "ws"
    process = start_command("roadeye", "init", directory, "--cracks", data, quiet=True)
    while process.poll() is None and not any(directory.rglob("*.png")):
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert not any(directory.glob("[!.]*"))
    init_workspace(directory, {"cracks": data})
    assert read_files(directory / "data/raw/cracks") == read_files(data)
    assert run_command("git", "status", "--short", cwd=directory) == ""


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ({"cracks.train.epocs": 1}, "cracks.train.epocs"),
        ({"cracks.data.labels": ["90"]}, "no file has the label 90. Use one of: 255"),
    ],
)
def test_invalid_settings_create_no_directory(tmp_path, overrides, fault):
    data = write_mask_set(tmp_path / "data", range(3))
    with pytest.raises(RoadeyeError, match=fault):
        init_workspace(tmp_path / "ws", {"cracks": data}, overrides=overrides)
    assert not (tmp_path / "ws").exists()


def test_failed_copy_removes_the_new_directory(tmp_path):
    data = write_mask_set(tmp_path / "data", range(3))
    (data / "notes.md").symlink_to(tmp_path / "missing")
    with pytest.raises(FileNotFoundError):
        init_workspace(tmp_path / "ws", {"cracks": data})
    assert not (tmp_path / "ws").exists()


def test_non_empty_directory_is_refused_and_unchanged(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert "already holds files" in run_command("roadeye", "init", tmp_path, ok=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_demo_stage_does_not_delete_user_files(built_lanes, tmp_path):
    workspace = shutil.copytree(built_lanes, tmp_path / "ws", symlinks=True)
    user_file = save_image(workspace / "data/raw/cracks/9999.jpg", make_crack_frame(0)[0])
    assert "9999.jpg" in run_command("dvc", "repro", cwd=workspace, ok=False)
    assert user_file.exists()
