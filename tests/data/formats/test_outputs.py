import errno
from pathlib import Path

import pytest

from roadeye.core.errors import FileError
from roadeye.core.files import compute_hash, write_file_atomically
from roadeye.data.formats.outputs import open_output_directory

FIRST_RUN = {"report.html": "first", "masks/a/1.png": "first", "masks/2.png": "first"}


def open_directory(directory, command="predict", source=Path("input")):
    return open_output_directory(
        directory, command, source, review_directory="review", released_outputs=["masks/**/*.png"]
    )


def write_files(directory, files):
    for name, content in files.items():
        write_file_atomically(directory / name, content)


def write_run(directory, files):
    with open_directory(directory) as staging:
        write_files(staging, files)


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in paths
        if not path.name.startswith(".roadeye")
    }


def test_run_replaces_every_output_of_the_previous_run(tmp_path):
    write_run(tmp_path, FIRST_RUN)
    write_files(tmp_path, {"masks/.0123-99.partial": "", ".roadeye-staging/new/killed.csv": ""})
    write_run(tmp_path, {"masks/2.png": "second"})
    assert read_files(tmp_path) == {"masks/2.png": "second"}
    assert not (tmp_path / "masks/a").exists()


def test_write_error_preserves_the_previous_run_and_names_the_final_path(tmp_path):
    write_run(tmp_path, FIRST_RUN)
    with pytest.raises(OSError, match="No space") as caught, open_directory(tmp_path) as staging:
        write_files(staging, {"masks/2.png": "second"})
        raise OSError(errno.ENOSPC, "No space", str(staging / "report.html"))
    assert caught.value.filename == str(tmp_path / "report.html")
    assert read_files(tmp_path) == FIRST_RUN


def test_error_while_files_are_moved_restores_the_previous_run(tmp_path):
    write_run(tmp_path, FIRST_RUN)
    write_files(tmp_path, {"table.csv/notes.txt": "user"})  # A directory blocks the last move.
    with pytest.raises(OSError, match=r"table\.csv"):
        write_run(tmp_path, {"masks/2.png": "second", "masks/3.png": "second", "table.csv": ""})
    assert read_files(tmp_path) == FIRST_RUN | {"table.csv/notes.txt": "user"}
    write_run(tmp_path, {})
    assert read_files(tmp_path) == {"table.csv/notes.txt": "user"}


def test_files_that_a_user_made_or_edited_are_never_deleted(tmp_path):
    review = {f"review/{stem}.{suffix}": "first" for stem in "abc" for suffix in ("json", "jpg")}
    write_run(tmp_path, FIRST_RUN | review)
    in_place = {"masks/notes.txt": "user", "review/a.json": "user", "review/b.json": "user"}
    write_files(tmp_path, in_place | {"masks/2.png": "user", "masks/3.png": "user"})
    second_run = {"masks/3.png": "second", "review/a.json": "second", "review/a.jpg": "second"}
    for _ in range(2):
        write_run(tmp_path, second_run)
        assert read_files(tmp_path) == in_place | {
            "review/a.jpg": "first",
            "review/b.jpg": "first",
            "masks/3.png": "second",
            "kept/1/masks/2.png": "user",
            "kept/1/masks/3.png": "user",
        }


def test_outputs_of_the_first_release_are_set_aside_and_its_corrections_stay(tmp_path):
    in_place = {"notes.txt": "user", "review/a.json": "user", "review/a.jpg": "old"}
    digests = {f"review/.{stem}.json.digest": compute_hash(b"old") for stem in "ab"}
    unedited = {"masks/1.png": "old", "review/b.json": "old", "review/b.jpg": "old"}
    write_files(tmp_path, {".roadeye-predict": ""} | in_place | digests | unedited)
    write_run(tmp_path, {"masks/2.png": "new", "review/a.json": "new"})
    assert read_files(tmp_path) == in_place | {
        "masks/2.png": "new",
        "kept/1/masks/1.png": "old",
        "kept/1/review/b.jpg": "old",
    }


def test_second_command_is_refused_while_the_first_is_writing(tmp_path):
    with open_directory(tmp_path) as staging:
        write_files(staging, FIRST_RUN)
        with pytest.raises(FileError, match="another roadeye command"):
            write_run(tmp_path, {})
    assert read_files(tmp_path) == FIRST_RUN


@pytest.mark.parametrize(
    ("directory", "command", "source", "message"),
    [
        ("out", "survey", "in", "did not write"),
        ("in/out", "predict", "in", "inside the input"),
        ("out", "predict", "out/masks", "holds the input"),
    ],
)
def test_foreign_or_overlapping_directory_is_refused(tmp_path, directory, command, source, message):
    write_run(tmp_path / "out", FIRST_RUN)
    with pytest.raises(FileError, match=message):
        open_directory(tmp_path / directory, command, tmp_path / source).__enter__()
