import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.core.params import flatten_mapping
from roadeye.data.formats.text import parse_yaml
from roadeye.workspace.config import WorkspaceConfig, read_config
from roadeye.workspace.params_file import PRESETS, format_params, read_preset, update_params
from tests.helpers import REPOSITORY


def parse_config(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    return read_config(tmp_path / "params.yaml")


@pytest.mark.parametrize("preset", [*PRESETS, "demo"])
def test_preset_round_trips_and_enables_msr_and_filter(tmp_path, preset):
    config = WorkspaceConfig().apply_overrides(read_preset(preset), preset)
    assert parse_config(tmp_path, format_params(config)) == config
    assert config.cracks.prepare.msr
    assert config.cracks.calibrate.filter


def test_repository_params_file_lists_every_key():
    listed = flatten_mapping(parse_yaml((REPOSITORY / "params.yaml").read_text(), ""))
    assert (
        listed.keys()
        == flatten_mapping(read_config(REPOSITORY / "params.yaml").model_dump()).keys()
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cracks: {train: {epocs: 3}}", "cracks.train.epocs: unknown key"),
        ("lanes: {train: {epochs: -1}}", r"lanes.train.epochs: .*\(got -1\)"),
        ("cracks: {train: {epochs: true}}", "cracks.train.epochs"),
        ("cracks: {train: {learning_rate: .nan}}", "cracks.train.learning_rate"),
        ("cracks: {split: {val: 0.6, test: 0.5}}", "cracks.split: val=0.6 and test=0.5"),
        ("models: [crack]", "models.0"),
        ("models: [cracks]\nmodels: [lanes]", "line 2.*duplicate"),
        ("cracks:\n\ttrain: 1", "line 2"),
        ("", "not a mapping"),
    ],
)
def test_error_names_invalid_key(tmp_path, text, expected):
    with pytest.raises(RoadeyeError, match=expected):
        parse_config(tmp_path, text)


def test_exponents_yes_no_and_numeric_labels_are_coerced(tmp_path):
    cracks = parse_config(
        tmp_path, "cracks: {train: {learning_rate: 1e-3, augment: no}, data: {labels: [90]}}"
    ).cracks
    assert (cracks.train.learning_rate, cracks.train.augment) == (0.001, False)
    assert cracks.data.labels == ["90"]
    assert cracks.train.encoder_rate_factor == WorkspaceConfig().cracks.train.encoder_rate_factor


def test_update_changes_only_the_lines_of_its_keys(tmp_path):
    before = format_params(WorkspaceConfig()).replace("  seed: 0\n", "  seed: 0  # mine\n")
    (tmp_path / "params.yaml").write_text(before)
    update_params(tmp_path / "params.yaml", {"cracks.train.epochs": 77, "lanes.model.levels": [8]})
    after = (tmp_path / "params.yaml").read_text()
    changed = [b for a, b in zip(before.splitlines(), after.splitlines(), strict=True) if a != b]
    assert changed == ["    epochs: 77", "    levels: [8]"]


@pytest.mark.parametrize("task", ["cracks", "lanes"])
@pytest.mark.parametrize(
    "text",
    [
        "cracks:\n  train: &a\n    epochs: 3  # mine\n    seed: 4\nlanes:\n  train: *a\n",
        "cracks:\n  train: &a\n    epochs: 3  # mine\nlanes:\n  train:\n    <<: *a\n    seed: 4\n",
        "cracks: &a\n  train:\n    epochs: 3  # mine\nlanes: *a\n",
        "cracks: &a\n  train:\n    epochs: 3  # mine\nlanes:\n  <<: *a\n",
        "cracks:\n  train:\n    epochs: &a 3  # mine\nlanes:\n  train:\n    epochs: *a\n",
    ],
)
def test_update_does_not_propagate_through_anchors(tmp_path, text, task):
    expected = parse_config(tmp_path, text).apply_overrides({task: {"train": {"epochs": 77}}}, "")
    update_params(tmp_path / "params.yaml", {f"{task}.train.epochs": 77})
    assert read_config(tmp_path / "params.yaml") == expected
    assert "# mine" in (tmp_path / "params.yaml").read_text()
