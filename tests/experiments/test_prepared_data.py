import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.data.manifest import hash_frames, read_manifest
from roadeye.experiments import prepared_data
from roadeye.experiments.prepared_data import open_trial_data
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace
from tests.helpers import make_crack_frame, save_image, write_mask_set

PARAMS = WorkspaceConfig().cracks
OTHER_PARAMS = WorkspaceConfig().apply_overrides({"cracks": {"prepare": {"msr": False}}}, "").cracks


@pytest.fixture
def raw_directory(tmp_path):
    return write_mask_set(Workspace(tmp_path).get_raw_directory("cracks"), range(14))


def open_data(root, **options):
    return open_trial_data(Workspace(root), TASKS["cracks"], PARAMS, **options)


def hash_prepared_frames(directory):
    return hash_frames(read_manifest(directory / "manifest.json"))


@pytest.mark.parametrize("keep", [True, False])
def test_variant_has_the_initial_frames_after_the_raw_data_changes(tmp_path, raw_directory, keep):
    with open_data(tmp_path, with_snapshot=True) as data:
        expected = hash_prepared_frames(data.get_prepared_directory(PARAMS))
        write_mask_set(raw_directory, range(20, 25))
        save_image(raw_directory / "masks/0.png", make_crack_frame(99)[1])
        (raw_directory / "images/1.png").unlink()
        with data.open_variant(OTHER_PARAMS, keep=keep) as directory:
            assert directory != data.get_prepared_directory(PARAMS)
            assert hash_prepared_frames(directory) == expected
        assert directory.exists() == keep


def test_outdated_data_is_deleted_only_when_no_longer_in_use(tmp_path, raw_directory):
    with open_data(tmp_path) as old_data:
        write_mask_set(raw_directory, [20])
        with open_data(tmp_path) as new_data:
            assert new_data.directory != old_data.directory
        assert (old_data.get_prepared_directory(PARAMS) / "manifest.json").exists()
    with open_data(tmp_path):
        assert not old_data.directory.exists()


def test_data_that_changes_during_preparation_is_rejected(tmp_path, raw_directory, monkeypatch):
    prepare_from = prepared_data._prepare_from

    def prepare_then_add_frame(*arguments):
        prepare_from(*arguments)
        write_mask_set(raw_directory, [20])

    monkeypatch.setattr(prepared_data, "_prepare_from", prepare_then_add_frame)
    with pytest.raises(RoadeyeError, match="changed while"), open_data(tmp_path):
        pass
