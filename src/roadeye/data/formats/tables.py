"""Reading CSV and .xlsx tables as people save them, and writing CSV for spreadsheets."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from unicodedata import normalize

from roadeye.core.errors import FileError
from roadeye.core.files import replace_atomically
from roadeye.data.formats.text import MAX_TEXT_BYTES, read_text

MAX_SHEET_COLUMNS = 256
_MAX_SHEET_ROWS = 2**20  # Excel's own limit.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

type _Rows = Iterator[tuple[int, list[str]]]
"""(line number, cells)."""


def read_table(
    path: Path,
    required: Sequence[str],
    rename_columns: Callable[[list[str]], list[str]] = list,
    encoding: str | None = None,
) -> list[tuple[int, dict[str, str]]]:
    """Return (line number, cells by column name) for each non-blank row of a CSV or .xlsx file.

    A column name is its heading in lower case with underscores for spaces, passed through
    `rename_columns`. The header is the first row with the `required` columns, so titles may precede
    it. Of a workbook, the first sheet with such a row is read. `encoding` is as in `read_text`.
    """
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods") and path.is_file()
    for rows in _read_sheets(path) if is_workbook else _read_delimited(path, encoding):
        for _, cells in rows:
            headings = [cell.strip() for cell in cells]
            header = rename_columns([re.sub(r"[\s_]+", "_", text.lower()) for text in headings])
            if set(required) <= set(header):
                stripped = ((line, [cell.strip() for cell in row]) for line, row in rows)
                return [
                    (line, _name_cells(path, line, header, row))
                    for line, row in stripped
                    if any(row) and row != headings
                ]
    raise FileError(path, f"no header row with the columns {', '.join(required)}", "Add one")


def _read_delimited(path: Path, encoding: str | None) -> Iterator[_Rows]:
    """Yield the rows once for each candidate delimiter."""
    text = read_text(path, encoding)

    def split_rows(delimiter: str) -> _Rows:
        stream = io.StringIO(text, newline=None)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise FileError(path, f"not a CSV table ({error})", "Save it again as CSV") from None

    return map(split_rows, ",;\t|")


def _read_sheets(path: Path) -> Iterator[_Rows]:
    """Yield the rows of each sheet. A formula gives its stored result."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                fault = f"larger than {MAX_TEXT_BYTES // 2**20} MB when unpacked"
                raise FileError(path, fault, "Split it, or save it as CSV")
        with (
            warnings.catch_warnings(action="ignore"),  # They concern styles and extensions.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            sheets = [list(_read_sheet_rows(sheet)) for sheet in workbook.worksheets]
    except zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError:
        raise FileError(path, "not an .xlsx workbook", "Save it again as .xlsx or CSV") from None
    return map(iter, sheets)


def _read_sheet_rows(sheet: Any) -> _Rows:
    sheet.reset_dimensions()  # Some programs store wrong ones.
    for line, values in zip(range(1, _MAX_SHEET_ROWS + 1), sheet.values, strict=False):
        cells = ["" if value is None else str(value) for value in values[:MAX_SHEET_COLUMNS]]
        if any(cells):
            yield line, cells


def _name_cells(path: Path, line: int, header: list[str], row: list[str]) -> dict[str, str]:
    if any(row[len(header) :]):
        remedy = "Give each column a heading, and quote cells that contain the delimiter"
        raise FileError(path, f"line {line} has more cells than the header", remedy)
    cells: dict[str, str] = {}
    for name, cell in zip(header, row + [""] * len(header), strict=False):
        if name and cells.setdefault(name, cell) != cell:
            raise FileError(path, f"two columns are named {name!r}", "Rename or remove one")
    return cells


def normalise_name(text: str) -> str:
    """Return `text` in Unicode form NFC, with each run of white space replaced by one space."""
    return " ".join(normalize("NFC", text).split())


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or comma, and optional thousands separators.

    Raises `ValueError` for other text, and for the ambiguous form "1,234".
    """
    digits = normalize("NFKC", text).strip().replace("\u2212", "-")
    digits = re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", digits)
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", digits):
        raise ValueError(f"{text!r} is ambiguous; write it without a thousands separator")
    if re.fullmatch(r"[+-]?\d{1,3}(\.\d{3})+,\d+", digits):
        digits = digits.replace(".", "")
    elif re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits):
        digits = digits.replace(",", "")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", digits):
        raise ValueError(f"{text!r} is not a number")
    return float(digits.replace(",", "."))


@contextmanager
def open_table_writer(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that appends one row, given by column name, to a new CSV file.

    The file has the byte-order mark that Excel needs, and no cell that it would run as a formula.
    """
    with (
        replace_atomically(path) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as stream,
    ):
        writer = csv.writer(stream)
        writer.writerow(header)
        yield lambda row: writer.writerow([_format_cell(row[name]) for name in header])


def _format_cell(cell: object) -> object:
    if isinstance(cell, float):
        return round(cell, 4)
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
