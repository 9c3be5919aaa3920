"""The tables and the sentences that summarise a finished survey."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from roadeye.core.errors import format_bullet_list
from roadeye.data.formats.tables import open_table_writer
from roadeye.survey.measurement.aggregation import SurveyResult
from roadeye.survey.measurement.sections import SECTION_COLUMNS, SECTION_LENGTHS_M

_FRAME_COLUMNS = ("frame", "route", "start_m", "end_m")


def write_summary_tables(result: SurveyResult, directory: Path) -> None:
    """Write one table of sections for each length, and those of frames that need attention."""
    for section_m in SECTION_LENGTHS_M:
        suffix = "" if section_m == SECTION_LENGTHS_M[0] else f"_{section_m}m"
        rows = (row for sections in result.sections for row in sections.generate_rows(section_m))
        _write_table(directory / f"sections{suffix}.csv", SECTION_COLUMNS, rows)
    _write_table(directory / "unread.csv", (*_FRAME_COLUMNS, "fault"), result.unread)
    _write_table(directory / "flagged.csv", (*_FRAME_COLUMNS, "warning"), result.flagged)
    left_out = ({"file": str(error.path), "reason": error.fault} for error in result.left_out)
    _write_table(directory / "left_out.csv", ("file", "reason"), left_out)


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with open_table_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


def list_warnings(result: SurveyResult) -> list[str]:
    """Return a paragraph on the flagged frames and one on the files left out, if there are any."""
    warnings = []
    if result.flagged:
        kinds = Counter(row["warning"].partition(" (")[0] for row in result.flagged)
        counts = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.most_common())
        warnings.append(
            f"{result.get_total('flagged_m'):,.1f} m of road is flagged: it was measured from "
            f"frames unlike those that the model was trained on ({counts}), so its quantities may "
            "be wrong. flagged.csv lists them."
        )
    if result.left_out:
        files = format_bullet_list(f"{error.path}: {error.fault}" for error in result.left_out)
        warnings.append(f"These were left out of the survey (see left_out.csv):\n{files}")
    return warnings
