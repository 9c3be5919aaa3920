"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from os import PathLike


class RoadeyeError(Exception):
    """An error in the user's input or environment. The message includes the remedy."""


class FileError(RoadeyeError):
    """An error in the file `path`. `fault` and `remedy` have no final full stop."""

    def __init__(self, path: str | PathLike[str], fault: str, remedy: str) -> None:
        super().__init__(path, fault, remedy)
        self.path, self.fault, self.remedy = path, fault, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.fault}. {self.remedy}."


def make_missing_extra_error(feature: str, extra: str) -> RoadeyeError:
    """Return the error for a `feature` whose optional dependency group `extra` is missing."""
    return RoadeyeError(
        f"{feature} needs roadeye's `{extra}` extra. In a clone of roadeye, run: "
        f'pip install ".[{extra}]"'
    )


def format_bullet_list(items: Iterable[object], max_items: int = 20) -> str:
    """Return one indented line per item, truncated to `max_items` plus a count of the rest."""
    lines = [f"  - {item}" for item in items]
    if len(lines) > max_items:
        lines[max_items:] = [f"  ... and {len(lines) - max_items} more"]
    return "\n".join(lines)
