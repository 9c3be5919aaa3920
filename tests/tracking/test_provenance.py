import shutil

from roadeye.tracking.provenance import UNCOMMITTED_TAG, get_provenance_tags
from roadeye.workspace.layout import Workspace
from roadeye.workspace.params_file import update_params
from tests.helpers import list_runs, run_command, write_mask_set


def get_uncommitted_inputs(root):
    return get_provenance_tags(Workspace(root), "cracks").get(UNCOMMITTED_TAG)


def commit_all(root):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run_command("git", *identity, "commit", "--all", "--message", "Update", cwd=root)


def test_first_run_after_init_has_no_uncommitted_inputs(workspace):
    tags = list_runs(workspace, "cracks")[0].data.tags
    assert (
        tags["mlflow.source.git.commit"]
        == run_command("git", "rev-parse", "HEAD", cwd=workspace)[:40]
    )
    assert not tags.keys() & {UNCOMMITTED_TAG, "mlflow.source.git.dirty"}


def test_changed_inputs_are_tagged_until_they_are_committed(workspace):
    update_params(workspace / "params.yaml", {"cracks.train.epochs": 3})
    assert get_uncommitted_inputs(workspace) == "parameters"
    write_mask_set(workspace / "data/raw/cracks", [100])
    assert get_uncommitted_inputs(workspace) == "data and parameters"
    commit_all(workspace)  # Git does not see the new frame.
    assert get_uncommitted_inputs(workspace) == "data"
    run_command("dvc", "add", "data/raw/cracks", cwd=workspace)
    assert get_uncommitted_inputs(workspace) == "data"
    commit_all(workspace)
    assert get_uncommitted_inputs(workspace) is None


def test_workspace_without_git_has_no_provenance_tags(workspace):
    shutil.rmtree(workspace / ".git")
    assert get_provenance_tags(Workspace(workspace), "cracks") == {}
