import os
import shutil

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import roadeye  # noqa: F401  Switches off usage reports before any test imports MLflow.
from tests.helpers import format_tiny_settings, run_command, write_mask_set

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "DVC_ROOT"):
    os.environ.pop(name, None)


def _build_workspace_once(tmp_path_factory, name, make_arguments):
    """Shared by every xdist worker, and so never to be changed."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{directory}.lock"):
        if not (directory / "ws" / "reports" / "index.html").exists():
            shutil.rmtree(directory, ignore_errors=True)
            run_command("roadeye", "init", directory / "ws", *make_arguments(directory / "data"))
            run_command("dvc", "repro", cwd=directory / "ws")
    return directory / "ws"


@pytest.fixture(scope="session")
def built_cracks(tmp_path_factory):
    def make_arguments(data):
        return ["--cracks", write_mask_set(data), *format_tiny_settings("cracks")]

    return _build_workspace_once(tmp_path_factory, "cracks", make_arguments)


@pytest.fixture(scope="session")
def built_lanes(tmp_path_factory):
    def make_arguments(_):
        demo = ["--set=models=[lanes]", "--set=demo.lane_frames=12", "--set=demo.crack_frames=6"]
        return [*demo, *format_tiny_settings("lanes")]

    return _build_workspace_once(tmp_path_factory, "lanes", make_arguments)


@pytest.fixture
def workspace(built_cracks, tmp_path):
    """A finished crack workspace that the test may change, at an awkward path."""
    return shutil.copytree(built_cracks, tmp_path / "路面 a;$b", symlinks=True)
