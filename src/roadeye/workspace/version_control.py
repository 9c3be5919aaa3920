"""Running git and DVC in a workspace."""

import shlex
import subprocess
import sys
from pathlib import Path

from roadeye.core.errors import RoadeyeError
from roadeye.data.formats.text import parse_yaml
from roadeye.workspace.layout import Workspace

_FALLBACK_IDENTITY = {"user.name": "roadeye", "user.email": "roadeye@localhost"}


def run_git(root: Path, *arguments: str) -> str:
    """Run git in `root` and return its standard output. Raise `RoadeyeError` if it fails."""
    return _run_command(root, "git", *arguments)


def run_dvc(root: Path, *arguments: str) -> str:
    """Run this environment's DVC in `root`, like `run_git`."""
    return _run_command(root, sys.executable, "-m", "dvc", *arguments)


def commit_paths(root: Path, message: str, *paths: str) -> bool:
    """Commit `paths` and nothing else that is staged. Return False if they are unchanged."""
    run_git(root, "add", "--", *paths)
    if not run_git(root, "status", "--porcelain", "--", *paths):
        return False
    identity_options = []
    for key, value in _FALLBACK_IDENTITY.items():
        if not run_git(root, "config", "--default", "", key).strip():
            identity_options += ["-c", f"{key}={value}"]
    run_git(root, *identity_options, "commit", "--quiet", "--message", message, "--", *paths)
    return True


def describe_missing_raw_files(workspace: Workspace, task: str) -> str | None:
    """Return a message if `data/raw/<task>` has fewer files than the last commit records.

    `dvc exp apply` reverts the raw data and the ledger to the experiment's, without asking.
    """
    pointer = f"data/raw/{task}.dvc"
    try:
        document = parse_yaml(run_git(workspace.root, "show", f"HEAD:./{pointer}"), pointer)
    except RoadeyeError, FileNotFoundError:  # DVC does not track the data, or there is no git.
        return None
    committed_count = document["outs"][0].get("nfiles", 0)
    file_count = sum(len(names) for _, _, names in workspace.get_raw_directory(task).walk())
    if file_count >= committed_count:
        return None
    return (
        f"data/raw/{task} has {file_count} files, but the last commit has {committed_count}. "
        f"In a new clone, run `dvc pull`. After `dvc exp apply`, restore them with `git restore "
        f"{pointer} data/splits && dvc checkout {pointer}`. If you deleted them on purpose, run "
        f"`dvc add data/raw/{task}` and commit {pointer}."
    )


def _run_command(root: Path, *command: str) -> str:
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, errors="replace")
    if result.returncode:
        output = result.stderr.strip() or result.stdout.strip()
        raise RoadeyeError(f"`{shlex.join(command)}` failed:\n{output}")
    return result.stdout
