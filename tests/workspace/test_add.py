"""`roadeye add`, with real git and DVC."""

import shutil

import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.data.ledger import Ledger
from roadeye.data.superseded import read_superseded_images
from roadeye.stages.prepare import prepare_dataset
from roadeye.tasks.registry import get_task
from roadeye.workspace.add import add_batch
from roadeye.workspace.config import read_config
from roadeye.workspace.init import init_workspace
from roadeye.workspace.layout import Workspace
from tests.helpers import make_crack_frame, run_command, save_image, write_mask_set


@pytest.fixture(scope="module")
def initial_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("add")
    init_workspace(directory / "ws", {"cracks": write_mask_set(directory / "data", range(8))})
    return directory / "ws"


@pytest.fixture
def root(initial_root, tmp_path):
    return shutil.copytree(initial_root, tmp_path / "ws")


def write_batch(directory, frames):
    """Write (image seed, mask seed) pairs as 0.png, 1.png, ..., the names that `root` also has."""
    for index, (image_seed, mask_seed) in enumerate(frames):
        save_image(directory / f"images/{index}.png", make_crack_frame(image_seed)[0])
        save_image(directory / f"masks/{index}.png", make_crack_frame(mask_seed)[1])
    return directory


def add_cracks(root, source):
    params = read_config(root / "params.yaml").cracks
    return add_batch(Workspace(root), get_task("cracks"), params, source)


def read_raw_files(root):
    paths = (root / "data/raw/cracks").rglob("*")
    return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file()}


def count_commits(root):
    return int(run_command("git", "rev-list", "--count", "HEAD", cwd=root))


def test_batch_with_colliding_names_is_classified_stored_and_committed(root, tmp_path):
    source = write_batch(tmp_path / "2月 $x", [(100, 100), (101, 101), (3, 3), (4, 99)])
    original_files = read_raw_files(root)
    (root / "notes.txt").write_text("staged by the user")
    run_command("git", "add", "notes.txt", cwd=root)

    output = run_command("roadeye", "add", "cracks", source, cwd=root)
    assert "batch-2月-x. Frames: 2 new, 1 corrected, 1 duplicate." in output
    assert "images/3.png (the same image as images/4.png)" in output
    assert run_command("git", "status", "--short", cwd=root) == "A  notes.txt\n"
    all_files = read_raw_files(root)
    assert all_files.items() > original_files.items()
    shutil.rmtree(root / "data/raw/cracks")
    run_command("dvc", "checkout", "data/raw/cracks.dvc", cwd=root)
    assert read_raw_files(root) == all_files


def test_prepare_uses_each_frame_once_with_its_latest_label(root, tmp_path):
    add_cracks(root, write_batch(tmp_path / "a/review", [(100, 100), (3, 3), (4, 98)]))
    # The second correction of frame 4, and a stale export of its first label.
    add_cracks(root, write_batch(tmp_path / "b/review", [(4, 99), (4, 4)]))
    params, ledger = read_config(root / "params.yaml").cracks, Ledger(tmp_path / "ledger")
    raw_directory = root / "data/raw/cracks"
    frames = prepare_dataset(get_task("cracks"), params, raw_directory, ledger, tmp_path / "out")
    assert {frame.image for frame in frames} == {
        *(f"images/{index}.png" for index in range(8) if index != 4),
        "batch-review/images/0.png",
        "batch-review-2/images/0.png",
    }
    shutil.rmtree(raw_directory / "batch-review-2")
    assert "batch-review/images/2.png" not in read_superseded_images(raw_directory)


def test_rerun_after_failed_commit_commits_without_a_second_copy(root, tmp_path):
    source = write_batch(tmp_path / "february", [(100, 100)])
    (root / ".git/index.lock").touch()
    with pytest.raises(RoadeyeError, match=r"index\.lock"):
        add_cracks(root, source)
    (root / ".git/index.lock").unlink()
    files = read_raw_files(root)
    assert add_cracks(root, source) is None
    assert (read_raw_files(root), count_commits(root)) == (files, 2)


def test_invalid_batch_names_every_fault_and_changes_nothing(root, tmp_path):
    source = write_batch(tmp_path / "february", [(seed, seed) for seed in range(100, 105)])
    (source / "masks/0.png").unlink()
    (source / "images/1.png").write_bytes(b"truncated")
    save_image(source / "masks/2.png", make_crack_frame(102, (80, 64))[1])
    save_image(source / "masks/3.png", make_crack_frame(103)[1] // 255 * 90)
    files = read_raw_files(root)
    with pytest.raises(RoadeyeError) as error:
        add_cracks(root, source)
    assert [f"images/{index}.png:" in str(error.value) for index in range(5)] == [True] * 4 + [
        False
    ]
    assert (read_raw_files(root), count_commits(root)) == (files, 1)


def test_overwritten_image_is_not_committed(root, tmp_path):
    run_command("roadeye", "prepare", "cracks", cwd=root)
    source = write_batch(tmp_path / "february", [(100, 100)])
    shutil.copytree(source, root / "data/raw/cracks", dirs_exist_ok=True)
    with pytest.raises(RoadeyeError, match=r"overwritten(?s:.*)images/0\.png"):
        add_cracks(root, source)
    assert count_commits(root) == 1


@pytest.mark.parametrize("source", [".", "data/raw/cracks/images"])
def test_source_overlapping_raw_directory_is_refused(root, source):
    with pytest.raises(RoadeyeError, match="overlaps data/raw/cracks"):
        add_cracks(root, root / source)


@pytest.mark.slow
def test_batch_removed_by_exp_apply_is_reported_and_restorable(root, tmp_path):
    identity = {f"GIT_{r}_{p}": "test" for r in ("AUTHOR", "COMMITTER") for p in ("NAME", "EMAIL")}
    pipeline = root / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().partition("  validate:")[0])  # Skips the training.
    run_command("dvc", "exp", "run", "--temp", "--name", "early", cwd=root, **identity)
    add_cracks(root, write_batch(tmp_path / "february", [(100, 100)]))
    files = read_raw_files(root)
    run_command("dvc", "exp", "apply", "early", cwd=root, **identity)

    remedy = "git restore data/raw/cracks.dvc data/splits && dvc checkout data/raw/cracks.dvc"
    assert remedy in run_command("dvc", "repro", "code", cwd=root)
    with pytest.raises(RoadeyeError, match="has 16 files, but the last commit has 18"):
        add_cracks(root, write_batch(tmp_path / "march", [(200, 200)]))
    run_command("sh", "-c", remedy, cwd=root)
    assert read_raw_files(root) == files
