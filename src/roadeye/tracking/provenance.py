"""Run tags that say which commit a run came from, and which inputs differ from that commit."""

import os
import sqlite3
import subprocess
from pathlib import Path

from roadeye.core.errors import RoadeyeError
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace

DVC_EXPERIMENT_TAG = "dvc.experiment"
UNCOMMITTED_TAG = "roadeye.uncommitted"


def get_provenance_tags(workspace: Workspace, task_name: str) -> dict[str, str]:
    """Return the tags for the DVC experiment, the git commit and any uncommitted inputs."""
    tags = {}
    if experiment_name := os.environ.get("DVC_EXP_NAME"):
        tags[DVC_EXPERIMENT_TAG] = experiment_name
    commit = os.environ.get("DVC_EXP_BASELINE_REV") or _run_git(
        workspace.root, "rev-parse", "--verify", "HEAD"
    )
    if not commit:
        return tags
    tags["mlflow.source.git.commit"] = commit
    is_committed = {
        "data": _is_data_committed(workspace, task_name, commit),
        "parameters": _is_file_committed(workspace.params_file, commit),
    }
    if uncommitted := [name for name in is_committed if not is_committed[name]]:
        tags |= {"mlflow.source.git.dirty": "true", UNCOMMITTED_TAG: " and ".join(uncommitted)}
    return tags


def _is_file_committed(path: Path, commit: str) -> bool:
    committed_hash = _run_git(path.parent, "rev-parse", "--verify", f"{commit}:./{path.name}")
    return committed_hash == _run_git(path.parent, "hash-object", path.name)


def _is_data_committed(workspace: Workspace, task_name: str, commit: str) -> bool:
    """Return whether a DVC file in `commit` has the hash of the task's current raw directory."""
    if read_config(workspace.params_file).demo:  # The parameters determine generated data.
        return True
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc_data.hashfile.build import build

    raw_directory = str(workspace.get_raw_directory(task_name))
    try:
        with Repo(str(workspace.root)) as repo:  # Its state database caches the files' hashes.
            *_, tree = build(
                repo.cache.local, raw_directory, repo.fs, "md5", dry_run=True, ignore=repo.dvcignore
            )
    except DvcException, FileNotFoundError:
        return False
    except sqlite3.Error as error:
        raise RoadeyeError(
            f"DVC's state database failed ({error}). Check the free space and permissions of the "
            "site_cache_dir that `dvc doctor` prints, then run this again."
        ) from None
    return bool(
        _run_git(workspace.root, "grep", "-lF", tree.oid, commit, "--", "*.dvc", "dvc.lock")
    )


def _run_git(directory: Path, *arguments: str) -> str:
    """Return git's output, which is empty if the command fails or git is not installed."""
    try:
        result = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return result.stdout.strip()
