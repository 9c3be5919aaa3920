"""Database URLs and errors: quick connection, remedies, and password redaction."""

import errno
import os
import re
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url

from roadeye.core.errors import RoadeyeError, make_missing_extra_error

os.environ.setdefault("PGCONNECT_TIMEOUT", "5")

_DISK_FULL_REMEDY = "Free some disk space"
_PERMISSION_REMEDY = "Check the permissions of the file and its directory"
_CORRUPTION_REMEDY = "Restore the database from a backup, or move it away to start an empty one"
_SQLITE_REMEDIES = {
    sqlite3.SQLITE_FULL: _DISK_FULL_REMEDY,
    sqlite3.SQLITE_IOERR: "Check the disk",
    sqlite3.SQLITE_BUSY: "Close the program that has locked the database",
    sqlite3.SQLITE_READONLY: _PERMISSION_REMEDY,
    sqlite3.SQLITE_CANTOPEN: _PERMISSION_REMEDY,
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_REMEDY,
    sqlite3.SQLITE_NOTADB: _CORRUPTION_REMEDY,
}
_ERRNO_REMEDIES = {
    errno.ENOSPC: _DISK_FULL_REMEDY,
    errno.EDQUOT: _DISK_FULL_REMEDY,
    errno.EACCES: _PERMISSION_REMEDY,
    errno.EROFS: _PERMISSION_REMEDY,
}


def make_sqlite_uri(path: Path) -> str:
    """Return the SQLAlchemy URL of the SQLite file `path`."""
    return URL.create("sqlite", database=str(path)).render_as_string()


def open_connection(url: str) -> Connection:
    """Open an unpooled connection, so that closing it ends the database session."""
    try:
        return create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect()
    except ModuleNotFoundError as error:
        if error.name == "psycopg":
            raise make_missing_extra_error("PostgreSQL", "postgres") from None
        driver = make_url(url).drivername
        raise RoadeyeError(f"{driver} needs the package {error.name}. Install it.") from None


def find_file_remedy(error: BaseException | None) -> str | None:
    """Return the remedy for a SQLite or file-system error in the cause chain of `error`."""
    if error is None:
        return None
    if extended_code := getattr(error, "sqlite_errorcode", None):
        return _SQLITE_REMEDIES.get(extended_code & 0xFF)
    if isinstance(error, OSError) and error.errno in _ERRNO_REMEDIES:
        return _ERRNO_REMEDIES[error.errno]
    return find_file_remedy(error.__cause__)


def redact_passwords(text: str) -> str:
    """Replace the password of every URL in `text` with asterisks."""
    return re.sub(r"(://[^/:@\s]*):[^\s]*@|(password=)[^&\s]+", _redact_match, text)


def _redact_match(match: re.Match[str]) -> str:
    return f"{match[1]}:***@" if match[1] else f"{match[2]}***"
