"""`dvc repro` and `roadeye upgrade` in a workspace that the released commit made."""

import json

import pytest

from roadeye.core.fingerprints import PACKAGE_DIRECTORY
from roadeye.core.params import flatten_mapping
from roadeye.data.formats.text import parse_yaml
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import LEGACY_CODE_LINK, Workspace
from roadeye.workspace.params_file import update_params
from roadeye.workspace.upgrade import upgrade_workspace
from tests.compatibility.release import run_released
from tests.helpers import REPOSITORY, list_stages_run, read_metrics, run_command

pytestmark = pytest.mark.slow

USER_STAGE = """
  # Publishes the model.
  publish:
    cmd: cp -r models/cracks published  # For the van.
    deps: [models/cracks, .roadeye/code/model.py]
    outs: [published]
"""


def read_files(root, *patterns):
    paths = [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]
    assert paths
    return {path: path.read_bytes() for path in paths}


def read_splits(root):
    frames = json.loads((root / "data/prepared/cracks/manifest.json").read_text())
    return {frame["image"]: frame["split"] for frame in frames}


@pytest.mark.parametrize(
    "link_target", [PACKAGE_DIRECTORY, None], ids=["same-environment", "clone"]
)
def test_repro_names_upgrade_and_deletes_nothing(released_workspace, link_target):
    link = released_workspace / LEGACY_CODE_LINK
    link.unlink()
    if link_target:
        link.symlink_to(link_target)
    patterns = ("models/**/*", "reports/**/*", "data/**/*", "build/**/*")
    files = read_files(released_workspace, *patterns)
    assert "roadeye upgrade" in run_command("dvc", "repro", cwd=released_workspace, ok=False)
    assert read_files(released_workspace, *patterns) == files


def test_repro_works_on_released_outputs_while_the_old_environment_exists(released_workspace):
    metrics = read_metrics(released_workspace, "cracks")
    update_params(released_workspace / "params.yaml", {"cracks.mm_per_px": 2.5})
    output = run_command("dvc", "repro", cwd=released_workspace)
    assert list_stages_run(output) == {"evaluate@cracks", "report"}
    assert "roadeye upgrade" in output
    assert read_metrics(released_workspace, "cracks")["test"]["f1"] == metrics["test"]["f1"]


def test_upgrade_keeps_user_edits_and_is_idempotent(released_workspace):
    workspace = Workspace(released_workspace)
    pipeline = workspace.pipeline_file.read_text()
    pipeline = pipeline.replace("code/learning\n", "code/learning  # Ours.\n        - notes.txt\n")
    pipeline = pipeline.replace("  prepare:\n", "  # Slow on the NAS.\n  prepare:\n")
    workspace.pipeline_file.write_text(pipeline + USER_STAGE, newline="\r\n")
    params = workspace.params_file.read_text().replace("  seed: 0\n", "  seed: 7  # Ours.\n")
    workspace.params_file.write_text(params)
    config = read_config(workspace.params_file)
    with (released_workspace / ".gitignore").open("a") as gitignore:
        gitignore.write("/published\n")

    assert "dvc.yaml" in run_command("roadeye", "upgrade", cwd=released_workspace)

    text = workspace.pipeline_file.read_text()
    for comment in ("# Ours.", "# Slow on the NAS.", "# Publishes the model.", "# For the van."):
        assert comment in text
    stages = parse_yaml(text, "")["stages"]
    assert stages["publish"]["deps"] == ["models/cracks", "build/fingerprints"]
    stages["train"]["do"]["deps"].remove("notes.txt")
    expected = parse_yaml((REPOSITORY / "dvc.yaml").read_text(), "")["stages"]
    for name in ("code", "prepare", "validate", "train", "export", "calibrate", "evaluate"):
        assert stages[name] == expected[name]
    upgraded_params = workspace.params_file.read_text()
    assert set(params.splitlines()) <= set(upgraded_params.splitlines())
    assert read_config(workspace.params_file) == config
    listed_keys = flatten_mapping(parse_yaml(upgraded_params, "")).keys()
    assert listed_keys == flatten_mapping(config.model_dump(exclude={"demo"})).keys()
    assert (released_workspace / ".gitignore").read_text().endswith("/published\n")
    assert not workspace.has_legacy_link

    files = read_files(released_workspace, "*")
    assert list(upgrade_workspace(workspace)) == []
    assert read_files(released_workspace, "*") == files


def test_upgraded_workspace_retrains_on_the_same_splits_and_compares_with_champion(
    released_workspace,
):
    splits = read_splits(released_workspace)
    run_command("roadeye", "upgrade", cwd=released_workspace)
    assert "train@cracks" in list_stages_run(
        run_command("dvc", "repro", "evaluate@cracks", cwd=released_workspace)
    )
    assert read_splits(released_workspace) == splits
    assert read_metrics(released_workspace, "cracks")["test"]["f1"] > 0.8
    assert "champion" in run_command("roadeye", "promote", "cracks", cwd=released_workspace)


def test_upgrade_replaces_links_to_originals(release, tmp_path):
    run_released(release, "roadeye", "init", tmp_path / "ws", "--cracks=cracks", "--link")
    path = tmp_path / "ws/data/raw/cracks/images/0.png"
    assert path.is_symlink()
    assert any("60 links" in change for change in upgrade_workspace(Workspace(tmp_path / "ws")))
    assert not path.is_symlink()
    assert path.read_bytes() == (release / "cracks/images/0.png").read_bytes()
