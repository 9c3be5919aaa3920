"""`roadeye upgrade`: migrate a workspace that an earlier release made.

Each step detects whether it applies, so the command is idempotent and can resume after a kill.
"""

import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from roadeye.core.errors import FileError
from roadeye.core.files import replace_atomically, write_file_atomically
from roadeye.core.params import flatten_mapping
from roadeye.data.formats.text import parse_yaml, read_text
from roadeye.workspace.config import WorkspaceConfig, read_config
from roadeye.workspace.layout import LEGACY_CODE_LINK, Workspace
from roadeye.workspace.params_file import update_params
from roadeye.workspace.raw_files import replace_links_with_copies
from roadeye.workspace.template_files import find_template
from roadeye.workspace.yaml_editing import read_yaml_document, write_yaml_document

_FINGERPRINTS_PATH = "build/fingerprints"


def upgrade_workspace(workspace: Workspace) -> Iterator[str]:
    """Apply each migration that `workspace` needs, and yield a description of it."""
    config = read_config(workspace.params_file)
    yield from _upgrade_pipeline(workspace)
    yield from _add_missing_params(workspace, config)
    yield from _upgrade_gitignore(workspace)
    yield from _upgrade_mlflow_schema(workspace)
    for task in config.models:
        raw_directory = workspace.get_raw_directory(task)
        # In a directory that DVC tracks, links point into DVC's cache, by the user's choice.
        is_tracked = raw_directory.with_suffix(".dvc").exists()
        if not is_tracked and (link_count := replace_links_with_copies(raw_directory)):
            yield f"data/raw/{task}: replaced {link_count} links to your originals by copies."


def _upgrade_pipeline(workspace: Workspace) -> Iterator[str]:
    path = workspace.pipeline_file
    document = read_yaml_document(path)
    stages = document.get("stages") if isinstance(document, dict) else None
    if not isinstance(stages, dict) or not all(isinstance(s, dict) for s in stages.values()):
        raise FileError(path, "`stages` is not a mapping of stages", "Restore the file from git")
    template = read_yaml_document(find_template("dvc.yaml"))["stages"]
    link_stages = [name for name, stage in stages.items() if stage.get("cmd") == "roadeye link"]
    for name in link_stages:
        _convert_link_stage(stages[name], template["code"])
    if link_stages:
        for name, stage in stages.items():
            # A stage that the user added or restructured depends on all of roadeye's code.
            is_standard = name in template and ("foreach" in stage) == ("foreach" in template[name])
            standard_paths = _get_dependencies(template[name]) if is_standard else []
            fingerprints = [p for p in standard_paths if p.startswith(_FINGERPRINTS_PATH)]
            _replace_code_dependencies(
                _get_dependencies(stage), fingerprints or [_FINGERPRINTS_PATH]
            )
        write_yaml_document(path, document)
        yield f"dvc.yaml: the stages now depend on {_FINGERPRINTS_PATH}, not on source files."
    if workspace.has_legacy_link:
        (workspace.root / LEGACY_CODE_LINK).unlink()
        yield f"{LEGACY_CODE_LINK}: removed the link."


def _convert_link_stage(stage: CommentedMap, template: CommentedMap) -> None:
    """Edit `stage` in place, because its last entry holds the comments above the next stage."""
    stage["desc"], stage["cmd"] = template["desc"], template["cmd"]
    stage.insert(list(stage).index("cmd") + 1, "always_changed", True)
    for output in stage.get("outs", []):
        if isinstance(output, dict) and LEGACY_CODE_LINK in output:
            output[_FINGERPRINTS_PATH] = output.pop(LEGACY_CODE_LINK)
            output[_FINGERPRINTS_PATH].pop("cache", None)


def _get_dependencies(stage: Any) -> CommentedSeq:
    return stage.get("do", stage).get("deps") or CommentedSeq()


def _replace_code_dependencies(dependencies: CommentedSeq, new_paths: list[str]) -> None:
    """Replace the paths under the legacy link, and move their comments to the last new path."""
    indices = [
        i for i, path in enumerate(dependencies) if Path(str(path)).is_relative_to(LEGACY_CODE_LINK)
    ]
    if not indices:
        return
    # An item's token holds its end-of-line comment and the comment lines that follow it.
    tokens = [token for i in indices if (token := dependencies.ca.items.get(i, [None])[0])]
    for index in reversed(indices):
        del dependencies[index]
    for path in reversed(new_paths):
        dependencies.insert(indices[0], path)
    if tokens:
        for token in tokens[1:]:
            is_end_of_line = token.value.startswith("#")
            tokens[0].value += " " * 8 + token.value if is_end_of_line else token.value[1:]
        dependencies.ca.items[indices[0] + len(new_paths) - 1] = [tokens[0], None, None, None]


def _add_missing_params(workspace: Workspace, config: WorkspaceConfig) -> Iterator[str]:
    """List new keys with their defaults: `dvc exp run -S` rejects a key that is not in the file."""
    path = workspace.params_file
    listed_keys = flatten_mapping(parse_yaml(read_text(path), path)).keys()
    values, comments = {}, {}
    for task in config.models:
        for key, value, description in _list_fields(config.get_task_params(task), f"{task}."):
            if not any(f"{listed}.".startswith(f"{key}.") for listed in listed_keys):
                values[key], comments[key] = value, description
    if values:
        update_params(path, values, comments)
        yield f"params.yaml: added the default value of {', '.join(values)}."


def _list_fields(section: BaseModel, prefix: str) -> Iterator[tuple[str, Any, str]]:
    """Yield the dotted key, the value and the description of every leaf field."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from _list_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, field.description or ""


def _upgrade_gitignore(workspace: Workspace) -> Iterator[str]:
    """Prepend the template's first paragraph, so that the user's later rules take precedence."""
    path = workspace.root / ".gitignore"
    content = path.read_bytes() if path.exists() else b""
    rules = find_template(".gitignore").read_text("utf-8").partition("\n\n")[0].encode()
    if rules.splitlines()[-1] not in content.splitlines():
        write_file_atomically(path, rules + b"\n\n" + content)
        yield ".gitignore: a global ignore file can no longer hide what git must track."


def _upgrade_mlflow_schema(workspace: Workspace) -> Iterator[str]:
    """Migrate a copy, because a kill leaves an SQLite schema migration half applied."""
    database = workspace.root / "mlflow.db"
    if not database.exists():
        return
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, "mlflow.db")
        old_revision = _copy_database(database, copy)
        command = [sys.executable, "-m", "mlflow", "db", "upgrade", "sqlite:///mlflow.db"]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2]
            remedy = "It is unchanged. If a newer MLflow wrote it, install that version"
            raise FileError(database, f"`mlflow db upgrade` failed ({cause})", remedy)
        if _read_schema_revision(copy) != old_revision:
            backup = database.with_name(f"mlflow.db.{old_revision}.backup")
            with replace_atomically(backup) as partial:
                _copy_database(database, partial)
            _copy_database(copy, database)
            yield f"mlflow.db: migrated the schema. The previous database is {backup.name}."


def _copy_database(source: Path, target: Path) -> str:
    """Overwrite `target` in one transaction, and return the schema revision."""
    try:
        with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
            reader.backup(writer)
        return _read_schema_revision(target)
    except sqlite3.Error as error:
        remedy = "Check that it is an MLflow database, and that the disk has free space"
        raise FileError(source, f"could not be copied to {target} ({error})", remedy) from None


def _read_schema_revision(database: Path) -> str:
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
