"""Label files over a size limit are rejected within a 2 GB address space."""

import sys

import pytest

from roadeye.data.formats.text import MAX_TEXT_BYTES
from tests.helpers import run_command

READER_SCRIPT = """
import resource, sys
from pathlib import Path
from roadeye.core.errors import FileError
from roadeye.data.formats.culane import read_lines
from roadeye.data.formats.labelme import read_labelme
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
path = Path(sys.argv[1])
try:
    (read_labelme if path.suffix == ".json" else read_lines)(path)
except FileError as error:
    print(error)
"""
LABELME_TEMPLATE = b'{"shapes": [{"label": "c", "points": [%b[0, 0]]}]}'


@pytest.mark.parametrize(
    ("name", "make_content", "fault"),
    [
        ("a.json", lambda: b" " * (MAX_TEXT_BYTES + 1), "larger than 128 MB"),
        ("a.json", lambda: LABELME_TEMPLATE % (b"[1.5,2]," * 15_000_000), "over 1,000,000 points"),
        ("a.json", lambda: LABELME_TEMPLATE % (b"[1.5,2]," * 900_000), "at most 100000"),
        ("a.json", lambda: b"[" * 500_000, "not valid JSON"),
        ("a.lines.txt", lambda: b"1 2 " * 20_000_000, "over 100,000 points"),
    ],
)
def test_oversized_label_file_is_rejected(tmp_path, name, make_content, fault):
    (tmp_path / name).write_bytes(make_content())
    assert fault in run_command(sys.executable, "-c", READER_SCRIPT, tmp_path / name)
    (tmp_path / name).unlink()
