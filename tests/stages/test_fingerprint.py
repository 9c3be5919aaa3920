"""Which stages a change to the code or to the initial weights invalidates."""

import ast
import shutil
import sys

import pytest

from roadeye.core import fingerprints
from roadeye.stages.fingerprint import compute_code_fingerprints, run_stage
from roadeye.workspace.layout import Workspace
from tests.helpers import run_command

TRAINING = {"cracks/train", "lanes/train"}


def clear_caches():
    for function in vars(fingerprints).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture(scope="module")
def original_fingerprints():
    return compute_code_fingerprints()


@pytest.fixture
def package(original_fingerprints, tmp_path, monkeypatch):
    """A copy of the package, which `hash_code` reads instead of the installed one."""
    copy = shutil.copytree(fingerprints.PACKAGE_DIRECTORY, tmp_path / "site" / "roadeye")
    monkeypatch.setattr(fingerprints, "PACKAGE_DIRECTORY", copy)
    clear_caches()
    yield copy
    clear_caches()


def find_changed_stages(original_fingerprints):
    return {
        stage for stage, _ in compute_code_fingerprints().items() - original_fingerprints.items()
    }


def edit_definitions(path):
    """Add a statement to every function in the file at `path`, or in the directory."""
    assert path.exists()
    for source in [path] if path.is_file() else path.rglob("*.py"):
        tree = ast.parse(source.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.body.append(ast.Pass())
        source.write_text(ast.unparse(tree), "utf-8")


def test_version_comments_docstrings_and_line_endings_change_nothing(
    package, original_fingerprints
):
    for path in fingerprints.list_package_files():
        text = path.read_text("utf-8").replace('__version__ = "', '__version__ = "9')
        if path.suffix == ".py":
            text = "# A comment.\n" + text.replace('    """Return ', '    """Compute ')
        path.write_text(text, "utf-8", newline="\r\n")
    assert find_changed_stages(original_fingerprints) == set()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("training/trainer.py", TRAINING),
        ("training/launch.py", TRAINING),  # Imported inside a function.
        ("tasks/lanes/models/objective.py", {"lanes/train"}),
        ("tasks/cracks/calibration.py", {"cracks/calibrate"}),
        ("inference/export.py", {"cracks/export", "lanes/export"}),
        ("survey", {"demo_survey"}),
        ("experiments", set()),
    ],
)
def test_code_change_invalidates_only_its_stages(package, original_fingerprints, source, expected):
    edit_definitions(package / source)
    assert find_changed_stages(original_fingerprints) == expected


def test_plots_and_metrics_invalidate_evaluation_but_not_training(package, original_fingerprints):
    for source in ("reporting", "tasks/cracks/metrics.py", "tasks/lanes/visualization.py"):
        edit_definitions(package / source)
    changed = find_changed_stages(original_fingerprints)
    assert {"cracks/evaluate", "lanes/evaluate"} <= changed
    assert not changed & (TRAINING | {"cracks/prepare", "lanes/prepare"})


def test_parent_template_invalidates_the_stages_that_render_it(package, original_fingerprints):
    with (package / "reporting/templates/page.html").open("a") as template:
        template.write("<hr>")
    assert find_changed_stages(original_fingerprints) == {"report", "demo_survey"}


def test_cached_fingerprints_follow_a_code_change(package, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.params_file.write_text("models: [cracks]")
    run_stage(workspace)
    before = (workspace.fingerprints_directory / "cracks/train").read_text()
    edit_definitions(package / "training/trainer.py")
    clear_caches()
    run_stage(workspace)
    assert (workspace.fingerprints_directory / "cracks/train").read_text() != before


@pytest.mark.parametrize(
    ("section", "file_name"),
    [
        ("model: {pretrained: own.safetensors}", "own.safetensors"),
        ("train: {start_from: .}", "weights.safetensors"),
    ],
)
def test_weights_fingerprint_follows_content_and_survives_absence(tmp_path, section, file_name):
    workspace = Workspace(tmp_path)
    workspace.params_file.write_text(f"cracks: {{{section}}}")

    def compute_fingerprint():
        run_stage(workspace)
        return (workspace.fingerprints_directory / "cracks/weights").read_text()

    (tmp_path / file_name).write_bytes(b"january")
    first = compute_fingerprint()
    (tmp_path / file_name).write_bytes(b"february")
    second = compute_fingerprint()
    (tmp_path / file_name).unlink()
    assert first != second == compute_fingerprint()


def test_code_stage_imports_no_heavy_library(tmp_path):
    (tmp_path / "params.yaml").write_text("models: [cracks]")
    output = run_command(
        sys.executable, "-X", "importtime", "-m", "roadeye", "fingerprint", cwd=tmp_path
    )
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "roadeye.stages.fingerprint" in imported
    assert not imported & {"numpy", "mlflow", "roadeye.tasks"}
