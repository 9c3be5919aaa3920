import openpyxl
import pytest

from roadeye.core.errors import FileError
from roadeye.data.formats.tables import open_table_writer, parse_number, read_table


@pytest.mark.parametrize(
    "content",
    [
        "image,split\n路面.jpg,train\n".encode(),
        "image,split\r\n路面.jpg,train\r\n".encode("utf-8-sig"),
        "image,split\r路面.jpg,train".encode(),
        "image;split\n路面.jpg;train\n;\n".encode("gbk"),
        "image\tsplit\r\n路面.jpg\ttrain\r\n".encode("utf-16"),
        'sep=,\nJanuary frames\n\n" Image ", Split,,\n"路面.jpg", train ,,\n'.encode(),
    ],
)
def test_rows_are_independent_of_encoding_delimiter_and_titles(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    rows = [row for _, row in read_table(tmp_path / "t.csv", ["image", "split"])]
    assert rows == [{"image": "路面.jpg", "split": "train"}]


def test_missing_column_error_names_the_required_columns(tmp_path):
    (tmp_path / "t.csv").write_text("file,split\na,train\n")
    with pytest.raises(FileError, match="image, split"):
        read_table(tmp_path / "t.csv", ["image", "split"])


def test_writer_escapes_text_that_starts_a_formula(tmp_path):
    with open_table_writer(tmp_path / "t.csv", ["a", "b"]) as write:
        write({"a": "=1+1", "b": -2})
    assert (tmp_path / "t.csv").read_bytes() == b"\xef\xbb\xbfa,b\r\n'=1+1,-2\r\n"


@pytest.mark.parametrize(
    "text", ["12300.5", "12300,5", "12,300.5", "12.300,5", "12 300,5", "1.23005E+04"]
)
def test_parse_number_accepts_locale_separators(text):
    assert parse_number(text) == 12300.5


@pytest.mark.parametrize("text", ["12,300", "nan", "", "1_0", "1.2.3"])
def test_parse_number_rejects_ambiguous_or_invalid_text(text):
    with pytest.raises(ValueError, match=r"ambiguous|not a number"):
        parse_number(text)


def test_workbook_rows_come_from_the_first_sheet_with_the_header(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["January"], [], ["Frame", "Chainage"], [7, 12.5], [], ["8.jpg"]):
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["frame", "chainage"]) == [
        (4, {"frame": "7", "chainage": "12.5"}),
        (6, {"frame": "8.jpg", "chainage": ""}),
    ]


def test_truncated_workbook_raises_file_error(tmp_path):
    openpyxl.Workbook().save(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:500])
    with pytest.raises(FileError, match=r"not an \.xlsx workbook"):
        read_table(tmp_path / "t.xlsx", ["frame"])
