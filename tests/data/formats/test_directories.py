import pytest

from roadeye.data.formats.directories import list_files, make_output_stems


def test_files_are_listed_in_natural_order_without_hidden_files_or_link_cycles(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ["10.jpg", "2.jpg", "._2.jpg", ".DS_Store", "Thumbs.db", "b/1.jpg"]:
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b")
    assert list_files(tmp_path) == ["2.jpg", "10.jpg", "b/1.jpg", "c/1.jpg"]


@pytest.mark.parametrize(
    "name",
    ["@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", "System Volume Information", ".Trash-1000"],
)
def test_thumbnail_and_trash_directories_are_skipped_at_any_depth(tmp_path, name):
    for directory in (name, f"day 1/{name}/1.jpg", "recycled asphalt"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "1.jpg").touch()
    assert list_files(tmp_path) == ["recycled asphalt/1.jpg"]


def test_output_stems_are_unique():
    names = ["a.jpg", "A.png", "a.jpg.bmp", "x/a.jpg", "v1.2.jpg"]
    assert make_output_stems(names) == ["a.jpg", "A.png", "a.jpg.bmp", "x/a", "v1.2"]
