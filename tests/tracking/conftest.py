import shutil

import pytest

from roadeye.tracking.store import Store
from roadeye.workspace.layout import Workspace


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """An MLflow database to copy, because creating one takes seconds."""
    directory = tmp_path_factory.mktemp("mlflow")
    Store(Workspace(directory))
    return directory / "mlflow.db"


@pytest.fixture
def home(empty_database, tmp_path, monkeypatch):
    """A workspace with only an MLflow database, as the working directory."""
    directory = tmp_path / "路面 a;$b"
    directory.mkdir()
    (directory / "params.yaml").touch()
    shutil.copy(empty_database, directory)
    monkeypatch.chdir(directory)
    return directory
