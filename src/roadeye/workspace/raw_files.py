"""Copying users' files into `data/raw`. It never holds links: a write would reach the original."""

import shutil
from pathlib import Path

from roadeye.core.console import track_progress
from roadeye.core.errors import FileError
from roadeye.core.files import replace_atomically
from roadeye.data.formats.directories import list_files


def copy_data_set(source: Path, target: Path) -> None:
    """Copy the files that `list_files` finds. On Btrfs and XFS, copies share their disk blocks."""
    names = list_files(source)
    for name in track_progress(names, "Copying", len(names)):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def replace_links_with_copies(directory: Path) -> int:
    """Replace each symbolic link to a file under `directory` by a copy. Return their count."""
    links = [path for path in directory.rglob("*") if path.is_symlink() and not path.is_dir()]
    for link in track_progress(links, "Copying", len(links)):
        if not link.exists():
            fault = f"a link to {link.readlink()}, which does not exist"
            raise FileError(link, fault, "Restore that file, or delete the link")
        with replace_atomically(link) as copy:
            shutil.copyfile(link, copy)
    return len(links)
