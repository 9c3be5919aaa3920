"""Writing params.yaml: from a configuration, or as an edit that keeps the user's comments."""

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml.comments import CommentedMap

from roadeye.core.errors import RoadeyeError
from roadeye.data.formats.text import parse_yaml
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.yaml_editing import (
    parse_yaml_document,
    read_yaml_document,
    write_yaml_document,
)

PRESETS = ("quick", "accurate", "paper")
_YAML_KEYWORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
_HEADER = """\
# roadeye's settings. Edit them and run `dvc repro`, or try one with
# `dvc exp run -S cracks.train.epochs=20`. Only the stages that a change affects run again.
"""


def read_preset(name: str) -> dict[str, Any]:
    """Return the nested values in which the preset `name` differs from the defaults."""
    if name not in (*PRESETS, "demo"):
        raise RoadeyeError(f"Unknown preset {name!r}. Use one of: {', '.join(PRESETS)}.")
    text = files("roadeye.workspace").joinpath(f"presets/{name}.yaml").read_text("utf-8")
    return parse_yaml(text, name) or {}


def format_params(config: WorkspaceConfig) -> str:
    """Return params.yaml with every key of the tasks in use, each under its field's docstring."""
    unused_keys = set(TASKS) - set(config.models) | ({"demo"} if config.demo is None else set())
    return _HEADER + "".join(_format_section(config, "", unused_keys))


def update_params(
    path: Path, values: Mapping[str, Any], comments: Mapping[str, str] | None = None
) -> None:
    """Set the dotted keys in `values`, and keep every other value and comment.

    A section that is shared through a YAML anchor is copied first, so only the named key changes.
    `comments` has a line to write above each of its keys.
    """
    document = read_yaml_document(path)
    for key, value in values.items():
        *section_names, leaf = key.split(".")
        section = document
        for name in section_names:
            child = section.get(name, CommentedMap())
            is_own = name in dict(section.non_merged_items()) and not child.anchor.value
            section[name] = child if is_own else _copy_section(child)
            section = section[name]
        section[leaf] = parse_yaml_document(_format_value(value))
        if comment := (comments or {}).get(key):
            section.yaml_set_comment_before_after_key(leaf, comment, 2 * len(section_names))
    write_yaml_document(path, document)


def _copy_section(section: CommentedMap) -> CommentedMap:
    """Return a deep copy with the comments of `section`, and without anchors or merge keys."""
    copy = CommentedMap()
    for key, value in section.items():
        copy[key] = _copy_section(value) if isinstance(value, CommentedMap) else value
    copy.ca.items.update({key: list(tokens) for key, tokens in section.ca.items.items()})
    return copy


def _format_section(section: BaseModel, indent: str, skipped_keys: set[str]) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if name in skipped_keys:
            continue
        if not indent or (isinstance(value, BaseModel) and len(indent) == 2):
            yield "\n"
        if field.description:
            yield f"{indent}# {field.description}\n"
        if isinstance(value, BaseModel):
            yield f"{indent}{name}:\n"
            yield from _format_section(value, indent + "  ", set())
        else:
            yield f"{indent}{name}: {_format_value(value)}\n"


def _format_value(value: Any) -> str:
    """Return JSON, which is valid YAML, with no quotes around unambiguous identifiers."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    is_identifier = isinstance(value, str) and value.isidentifier() and value.isascii()
    if is_identifier and value.lower() not in _YAML_KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=False)
