"""roadeye outside a git checkout: as a wheel, from a git URL, and as a ZIP download."""

import shutil
import sys

import pytest

from roadeye.workspace.params_file import update_params
from tests.helpers import (
    REPOSITORY,
    TINY_SETTINGS,
    format_tiny_settings,
    list_stages_run,
    run_command,
)

pytestmark = pytest.mark.slow

DEMO_SIZE = {"demo.crack_frames": 12, "demo.lane_frames": 12, "demo.drive_frames": 1}


@pytest.mark.parametrize("source", [REPOSITORY, f"git+{REPOSITORY.as_uri()}"], ids=["wheel", "git"])
def test_installed_package_runs_the_demo(tmp_path, source):
    if source != REPOSITORY and not (REPOSITORY / ".git").exists():
        pytest.skip("not a git clone")
    site, root = tmp_path / "site", tmp_path / "ws"
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source)
    installed = {"PYTHONPATH": str(site)}
    assert str(site) in run_command(
        sys.executable, "-c", "import roadeye; print(roadeye)", **installed
    )
    options = [f"--set={key}={value}" for key, value in DEMO_SIZE.items()]
    run_command(
        "roadeye", "init", root, *options, *format_tiny_settings("cracks", "lanes"), **installed
    )
    run_command("dvc", "repro", cwd=root, **installed)
    assert "Lanes" in (root / "reports/index.html").read_text()
    assert (root / "reports/survey/sections.csv").exists()
    if source == REPOSITORY:  # A git URL omits uncommitted changes.
        assert list_stages_run(run_command("dvc", "repro", cwd=root)) == {"code"}


def test_make_repro_works_without_git(tmp_path):
    for name in (
        "Makefile",
        ".python-version",
        "dvc.yaml",
        "params.yaml",
        ".dvcignore",
        ".dvc/config",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(REPOSITORY / name, tmp_path / name)
    shutil.copytree(REPOSITORY / "src", tmp_path / "src")
    values = {f"cracks.{key}": value for key, value in TINY_SETTINGS["cracks"].items()}
    values |= {"cracks.model.pretrained": None, "models": ["cracks"]}
    update_params(tmp_path / "params.yaml", values | DEMO_SIZE)
    output = run_command("make", "repro", "--assume-old=.venv/installed-3.14", cwd=tmp_path)
    assert "Sealed cracks (synthetic)" in output
    assert output.index("source .venv/bin/activate") < output.index("roadeye ui")
