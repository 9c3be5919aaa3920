"""Atomic writes, JSON files and hashes."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{compute_hash(path.name)[:12]}-{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_file_atomically(path: Path, content: bytes | str) -> None:
    """Write `content`, text as UTF-8. A kill leaves either the old file or the new one."""
    with replace_atomically(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as indented JSON. NaN and infinity raise `ValueError`."""
    write_file_atomically(
        path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    )


def read_json(path: Path) -> Any:
    """Read a JSON file that roadeye wrote."""
    return json.loads(path.read_bytes())


def recreate_directory(path: Path) -> Path:
    """Delete the directory `path` if it exists, create it empty, and return it."""
    if path.exists():
        shutil.rmtree(path)
    path.mkdir(parents=True)
    return path


def hash_file(path: Path) -> str:
    """Return `compute_hash` of the file's bytes, read in chunks."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def compute_hash(value: Any) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of bytes, or of a JSON-serialisable value."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:32]
