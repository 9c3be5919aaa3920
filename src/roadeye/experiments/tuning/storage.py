"""The database that holds studies: SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from roadeye.core.databases import (
    find_file_remedy,
    make_sqlite_uri,
    open_connection,
    redact_passwords,
)
from roadeye.core.errors import RoadeyeError

STORAGE_ERRORS = (SQLAlchemyError, StorageInternalError)
HEARTBEAT_INTERVAL_S = 30
GRACE_PERIOD_S = 180
"""A running trial counts as dead after this long without a heartbeat."""
_ADVISORY_LOCK_KEY = int.from_bytes(b"roadeye")
_DEFAULT_FILE = "optuna.db"


def open_storage(url: str) -> RDBStorage:
    """Open the database with heartbeats, creating its tables if necessary."""
    # Optuna raises ImportError for a missing driver, and RuntimeError for another schema version.
    with lock_storage(url), translate_storage_errors(url, ImportError, RuntimeError):
        return RDBStorage(
            url,
            {"pool_pre_ping": True},  # Servers and firewalls drop idle connections.
            heartbeat_interval=HEARTBEAT_INTERVAL_S,
            grace_period=GRACE_PERIOD_S,
        )


@contextmanager
def translate_storage_errors(url: str, *other_types: type[Exception]) -> Iterator[None]:
    """Convert database errors and `other_types` to a `RoadeyeError` that names the cause."""
    error_types = STORAGE_ERRORS + other_types
    try:
        yield
    except error_types as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        message = f"The study storage {url} failed ({cause})."
        if remedy := find_file_remedy(error):
            message += f" {remedy}."
        elif isinstance(error, STORAGE_ERRORS) and url.startswith("postgresql"):
            message += " Check --storage, and that the server is running."
        raise RoadeyeError(redact_passwords(message)) from None


@contextmanager
def lock_storage(url: str) -> Iterator[None]:
    """Exclude every other process that uses this storage, on any machine.

    The lock is released if its process dies. It is not re-entrant.
    """
    try:
        parsed = make_url(url)
        backend, database = parsed.get_backend_name(), parsed.database
    except ArgumentError, ValueError:
        backend, database = "", None
    if backend == "postgresql":
        with open_connection(url) as connection:
            connection.execute(text("SELECT pg_advisory_lock(:key)"), {"key": _ADVISORY_LOCK_KEY})
            yield
    elif backend == "sqlite" and database not in (None, "", ":memory:"):
        with FileLock(f"{database}.lock"):
            yield
    else:
        raise RoadeyeError("--storage: give sqlite:///FILE or postgresql://USER@HOST/DATABASE.")


def create_default_storage(home: Path) -> str:
    """Return the URL of the workspace's database, after creating it atomically if it is missing."""
    database, partial = home / _DEFAULT_FILE, home / f"{_DEFAULT_FILE}.partial"
    url = make_sqlite_uri(database)
    with lock_storage(url), translate_storage_errors(url):
        if not database.exists():
            for stale_file in home.glob(f"{partial.name}*"):
                stale_file.unlink()
            RDBStorage(make_sqlite_uri(partial)).engine.dispose()
            partial.replace(database)
    return url
