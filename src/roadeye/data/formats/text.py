"""Text, JSON and YAML files as users' editors save them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import charset_normalizer
from ruamel.yaml import YAML, YAMLError, events

from roadeye.core.errors import FileError

MAX_TEXT_BYTES = 128 * 2**20
MAX_JSON_LISTS, MAX_JSON_VALUES = 1_000_000, 10_000_000
MAX_YAML_DEPTH, MAX_YAML_ALIAS_CHARACTERS = 50, 100_000
_CHINESE_WORD = re.compile(
    rb"[\x80-\xff]{4}|(?<![A-Za-z\x80-\xff])[\xb0-\xfe][\xa1-\xfe](?![a-z\x80-\xff])"
)
"""Two GBK characters in a row, or one outside a Latin word. Windows-1252 text has neither."""


def read_text(path: Path, encoding: str | None = None) -> str:
    """Decode `path` as `encoding`, or else as UTF-8, UTF-16, GBK or Windows-1252.

    Raises `FileError` if it is missing, over `MAX_TEXT_BYTES` or in none of those encodings.
    """
    if not path.is_file():
        raise FileError(path, "no such file", "Check the path")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise FileError(path, f"larger than {MAX_TEXT_BYTES // 2**20} MB", "Split it")
    content = path.read_bytes()
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except LookupError, UnicodeError:
            remedy = "Correct --encoding, or save the file as UTF-8"
            raise FileError(path, f"not text in the encoding {encoding!r}", remedy) from None
    is_chinese = not content.isascii() and _CHINESE_WORD.search(content)
    # In order of priority: much UTF-8 is also valid in a legacy encoding, but rarely the reverse.
    encodings = ["utf_8", "utf_16", "gb18030" if is_chinese else "cp1252"]
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=encodings, threshold=10.0, preemptive_behaviour=False
    )
    if not matches:
        raise FileError(path, "not text in UTF-8, UTF-16, GBK or Windows-1252", "Save it as UTF-8")
    return str(min(matches, key=lambda match: encodings.index(match.encoding)))


def parse_json(text: str, source: str | Path) -> Any:
    """Parse JSON. Errors name `source`."""
    # Counted before parsing, because a parsed number takes many times its length in memory.
    if text.count("[") > MAX_JSON_LISTS or text.count(",") > MAX_JSON_VALUES:
        fault = f"over {MAX_JSON_LISTS:,} points and shapes, or {MAX_JSON_VALUES:,} values"
        raise FileError(source, fault, "Simplify the shapes, or split the file")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(source, f"not valid JSON ({error})", "Save or export it again") from None


def parse_yaml(text: str, source: str | Path) -> Any:
    """Parse YAML 1.2, as DVC does. Errors name `source`."""
    try:
        _check_yaml_limits(YAML(typ="safe", pure=True).parse(text), source)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f" on line {mark.line + 1}" if mark else ""
        fault = f"not valid YAML{location} ({getattr(error, 'problem', error)})"
        raise FileError(source, fault, "Write `key: value`, indented with spaces") from None


def _check_yaml_limits(stream: Iterable[events.Event], source: str | Path) -> None:
    """Check the depth and size that the document has with its aliases expanded, without recursion.

    A node's extent is (characters, nesting levels).
    """
    anchored_extents: dict[str | None, tuple[int, int]] = {}
    open_nodes: list[tuple[str | None, int, int]] = [(None, 0, 0)]
    alias_characters = 0
    for event in stream:
        anchor, size, depth = None, 0, 0
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append((event.anchor, 1, 0))
            anchored_extents[event.anchor] = (0, MAX_YAML_DEPTH)  # An alias inside it is a cycle.
        elif isinstance(event, events.CollectionEndEvent):
            anchor, size, child_depth = open_nodes.pop()
            depth = child_depth + 1
        elif isinstance(event, events.ScalarEvent):
            anchor, size = event.anchor, len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            size, depth = anchored_extents.get(event.anchor, (0, 0))
            alias_characters += size
        anchored_extents[anchor] = (size, depth)
        parent_anchor, parent_size, parent_depth = open_nodes[-1]
        open_nodes[-1] = (parent_anchor, parent_size + size, max(parent_depth, depth))
        if len(open_nodes) - 1 + depth > MAX_YAML_DEPTH:
            fault = f"nested over {MAX_YAML_DEPTH} levels deep on line {event.start_mark.line + 1}"
            raise FileError(source, fault, "Check its brackets, indentation and aliases")
        if alias_characters > MAX_YAML_ALIAS_CHARACTERS:
            fault = f"its aliases expand to over {MAX_YAML_ALIAS_CHARACTERS:,} characters"
            raise FileError(source, fault, "Remove the aliases that refer to other aliases")
