"""Messages, tables and progress bars. Rich markup is disabled, so file names print literally."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

_PIPE_WIDTH = 400  # In characters. Wrapped table cells would break `grep`.

_make_console = partial(Console, markup=False, highlight=False, emoji=False)
_stdout = _make_console()
_stderr = _make_console(stderr=True)


def print_message(message: str) -> None:
    """Print `message` to stdout, without wrapping."""
    _stdout.print(message, soft_wrap=True)


def print_warning(message: str) -> None:
    """Print `message` to stderr, without wrapping."""
    _stderr.print(message, style="yellow", soft_wrap=True)


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None
) -> Iterator[Item]:
    """Yield `items`, and show a progress bar if stderr is a terminal."""
    if not _stderr.is_terminal:
        return iter(items)
    return iter(track(items, description, total, console=_stderr, transient=True))


def format_value(value: object) -> str:
    """Format a metric for display. None, a metric with a zero denominator, is "undefined"."""
    if value is None:
        return "undefined"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to stdout, with `format_value` applied to each cell."""
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(format_value, row))
    console = _stdout if _stdout.is_terminal else _make_console(width=_PIPE_WIDTH)
    console.print(table)
