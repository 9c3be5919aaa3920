"""The default MLflow store: `mlflow.db` and `mlruns` in the workspace."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from roadeye.core.databases import make_sqlite_uri
from roadeye.workspace.layout import Workspace

DATABASE_FILE = "mlflow.db"
ARTIFACT_DIRECTORY = "mlruns"
_ARTIFACT_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


def prepare_database(home: Path) -> None:
    """Create the database in `home` if it is missing, and update its artifact paths.

    MLflow's own creation is neither locked nor atomic: a second process or a kill corrupts it.
    """
    database, scratch = home / DATABASE_FILE, Workspace(home).scratch
    with FileLock(scratch / "mlflow.lock"):
        if not database.exists():
            for stale_file in scratch.glob("mlflow-*.db*"):
                stale_file.unlink()
            partial = scratch / f"mlflow-{os.getpid()}.db"
            MlflowClient(make_sqlite_uri(partial)).search_experiments()
            partial.replace(database)
        _relocate_artifacts(database, (home / ARTIFACT_DIRECTORY).as_uri())


def _relocate_artifacts(database: Path, new_root: str) -> None:
    """Rewrite MLflow's absolute artifact URIs after the workspace was moved or copied."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        experiments = connection.execute("SELECT name, artifact_location FROM experiments")
        roots = {location.removesuffix(f"/{name}") for name, location in experiments}
        for root in roots - {new_root}:
            if not (root.startswith("file:") and root.endswith(f"/{ARTIFACT_DIRECTORY}")):
                continue
            for table, column in _ARTIFACT_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{root}/", "new": f"{new_root}/"},
                )
