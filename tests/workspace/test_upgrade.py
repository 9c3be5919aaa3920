"""The MLflow step of `roadeye upgrade`. tests/compatibility covers the released files."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base

from roadeye.core.errors import RoadeyeError
from roadeye.workspace.layout import Workspace
from roadeye.workspace.upgrade import upgrade_workspace
from tests.helpers import REPOSITORY

MLFLOW_2_REVISION = "acf3f17fdcc7"


@pytest.fixture
def root(tmp_path):
    for name in ("dvc.yaml", "params.yaml", ".gitignore"):
        shutil.copy(REPOSITORY / name, tmp_path)
    return tmp_path


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


@pytest.mark.slow
def test_outdated_mlflow_schema_is_migrated_with_a_backup(root):
    uri = f"sqlite:///{root}/mlflow.db"
    Base.metadata.create_all(sqlalchemy.create_engine(uri))
    command.upgrade(_get_alembic_config(uri), MLFLOW_2_REVISION)
    with closing(sqlite3.connect(root / "mlflow.db")) as connection, connection:
        connection.execute("INSERT INTO experiments (name, lifecycle_stage) VALUES ('a', 'active')")
    content = dump_database(root / "mlflow.db")

    assert any("mlflow.db" in change for change in upgrade_workspace(Workspace(root)))
    assert MLFLOW_2_REVISION not in "".join(dump_database(root / "mlflow.db"))
    assert MlflowClient(uri).get_experiment_by_name("a")
    assert dump_database(root / f"mlflow.db.{MLFLOW_2_REVISION}.backup") == content
    assert list(upgrade_workspace(Workspace(root))) == []


def test_corrupt_mlflow_database_is_named_and_unchanged(root):
    (root / "mlflow.db").write_text("not a database")
    with pytest.raises(RoadeyeError, match=r"mlflow\.db.*not a database"):
        list(upgrade_workspace(Workspace(root)))
    assert (root / "mlflow.db").read_text() == "not a database"
