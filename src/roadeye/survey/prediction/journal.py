"""`survey.db`: each frame's prediction, stored so that an interrupted survey can resume."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from roadeye.core.console import print_warning
from roadeye.core.errors import FileError

_COMMIT_INTERVAL_S = 1.0
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
CREATE TABLE IF NOT EXISTS identity (name PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS readings (frame PRIMARY KEY, stamp, reading);
"""
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Close the other program that has it open",
    sqlite3.SQLITE_FULL: "Free some disk space, and run this again",
    sqlite3.SQLITE_READONLY: "Make it and its directory writable",
    sqlite3.SQLITE_CORRUPT: "Delete it, and every frame is predicted again",
    sqlite3.SQLITE_NOTADB: "Delete it, and every frame is predicted again",
}
_VERSION_KEY = "release of roadeye"  # 0.1.0 stored "1" here.


class Journal:
    """Encoded predictions by frame name. `open_journal` makes one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._commit_time = connection, time.monotonic()

    def read_prediction(self, frame: str, stamp: str) -> bytes | None:
        """Return the stored prediction, or None if there is none with this `stamp`."""
        query = "SELECT reading FROM readings WHERE frame = ? AND stamp = ?"
        row = self._connection.execute(query, (frame, stamp)).fetchone()
        return row[0] if row else None

    def write_prediction(self, frame: str, stamp: str, prediction: bytes) -> None:
        """Store a prediction. Transactions are committed about once a second."""
        statement = "REPLACE INTO readings VALUES (?, ?, ?)"
        self._connection.execute(statement, (frame, stamp, prediction))
        if time.monotonic() - self._commit_time > _COMMIT_INTERVAL_S:
            self._connection.commit()
            self._commit_time = time.monotonic()


@contextmanager
def open_journal(path: Path, identity: dict[str, str], version: str) -> Iterator[Journal]:
    """Open or create the journal of one survey.

    `identity` holds a hash of each of the survey's inputs, by its name in messages; a journal with
    other values is refused. `version` is a hash of the code and the precision; predictions of
    another version are deleted, so that they are made again.
    """
    try:
        with closing(sqlite3.connect(path, timeout=1)) as connection:
            connection.executescript(_SCHEMA)
            stored = dict(connection.execute("SELECT name, value FROM identity"))
            if changed := [
                name for name, value in identity.items() if stored.get(name, value) != value
            ]:
                fault = f"holds a survey made with another {' and '.join(changed)}"
                raise FileError(path.parent, fault, "Choose a new --out directory")
            if stored.get(_VERSION_KEY, version) != version:
                print_warning(
                    f"{path} was written by another version of roadeye or at another precision, "
                    "so every frame is predicted again."
                )
                connection.execute("DELETE FROM readings")
            records = (identity | {_VERSION_KEY: version}).items()
            connection.executemany("REPLACE INTO identity VALUES (?, ?)", records)
            connection.commit()
            try:
                yield Journal(connection)
            finally:
                connection.commit()
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The primary result code.
        remedy = _REMEDIES.get(code, "Check the disk's free space and the directory's permissions")
        raise FileError(path, str(error), remedy) from None
