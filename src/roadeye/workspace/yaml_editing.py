"""Editing a YAML file while keeping its comments, key order and quotes."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from roadeye.core.files import write_file_atomically
from roadeye.data.formats.text import parse_yaml, read_text


def read_yaml_document(path: Path) -> Any:
    """Return the round-trip document in `path`. Raise `FileError` if `parse_yaml` would."""
    text = read_text(path).replace("\r\n", "\n")
    parse_yaml(text, path)
    return parse_yaml_document(text)


def parse_yaml_document(text: str) -> Any:
    """Return the round-trip document in `text`, which must be valid YAML."""
    return _create_yaml().load(text)


def write_yaml_document(path: Path, document: Any) -> None:
    """Write a round-trip `document` atomically, in UTF-8."""
    stream = io.StringIO()
    _create_yaml().dump(document, stream)
    write_file_atomically(path, stream.getvalue())


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml
