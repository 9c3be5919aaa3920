"""scripts/create-venv.sh, on a PATH whose interpreters are small shell scripts."""

import shutil
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY

OTHER_PYTHON = "#!/bin/sh\necho 3.11\n"


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def clone(tmp_path):
    shutil.copy(REPOSITORY / ".python-version", tmp_path)
    write_executable(tmp_path / "bin/python3", OTHER_PYTHON)
    (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    return tmp_path


def create_venv(clone, **variables):
    command = [shutil.which("sh"), REPOSITORY / "scripts/create-venv.sh", ".venv"]
    environment = {"PATH": str(clone / "bin"), **variables}
    return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)


def test_missing_python_stops_with_the_version_to_install(clone):
    result = create_venv(clone)
    assert result.returncode == 1
    assert "requires Python 3.14" in result.stderr
    assert not (clone / ".venv").exists()


def test_explicit_interpreter_of_another_version_is_rejected(clone):
    result = create_venv(clone, PYTHON="python3")
    assert result.returncode == 1
    assert "PYTHON=python3 is not Python 3.14" in result.stderr


@pytest.mark.slow
def test_environment_of_another_version_is_replaced_and_a_current_one_is_kept(clone):
    write_executable(clone / "bin/python3.14", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    for name in ("python", "pip"):
        write_executable(clone / ".venv/bin" / name, OTHER_PYTHON)
    assert create_venv(clone).returncode == 0
    version = subprocess.check_output([clone / ".venv/bin/python", "--version"], text=True)
    assert version.startswith("Python 3.14")
    (clone / ".venv/installed-package").touch()
    assert create_venv(clone).returncode == 0
    assert (clone / ".venv/installed-package").exists()
